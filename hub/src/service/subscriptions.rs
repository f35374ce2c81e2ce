//! Creating, reading, changing and deleting subscriptions.

use super::{IfMatch, prelude::*};
pub use crate::sink::AwsTrust;
use crate::{
    config::Limits,
    sink::{self, Outbound},
    store::lanes::subscriptions::Refusal,
    subscription::{Filter, Secrets},
};

/// How often a change is tried when concurrent changes keep saving a newer revision first.
const SAVE_ATTEMPTS: usize = 20;

#[derive(Clone, Copy)]
pub enum Change<'a> {
    Patch(&'a [u8]),
    Pause,
    Resume,
    /// With the overlap, and the new secret unless the hub is to make one.
    RotateSecret(Span, Option<&'a str>),
    CloseBreaker,
}

pub struct Subscriptions {
    config: Arc<Config>,
    store: Store,
    vault: Arc<Vault>,
    wakeups: Arc<Wakeups>,
    outbound: Arc<Outbound>,
    plugins: Arc<Host>,
}

impl Subscriptions {
    pub fn new(parts: Parts) -> Self {
        let Parts { config, store, vault, wakeups, outbound, plugins, .. } = parts;
        Self { config, store, vault, wakeups, outbound, plugins }
    }

    pub async fn get(&self, caller: &Caller, id: Uuid) -> Result<Subscription> {
        let found = self.store.subscription(&self.vault, caller.require_reader()?, id).await?;
        found.ok_or_else(|| Error::not_found("subscription"))
    }

    pub async fn create(&self, caller: &Caller, id: Uuid, document: &[u8]) -> Result<Subscription> {
        let (Self { store, vault, .. }, tenant) = (self, caller.require_tenant()?);
        // An earlier request with the same idempotency key may have got this far.
        if let Some(created) = store.subscription(vault, tenant, id).await? {
            return Ok(created);
        }
        let (document, secrets) = self.check_new(caller, document).await?;
        let created = store
            .create_subscription(caller.actor(), &self.limits(caller), tenant, id, (&document, &secrets))
            .await?;
        created.map_err(|why| self.refuse(caller, why))
    }

    /// All that creating a subscription checks, but for the tenant's limits.
    pub async fn check_new(&self, caller: &Caller, document: &[u8]) -> Result<(Document, Secrets)> {
        caller.require_tenant()?;
        let mut document = Document::parse(document)?;
        let secrets = Secrets::new(document.sink.signature(), document.secret.take().as_deref())?;
        self.check(caller, &mut document, None).await?;
        Ok((document, secrets))
    }

    /// Every fault in a document's plugins, and if `with_sink` in its sink. Saving it would stop at the first.
    pub async fn faults(
        &self,
        caller: &Caller,
        document: &Document,
        old: Option<&Document>,
        with_sink: bool,
    ) -> Result<Vec<Error>> {
        let (tenant, rules, old_sink) =
            (caller.require_tenant()?, &caller.standing().rules, old.map(|old| &old.sink));
        let (mut document, mut faults) = (document.clone(), Vec::new());
        faults.extend(Filter::check_new(&document.filters, old.map_or(&[], |old| &old.filters)).err());
        if with_sink {
            faults.extend(match rules.check_hosts(&document.sink, old_sink) {
                Ok(()) => sink::check(&self.outbound, &document.sink, old_sink).await.err(),
                refusal => refusal.err(),
            });
        }
        match document.keep_secrets(old) {
            Ok(()) => faults.extend(self.plugins.pin_each((tenant, rules), &mut document, old).await?),
            Err(fault) => faults.push(fault),
        }
        Ok(faults.into_iter().map(Error::from).collect())
    }

    /// The subscription as the patch would leave it. Nothing is saved.
    pub async fn check_patch(
        &self,
        caller: &Caller,
        of: &Subscription,
        patch: &[u8],
    ) -> Result<Subscription> {
        caller.require_owner(of)?;
        let (mut document, mut patched) = (of.document.patched(patch)?, of.clone());
        self.check(caller, &mut document, Some(&of.document)).await?;
        patched.revise(document)?;
        Ok(patched)
    }

    pub async fn change(&self, caller: &Caller, id: Uuid, change: Change<'_>) -> Result<Subscription> {
        Ok(self.change_if(caller, id, change, &IfMatch::default()).await?.1)
    }

    /// Reads, changes and saves, and starts again if the revision has moved. It takes no lock, because
    /// checking a sink or a plugin can be slow. Returns the subscription before and after.
    pub async fn change_if(
        &self,
        caller: &Caller,
        id: Uuid,
        change: Change<'_>,
        if_match: &IfMatch,
    ) -> Result<(Subscription, Subscription)> {
        caller.require_tenant()?;
        let Self { store, wakeups, .. } = self;
        for _ in 0..SAVE_ATTEMPTS {
            let before = self.get(caller, id).await?;
            if_match.require(before.version())?;
            let mut subscription = before.clone();
            match change {
                Change::Pause => subscription.pause(),
                Change::Resume => subscription.resume(),
                Change::CloseBreaker => subscription.asks.reset = true,
                Change::RotateSecret(overlap, given) => {
                    let new = Secrets::new(subscription.document.sink.signature(), given)?;
                    subscription.secrets.rotate(new, overlap, Utc::now())?
                }
                Change::Patch(patch) => {
                    subscription = self.check_patch(caller, &before, patch).await?;
                    if subscription.document == before.document {
                        return Ok((before, subscription));
                    }
                }
            }
            match store
                .save_subscription(caller.actor(), Some(&self.limits(caller)), &before, &mut subscription)
                .await?
            {
                Ok(watermark) => {
                    wakeups.announce(watermark);
                    return Ok((before, subscription));
                }
                Err(Refusal::Outdated) => {}
                Err(refusal) => return Err(self.refuse(caller, refusal)),
            }
        }
        Err(self.refuse(caller, Refusal::Outdated))
    }

    pub async fn delete(&self, caller: &Caller, id: Uuid, if_match: &IfMatch) -> Result<()> {
        let (tenant, mut revision) = (caller.require_tenant()?, None);
        if if_match.0.is_some() {
            let subscription = self.get(caller, id).await?;
            if_match.require(subscription.version())?;
            revision = Some(subscription.revision);
        }
        let refusal =
            || if revision.is_some() { IfMatch::refusal() } else { Error::not_found("subscription") };
        self.wakeups.announce(
            self.store
                .delete_subscription(caller.actor(), tenant, id, revision)
                .await?
                .ok_or_else(refusal)?,
        );
        Ok(())
    }

    /// What a role needs before the tenant's SQS or EventBridge sinks can use it.
    pub fn aws_trust(&self, caller: &Caller) -> Result<AwsTrust> {
        self.outbound
            .aws
            .trust
            .of(caller.require_reader()?, caller.standing().deletions)
            .map_err(Error::conflict)
    }

    /// Checks the filters and the sink's address, and pins the plugins to their digests. `old` is what the document replaces.
    async fn check(&self, caller: &Caller, document: &mut Document, old: Option<&Document>) -> Result<()> {
        document.keep_secrets(old)?;
        Filter::check_new(&document.filters, old.map_or(&[], |old| &old.filters))?;
        caller.standing().rules.check_hosts(&document.sink, old.map(|old| &old.sink))?;
        sink::check(&self.outbound, &document.sink, old.map(|old| &old.sink)).await?;
        Ok(self.plugins.pin((caller.require_tenant()?, &caller.standing().rules), document, old).await?)
    }

    /// The settings, with the tenant's own limit on subscriptions in place of theirs.
    fn limits(&self, caller: &Caller) -> Limits {
        let own = caller.standing().rules.limits.and_then(|limits| limits.subscriptions);
        let subscriptions = own.map_or(self.config.limits.subscriptions, |own| own as u64);
        Limits { subscriptions, ..self.config.limits.clone() }
    }

    fn refuse(&self, caller: &Caller, refusal: Refusal) -> Error {
        let Limits { subscriptions: count, selector_bytes: bytes, .. } = self.limits(caller);
        let too_many = format!("a tenant may have {count} subscriptions at most");
        let too_large = format!("a tenant's selectors and filters may be {bytes} bytes in all");
        let outdated = "the subscription or one of its plugins changed meanwhile: try again";
        match refusal {
            Refusal::TooMany => Error::invalid("", too_many),
            Refusal::SelectorsTooLarge => Error::invalid("types", too_large),
            Refusal::FiltersTooCostly => Error::invalid(
                "filters",
                format!(
                    "a tenant's costly filters may take {} in all for each event, and these would take it past that: \
                     use shorter expressions, fewer `_` in `LIKE`, or a `match` plugin",
                    Span(self.config.limits.filter_time)
                ),
            ),
            Refusal::Outdated => Error::conflict(outdated),
        }
    }
}
