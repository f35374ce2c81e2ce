//! Runs the operator's validators and a producer's own over a manifest.

use std::sync::Arc;

use super::Catalog;
use crate::{
    manifest::{Finding, Manifest, Reported},
    plugin::{LoadError, Location},
    store::{bounded, plugins::Upload, validators::Validator},
    subscription::Hook,
    tenant::TenantId,
};

/// Validators are given no config of their own.
const CONFIG: &str = "{}";

/// A producer gets a share of the plugin threads as a tenant does. No tenant's name has a line break.
fn account(source: &str) -> TenantId {
    TenantId::stored(&format!("\n{source}"))
}

impl Catalog {
    /// Makes `wasm` the source's validator, from its next manifest on.
    pub async fn put_validator(&self, source: &str, wasm: &[u8]) -> Result<Validator, LoadError> {
        let tenant = account(source);
        let module = self.plugins.examine(&tenant, wasm).await?;
        let hooks = module.hooks();
        if !hooks.contains(&Hook::Validate) {
            return Err(LoadError::Invalid("it has no validate hook".into()));
        }
        let checked = self.plugins.check_config(&tenant, module, Hook::Validate, CONFIG).await;
        checked.map_err(|why| LoadError::Invalid(format!("it must run with the config {CONFIG}: {why}")))?;
        Ok(self.store.put_validator(source, wasm, &hooks).await?)
    }

    /// Returns the findings of every validator. One that is missing or fails gives an error finding.
    /// An `Err` means that the hub cannot load one for the moment, which says nothing about the manifest.
    pub(super) async fn run_validators(
        &self,
        new: &Arc<Manifest>,
        previous: Option<&Arc<Manifest>>,
    ) -> Result<Vec<Reported>, LoadError> {
        let (tenant, mut reported) = (account(&new.source), Vec::new());
        let validate = |module| {
            let (new, previous) = (new.clone(), previous.cloned());
            let call = self.plugins.call(&tenant, module, Some(Hook::Validate), move |guest| {
                guest.validate(&new, previous.as_deref(), CONFIG)
            });
            async { call.await.unwrap_or_else(failure) }
        };
        for name in &self.config.producers.validators {
            let findings = match bounded(self.store.find_plugin(None, name, None)).await? {
                Some(Upload { digest, .. }) => {
                    let module = self.plugins.module(&TenantId::nobody(), &digest, Location::Plugins).await?;
                    validate(module).await
                }
                None => failure(format!(
                    "STREAMING_HUB_MANIFEST_VALIDATORS names `{name}`, and the operator has no such plugin"
                )),
            };
            reported.extend(Reported::all(&format!("operator:{name}"), findings));
        }
        if let Some(Validator { digest, .. }) = bounded(self.store.validator(&new.source)).await? {
            let module = self.plugins.module(&tenant, &digest, Location::Producer(&new.source)).await?;
            reported.extend(Reported::all("producer", validate(module).await));
        }
        Ok(reported)
    }
}

fn failure(why: String) -> Vec<Finding> {
    vec![Finding::error("", format!("the validator failed: {why}"))]
}
