//! Stores uploaded plugins, and pins a subscription's links to exact uploads.

use std::{path::Path, sync::Arc};

use anyhow::{Context, anyhow, ensure};

use super::{ENGINE_FILE, Host, LoadError, Location, Module};
use crate::{
    store::plugins::Upload,
    subscription::{Digest, Document, Hook, InputError, Link, PluginName, Rules},
    tenant::TenantId,
};

pub enum PinError {
    Input(InputError),
    Load(LoadError),
}

impl Host {
    /// `owner` is a tenant, or `None` for the operator. Returns `None` if it has too many plugins.
    pub async fn upload(
        &self,
        owner: Option<&TenantId>,
        name: &PluginName,
        wasm: &[u8],
    ) -> Result<Option<Upload>, LoadError> {
        let hooks = self.examine(owner.unwrap_or(&TenantId::nobody()), wasm).await?.hooks();
        let limit = owner.map_or(u64::MAX, |_| self.sandbox.settings.per_tenant);
        Ok(self.store.put_plugin(owner, name, wasm, &hooks, limit).await?)
    }

    /// Stores every `NAME.wasm` and `NAME.js` in `dir` as the operator's, so that every replica has it from then on.
    pub async fn install(&self, dir: &Path) -> anyhow::Result<Vec<PluginName>> {
        let mut names = Vec::new();
        for entry in std::fs::read_dir(dir).with_context(|| format!("cannot read {}", dir.display()))? {
            let path = entry?.path();
            let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
            if path.ends_with(ENGINE_FILE) || !["wasm", "js", "mjs"].iter().any(|known| extension == *known) {
                continue;
            }
            let install = async {
                let name = path.file_stem().unwrap_or_default().to_string_lossy();
                let name: PluginName = name.parse().map_err(|why| anyhow!("its name {why}"))?;
                ensure!(!names.contains(&name), "another file there has the same name");
                let wasm = std::fs::read(&path)?;
                let known = self.store.find_plugin(None, &name, None).await?;
                if known.is_none_or(|known| known.digest != Digest::of(&wasm)) {
                    self.upload(None, &name, &wasm).await?;
                }
                anyhow::Ok(name)
            };
            names.push(install.await.with_context(|| path.display().to_string())?);
        }
        Ok(names)
    }

    /// Gives each new or changed link its digest, and has its plugin check its config.
    pub async fn pin(
        &self,
        tenant: &TenantId,
        document: &mut Document,
        old: Option<&Document>,
    ) -> Result<(), PinError> {
        let kept = old.map(Document::chains).unwrap_or_default();
        let chains = [(Hook::Match, &mut document.r#match), (Hook::Transform, &mut document.transform)];
        for ((hook, links), (_, kept)) in chains.into_iter().zip(kept) {
            for (index, link) in links.iter_mut().enumerate().filter(|(_, link)| !kept.contains(link)) {
                link.digest =
                    Some(self.check_link(Some(tenant), hook, link, &format!("{hook}[{index}]")).await?);
            }
        }
        Ok(())
    }

    /// Compiles a script that is tried without being stored. `place` is its link's field, for errors.
    pub async fn check_draft(
        &self,
        tenant: &TenantId,
        hook: Hook,
        (script, link): (&str, &Link),
        place: &str,
    ) -> Result<Arc<Module>, PinError> {
        let invalid =
            |field, problem| PinError::Input(InputError::invalid(format!("{place}.{field}"), problem));
        let module = match self.compile_script(tenant, script.into()).await {
            Ok(module) if module.hooks().contains(&hook) => module,
            Ok(_) => return Err(invalid("script", format!("exports no `{hook}`"))),
            Err(LoadError::Invalid(why)) => return Err(invalid("script", why)),
            Err(error) => return Err(PinError::Load(error)),
        };
        let checked = self.check_config(tenant, module.clone(), hook, link.config()).await;
        checked.map(|()| module).map_err(|why| invalid("config", why))
    }

    /// As [`Self::pin`], among the operator's plugins alone.
    pub async fn pin_rules(&self, rules: &mut Rules) -> Result<(), PinError> {
        for (index, link) in rules.transform.iter_mut().enumerate() {
            link.digest =
                Some(self.check_link(None, Hook::Transform, link, &format!("transform[{index}]")).await?);
        }
        Ok(())
    }

    /// Returns the digest of the upload that the link names, for a tenant or else for the operator. `place` is
    /// the link's field, for errors.
    async fn check_link(
        &self,
        tenant: Option<&TenantId>,
        hook: Hook,
        link: &Link,
        place: &str,
    ) -> Result<Digest, PinError> {
        let invalid =
            |field, problem| PinError::Input(InputError::invalid(format!("{place}.{field}"), problem));
        let Link { plugin, digest, .. } = link;
        let found = self.store.find_plugin(tenant, plugin, digest.as_ref()).await;
        let list = if tenant.is_some() { "/v1/plugins" } else { "/admin/plugins" };
        let upload = found.map_err(|error| PinError::Load(error.into()))?.ok_or_else(|| match digest {
            Some(_) => invalid(
                "digest",
                format!("`{plugin}` has no such upload; leave this field out to take the latest"),
            ),
            None => invalid("plugin", format!("there is no plugin `{plugin}`; GET {list} lists them")),
        })?;
        if !upload.hooks.contains(&hook.to_string()) {
            return Err(invalid(
                "plugin",
                format!("`{plugin}` has no {hook} hook, only: {}", upload.hooks.join(", ")),
            ));
        }
        let tenant = &tenant.cloned().unwrap_or_else(TenantId::nobody);
        let module = self.module(tenant, &upload.digest, Location::Plugins).await.map_err(PinError::Load)?;
        self.check_config(tenant, module, hook, link.config()).await.map_err(|why| invalid("config", why))?;
        Ok(upload.digest)
    }
}
