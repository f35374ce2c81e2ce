//! Creating, changing and deleting subscriptions, for whichever route or page asks.

use chrono::Utc;
use http::StatusCode;
use uuid::Uuid;

use super::{Api, Problem, Result};
use crate::{
    service::Parts,
    store::subscriptions::Refusal,
    subscription::{Document, Subscription},
    tenant::TenantId,
    time::duration::Span,
};

/// How often a change is worked out again because another got in first.
const SAVE_ATTEMPTS: usize = 20;

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Patch(&'a [u8]),
    Pause,
    Resume,
    RotateSecret(Span),
    CloseBreaker,
}

impl Api {
    pub async fn subscription(&self, tenant: &TenantId, id: Uuid) -> Result<Subscription> {
        let found = self.parts.store.subscription(&self.parts.vault, tenant, id).await?;
        found.ok_or_else(|| Problem::not_found("subscription"))
    }

    pub async fn create(&self, tenant: &TenantId, id: Uuid, document: &[u8]) -> Result<Subscription> {
        let Parts { store, vault, config, .. } = &self.parts;
        // An earlier request with the same idempotency key may have got this far.
        if let Some(created) = store.subscription(vault, tenant, id).await? {
            return Ok(created);
        }
        let mut document = Document::parse(document)?;
        self.vet(tenant, &mut document, None).await?;
        store
            .create_subscription(vault, &config.limits, tenant, id, &document)
            .await?
            .map_err(|why| self.refuse(why))
    }

    /// No lock is held while a change is being vetted.
    pub async fn change(&self, tenant: &TenantId, id: Uuid, change: Change<'_>) -> Result<Subscription> {
        let Parts { store, vault, config, wakeups, .. } = &self.parts;
        for _ in 0..SAVE_ATTEMPTS {
            let mut subscription = self.subscription(tenant, id).await?;
            match change {
                Change::Pause => subscription.pause(),
                Change::Resume => subscription.resume(),
                Change::CloseBreaker => subscription.resets += 1,
                Change::RotateSecret(overlap) => subscription.secrets.rotate(overlap, Utc::now())?,
                Change::Patch(patch) => {
                    let mut document = subscription.document.patched(patch)?;
                    self.vet(tenant, &mut document, Some(&subscription.document)).await?;
                    subscription.revise(document)?;
                }
            }
            match store.save_subscription(vault, Some(&config.limits), &mut subscription).await? {
                Ok(news) => {
                    wakeups.announce(news, Vec::new());
                    return Ok(subscription);
                }
                Err(Refusal::Outdated) => {}
                Err(refusal) => return Err(self.refuse(refusal)),
            }
        }
        Err(self.refuse(Refusal::Outdated))
    }

    pub async fn delete(&self, tenant: &TenantId, id: Uuid) -> Result<()> {
        let deleted = self.parts.store.delete_subscription(tenant, id).await?;
        self.parts.wakeups.announce(deleted.ok_or_else(|| Problem::not_found("subscription"))?, Vec::new());
        Ok(())
    }

    /// The checks that need more than the document. `old` is what it replaces.
    async fn vet(&self, tenant: &TenantId, document: &mut Document, old: Option<&Document>) -> Result<()> {
        crate::sink::check(&self.parts.outbound, &document.sink, old.map(|old| &old.sink)).await?;
        Ok(self.parts.plugins.pin(tenant, document, old).await?)
    }

    fn refuse(&self, refusal: Refusal) -> Problem {
        let limits = &self.parts.config.limits;
        match refusal {
            Refusal::TooMany => Problem::invalid(
                "",
                format!("a tenant may have {} subscriptions at most", limits.subscriptions),
            ),
            Refusal::SelectorsTooLarge => Problem::invalid(
                "types",
                format!("a tenant's selectors and filters may be {} bytes in all", limits.selector_bytes),
            ),
            Refusal::Outdated => Problem::new(
                StatusCode::CONFLICT,
                "the subscription or one of its plugins changed meanwhile: try again",
            ),
        }
    }
}
