//! Runs the operator's validators and a producer's own over a manifest.

use std::sync::Arc;

use super::Catalog;
use crate::{
    manifest::{Finding, Manifest, Reported},
    plugin::{LoadError, Module, Payer},
    store::{self, bounded, validators::Validator},
    subscription::{Digest, Hook, PluginName},
    tenant::TenantId,
};

/// Validators are given no config of their own.
const CONFIG: &str = "{}";

/// A producer shares the plugin threads as a tenant does. No tenant's name has a control character.
fn account(source: &str) -> TenantId {
    TenantId::stored(&format!("\n{source}"))
}

impl Catalog {
    /// Makes `wasm` the source's validator, from its next manifest on.
    pub async fn put_validator(&self, source: &str, wasm: &[u8]) -> Result<Validator, LoadError> {
        let (tenant, digest) = (account(source), Digest::of(wasm));
        let hooks = self.plugins.examine(&tenant, wasm).await?;
        if !hooks.contains(&Hook::Validate) {
            return Err(LoadError::Invalid("it has no validate hook".into()));
        }
        let module = self.plugins.compiled(&tenant, &digest, async { Ok(wasm.to_vec()) }).await?;
        let check = self.plugins.call(Payer { tenant, lane: None }, move |sandbox| {
            sandbox.check_config(&module, Hook::Validate, CONFIG)
        });
        check
            .await
            .result
            .map_err(|why| LoadError::Invalid(format!("it must run with the config {CONFIG}: {why}")))?;
        Ok(self.store.put_validator(source, wasm, &hooks).await?)
    }

    /// Every validator has its say. One that is missing or fails gives an error finding.
    pub(super) async fn run_validators(
        &self,
        new: &Arc<Manifest>,
        previous: Option<&Arc<Manifest>>,
    ) -> store::Result<Vec<Reported>> {
        let tenant = account(&new.source);
        let mut modules = Vec::new();
        for name in &self.config.producers.validators {
            modules.push((format!("operator:{name}"), self.operators_validator(name).await?));
        }
        if let Some(Validator { digest, .. }) = bounded(self.store.validator(&new.source)).await? {
            let wasm = async {
                let wasm = bounded(self.store.validator_wasm(&new.source, &digest)).await?;
                wasm.ok_or_else(|| LoadError::Internal("it was replaced just now: try again".into()))
            };
            modules.push(("producer".into(), Box::pin(self.plugins.compiled(&tenant, &digest, wasm)).await));
        }

        let mut reported = Vec::new();
        for (check, module) in modules {
            let (new, previous, payer) =
                (new.clone(), previous.cloned(), Payer { tenant: tenant.clone(), lane: None });
            let findings = match module {
                Ok(module) => {
                    let call = self.plugins.call(payer, move |sandbox| {
                        sandbox.validate(&module, &new, previous.as_deref(), CONFIG)
                    });
                    call.await.result
                }
                // An outage is no verdict on the manifest.
                Err(LoadError::Store(error)) => {
                    return Err(Arc::into_inner(error).unwrap_or(store::Error::Timeout));
                }
                Err(error) => Err(error.to_string()),
            };
            let findings = findings
                .unwrap_or_else(|why| vec![Finding::error("", format!("the validator failed: {why}"))]);
            reported.extend(Reported::all(&check, findings));
        }
        Ok(reported)
    }

    async fn operators_validator(&self, name: &PluginName) -> store::Result<Result<Arc<Module>, LoadError>> {
        Ok(match bounded(self.store.find_plugin(None, name, None)).await? {
            Some(upload) => self.plugins.module(&TenantId::nobody(), &upload.digest).await,
            None => Err(LoadError::Invalid(format!(
                "STREAMING_HUB_MANIFEST_VALIDATORS names `{name}`, and the operator has no such plugin"
            ))),
        })
    }
}
