//! Runs the operator's validators and a producer's own over a manifest.

use std::sync::Arc;

use super::Catalog;
use crate::{
    manifest::{Finding, Manifest, Reported},
    plugin::{LoadError, Location},
    store::{
        bounded,
        catalog::{
            plugins::Upload,
            validators::{DEFAULT_NAME, NewValidator, Validator},
        },
    },
    subscription::Hook,
    tenant::TenantId,
};

/// The operator's validators have no config of their own.
const NO_CONFIG: &str = "{}";

/// A producer gets a share of the plugin threads as a tenant does. No tenant's name has a line break.
pub(super) fn account(source: &str) -> TenantId {
    TenantId::stored(&format!("\n{source}"))
}

impl Catalog {
    /// It checks the source's manifests from the next one on. `None` if the source would have too many.
    pub async fn put_validator(
        &self,
        actor: &str,
        new: NewValidator<'_>,
    ) -> Result<Option<Validator>, LoadError> {
        let tenant = account(new.source);
        let (module, _) = self.plugins.examine(&tenant, new.file).await?;
        let hooks = module.hooks();
        if !hooks.contains(&Hook::Validate) {
            return Err(LoadError::Invalid("it has no validate hook".into()));
        }
        let checked = self.plugins.check_config(&tenant, module, Hook::Validate, new.config).await;
        checked.map_err(|why| LoadError::Invalid(format!("it does not take its `config`: {why}")))?;
        Ok(self.store.put_validator(actor, &new, &hooks).await?)
    }

    /// Returns the findings of every validator. One that is missing or fails gives an error finding.
    /// An `Err` means that the hub cannot load one for the moment, which says nothing about the manifest.
    pub(super) async fn run_validators(
        &self,
        new: &Arc<Manifest>,
        previous: Option<&Arc<Manifest>>,
    ) -> Result<Vec<Reported>, LoadError> {
        let (tenant, mut reported) = (account(&new.source), Vec::new());
        let validate = |module, config: &str| {
            let (new, previous, config) = (new.clone(), previous.cloned(), config.to_owned());
            let call = self.plugins.call(&tenant, module, Some(Hook::Validate), move |guest| {
                guest.validate(&new, previous.as_deref(), &config)
            });
            async { call.await.unwrap_or_else(failure) }
        };
        for name in &self.config.producers.validators {
            let findings = match bounded(self.store.find_plugin(None, name, None)).await? {
                Some(Upload { digest, .. }) => {
                    let module = self.plugins.module(&TenantId::nobody(), &digest, Location::Plugins).await?;
                    validate(module, NO_CONFIG).await
                }
                None => failure(format!(
                    "STREAMING_HUB_MANIFEST_VALIDATORS names `{name}`, and the operator has no such plugin"
                )),
            };
            reported.extend(Reported::all(&format!("operator:{name}"), findings));
        }
        for Validator { name, digest, config, .. } in bounded(self.store.validators(&new.source)).await? {
            let module = self.plugins.module(&tenant, &digest, Location::Producer(&new.source)).await?;
            let check =
                if name.to_string() == DEFAULT_NAME { "producer".into() } else { format!("producer:{name}") };
            reported.extend(Reported::all(&check, validate(module, config.get()).await));
        }
        Ok(reported)
    }
}

fn failure(why: String) -> Vec<Finding> {
    vec![Finding::error("", format!("the validator failed: {why}"))]
}
