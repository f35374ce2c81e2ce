//! Uploading, listing and deleting plugins: a tenant's own, or under the `admin` scope the operator's.

use super::prelude::*;
use crate::{
    plugin::About,
    store::catalog::plugins::{Removal, UPLOADS_PER_PLUGIN, Upload},
    subscription::{Digest, Hook, Link, PluginName},
};

#[derive(Serialize, ToSchema)]
#[schema(as = Plugin)]
pub struct PluginView {
    pub name: PluginName,
    pub digest: Digest,
    pub hooks: Vec<String>,
    /// `javascript` or `wasm`.
    pub language: &'static str,
    /// `tenant` or `operator`.
    pub owner: &'static str,
    /// What it says of itself.
    pub about: Option<About>,
    pub uploaded_at: DateTime<Utc>,
}

impl From<Upload> for PluginView {
    fn from(Upload { owner, name, digest, hooks, is_script, about, uploaded_at }: Upload) -> Self {
        let owner = if owner.is_empty() { "operator" } else { "tenant" };
        Self {
            name,
            digest,
            hooks,
            language: if is_script { "javascript" } else { "wasm" },
            owner,
            about: about.and_then(|json| serde_json::from_str(&json).ok()),
            uploaded_at,
        }
    }
}

pub struct PluginUploads {
    store: Store,
    host: Arc<Host>,
    /// Those that came from `PLUGIN_DIR`.
    installed: Arc<[PluginName]>,
    per_tenant: u64,
}

impl PluginUploads {
    pub fn new(Parts { config, store, plugins, installed_plugins, .. }: Parts) -> Self {
        Self { store, host: plugins, installed: installed_plugins, per_tenant: config.plugins.per_tenant }
    }

    pub async fn get(&self, caller: &Caller, name: &PluginName) -> Result<PluginView> {
        let found = self.store.find_plugin(owner(caller)?, name, None).await?;
        found.map(PluginView::from).ok_or_else(|| Error::not_found("plugin"))
    }

    /// The upload that the owner of a subscription's plugin has made since it was pinned, if any.
    pub async fn newer_version(&self, caller: &Caller, link: &Link) -> Result<Option<Digest>> {
        let newest = self.host.newest_version(caller.require_reader()?, link).await?;
        Ok(newest.map(|newest| newest.digest).filter(|newest| Some(newest) != link.digest.as_ref()))
    }

    /// The operator's own, from which a tenant's rules choose.
    pub async fn for_rules(&self, caller: &Caller, limit: i64) -> Result<Vec<PluginView>> {
        caller.require(Scope::Manage)?;
        Ok(self.store.plugins(None, None, limit).await?.into_iter().map(PluginView::from).collect())
    }

    /// The hooks of a file that is not stored.
    pub async fn hooks_in(&self, caller: &Caller, file: &[u8]) -> Result<Vec<Hook>> {
        Ok(self.host.examine(caller.require_tenant()?, file).await?.0.hooks())
    }

    /// A tenant may use the operator's scripts, but not read them.
    pub async fn source(
        &self,
        caller: &Caller,
        name: &PluginName,
        digest: Option<&Digest>,
    ) -> Result<String> {
        let (owner, missing) = (owner(caller)?, || Error::not_found("script of yours"));
        let found = self.store.find_plugin(owner, name, digest).await?;
        let own = found.filter(|found| found.is_script && found.owner.is_empty() == owner.is_none());
        let file = self.store.plugin_file(&own.ok_or_else(missing)?.digest).await?;
        file.and_then(|file| String::from_utf8(file).ok()).ok_or_else(missing)
    }

    pub async fn list(&self, caller: &Caller, page: Paging<PluginName>) -> Result<Page<PluginView>> {
        let rows = self.store.plugins(owner(caller)?, page.cursor.as_ref(), page.limit + 1).await?;
        Ok(Page::of(rows, page.limit, |row| row.name.clone(), PluginView::from))
    }

    pub async fn put(&self, caller: &Caller, name: &str, wasm: &[u8]) -> Result<PluginView> {
        let name = name.parse().map_err(|why| Error::invalid("name", why))?;
        let upload =
            self.host.upload(caller.actor(), self.owner_to_change(caller, &name)?, &name, wasm).await?;
        let (limit, uploads) = (self.per_tenant, self.per_tenant * UPLOADS_PER_PLUGIN);
        let full =
            format!("a tenant may have {limit} plugins and {uploads} kept uploads at most: delete one");
        upload.map(PluginView::from).ok_or_else(|| Error::invalid("", full))
    }

    /// Refuses a file as [`Self::put`] would, and a use of it as saving a subscription would.
    pub async fn check(
        &self,
        caller: &Caller,
        name: &str,
        file: &[u8],
        used: Option<(Hook, &str)>,
    ) -> Result<()> {
        name.parse::<PluginName>().map_err(|why| Error::invalid("name", why))?;
        let tenant = caller.require_tenant()?;
        let (module, _) = self.host.examine(tenant, file).await?;
        let Some((hook, config)) = used else { return Ok(()) };
        if !module.hooks().contains(&hook) {
            return Err(Error::invalid("hook", format!("`{name}` has no {hook} hook")));
        }
        self.host
            .check_config(tenant, module, hook, config)
            .await
            .map_err(|why| Error::invalid("config", why))
    }

    pub async fn delete(&self, caller: &Caller, name: &PluginName) -> Result<()> {
        match self.store.delete_plugin(caller.actor(), self.owner_to_change(caller, name)?, name).await? {
            Removal::Done => Ok(()),
            Removal::Missing => Err(Error::not_found("plugin of yours")),
            Removal::InUse => Err(Error::conflict(
                "a subscription or a tenant's `transform` uses it: take it out of that first",
            )),
        }
    }

    /// Refuses a change to an installed plugin, which the next start would undo.
    fn owner_to_change<'a>(&self, caller: &'a Caller, name: &PluginName) -> Result<Option<&'a TenantId>> {
        caller.require_any(&[Scope::Tenant, Scope::Admin])?;
        match owner(caller)? {
            None if self.installed.contains(name) => {
                Err(Error::conflict("it comes from STREAMING_HUB_PLUGIN_DIR: change it there"))
            }
            owner => Ok(owner),
        }
    }
}

/// `None` is the operator.
fn owner(caller: &Caller) -> Result<Option<&TenantId>> {
    caller.require(Scope::Admin).map(|()| None).or_else(|_| caller.require_reader().map(Some))
}
