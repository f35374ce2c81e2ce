//! Stores uploaded plugins, and pins a subscription's links to exact uploads.

use std::{path::Path, sync::Arc};

use anyhow::{Context, anyhow, ensure};

use super::{ENGINE_FILE, Host, LoadError, Location, Module, withholding::RESERVED};
use crate::{
    store::{self, catalog::plugins::Upload},
    subscription::{Digest, Document, Hook, InputError, Link, PluginName, Rules},
    tenant::TenantId,
};

pub enum PinError {
    Input(InputError),
    Load(LoadError),
}

impl PinError {
    fn at(place: &str, field: &str, problem: impl Into<String>) -> Self {
        Self::Input(InputError::invalid(format!("{place}.{field}"), problem))
    }
}

impl From<store::Error> for PinError {
    fn from(error: store::Error) -> Self {
        Self::Load(error.into())
    }
}

impl Host {
    /// `owner` is a tenant, or `None` for the operator. Returns `None` if it has too many plugins.
    pub async fn upload(
        &self,
        actor: &str,
        owner: Option<&TenantId>,
        name: &PluginName,
        wasm: &[u8],
    ) -> Result<Option<Upload>, LoadError> {
        let (module, about) = self.examine(owner.unwrap_or(&TenantId::nobody()), wasm).await?;
        let about = about.map(|about| serde_json::to_string(&about).expect("string keys always serialize"));
        let limit = owner.map_or(u64::MAX, |_| self.sandbox.settings.per_tenant);
        Ok(self.store.put_plugin(actor, owner, name, wasm, (&module.hooks(), about), limit).await?)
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
                    self.upload(store::HUB, None, &name, &wasm).await?;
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
        owner: (&TenantId, &Rules),
        document: &mut Document,
        old: Option<&Document>,
    ) -> Result<(), PinError> {
        let faults = self.pin_each(owner, document, old).await.map_err(PinError::Load)?;
        faults.into_iter().next().map_or(Ok(()), |first| Err(PinError::Input(first)))
    }

    /// As [`Self::pin`], but it goes on after a link that is refused, and returns every refusal.
    pub async fn pin_each(
        &self,
        owner: (&TenantId, &Rules),
        document: &mut Document,
        old: Option<&Document>,
    ) -> Result<Vec<InputError>, LoadError> {
        let (kept, mut faults) = (old.map(Document::chains).unwrap_or_default(), Vec::new());
        let all_old = Vec::from_iter(kept.iter().flat_map(|(_, links)| *links));
        for ((hook, links), (_, kept)) in document.chains_mut().into_iter().zip(kept) {
            for (index, link) in links.iter_mut().enumerate().filter(|(_, link)| !kept.contains(link)) {
                let mut earlier = kept.get(index).into_iter().chain(all_old.iter().copied());
                let earlier = earlier.find(|old| old.plugin == link.plugin).filter(|_| link.digest.is_none());
                match self.digest_for(owner, hook, (link, earlier), &hook.place(index)).await {
                    Ok(digest) => link.digest = Some(digest),
                    Err(PinError::Input(fault)) => faults.push(fault),
                    Err(PinError::Load(error)) => return Err(error),
                }
            }
        }
        Ok(faults)
    }

    /// `earlier` is a link to the same plugin that the subscription had.
    async fn digest_for(
        &self,
        (tenant, rules): (&TenantId, &Rules),
        hook: Hook,
        (link, earlier): (&Link, Option<&Link>),
        place: &str,
    ) -> Result<Digest, PinError> {
        let upload = match earlier {
            Some(earlier) => self.newest_version(tenant, earlier).await?,
            None => None,
        };
        let upload = match upload {
            Some(upload) => upload,
            None => self.find(Some(tenant), link, place).await?,
        };
        if upload.owner.is_empty() && !link.plugin.is_bundled() {
            // Another tenant's rules stop a new use, and leave alone a subscription that has it already.
            let is_applied = rules.transforms().iter().any(|rule| rule.plugin == link.plugin);
            if is_applied || (earlier.is_none() && self.store.is_in_rules(&link.plugin).await?) {
                return Err(PinError::at(place, "plugin", RESERVED));
            }
        }
        self.check_use(tenant, hook, link, upload, place).await
    }

    /// The latest upload of a pinned link's plugin, by the same owner. A tenant's plugin may have the name of one of
    /// the operator's, and is no newer version of it.
    pub async fn newest_version(&self, tenant: &TenantId, link: &Link) -> store::Result<Option<Upload>> {
        let pinned = self.store.find_plugin(Some(tenant), &link.plugin, link.digest.as_ref()).await?;
        let Some(pinned) = pinned else { return Ok(None) };
        let owner = Some(tenant).filter(|_| !pinned.owner.is_empty());
        self.store.find_plugin(owner, &link.plugin, None).await
    }

    /// Compiles a script that is tried without being stored. `place` is its link's field, for errors.
    pub async fn check_draft(
        &self,
        tenant: &TenantId,
        hook: Hook,
        (script, link): (&str, &Link),
        place: &str,
    ) -> Result<Arc<Module>, PinError> {
        let invalid = |field, problem: String| PinError::at(place, field, problem);
        let module = match self.compile_script(tenant, script.into()).await {
            Ok(module) if module.hooks().contains(&hook) => module,
            Ok(_) => return Err(invalid("script", format!("exports no `{hook}`"))),
            Err(LoadError::Invalid(why)) => return Err(invalid("script", why)),
            Err(error) => return Err(PinError::Load(error)),
        };
        let checked = self.check_link(tenant, module.clone(), hook, link).await;
        checked.map(|()| module).map_err(|why| invalid("config", why))
    }

    /// As [`Self::pin`], among the operator's plugins alone.
    pub async fn pin_rules(&self, rules: &mut Rules, old: &Rules) -> Result<(), PinError> {
        let links = rules.transform.iter_mut().flatten().enumerate();
        for (index, link) in links.filter(|(_, link)| !old.transforms().contains(link)) {
            let place = format!("transform[{index}]");
            let upload = self.find(None, link, &place).await?;
            link.digest =
                Some(self.check_use(&TenantId::nobody(), Hook::Transform, link, upload, &place).await?);
        }
        Ok(())
    }

    /// The upload that a link names, for a tenant or else for the operator. `place` is the link's field, for errors.
    async fn find(&self, tenant: Option<&TenantId>, link: &Link, place: &str) -> Result<Upload, PinError> {
        let Link { plugin, digest, .. } = link;
        self.store.find_plugin(tenant, plugin, digest.as_ref()).await?.ok_or_else(|| match digest {
            Some(_) => PinError::at(
                place,
                "digest",
                format!("`{plugin}` has no such upload; leave this field out to take the latest"),
            ),
            None => PinError::at(place, "plugin", format!("there is no plugin `{plugin}`: upload it first")),
        })
    }

    /// Returns the upload's digest, if it has the hook and takes the link's config.
    async fn check_use(
        &self,
        payer: &TenantId,
        hook: Hook,
        link: &Link,
        upload: Upload,
        place: &str,
    ) -> Result<Digest, PinError> {
        if !upload.hooks.contains(&hook.to_string()) {
            let problem = format!("`{}` has no {hook} hook, only: {}", link.plugin, upload.hooks.join(", "));
            return Err(PinError::at(place, "plugin", problem));
        }
        let module = self.module(payer, &upload.digest, Location::Plugins).await.map_err(PinError::Load)?;
        let checked = self.check_link(payer, module, hook, link).await;
        checked.map_err(|why| PinError::at(place, "config", why))?;
        Ok(upload.digest)
    }
}
