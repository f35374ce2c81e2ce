//! Polls a manifest's URL whenever it is due, on whichever replica gets its lease.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use opentelemetry::KeyValue;
use uuid::Uuid;

use super::{
    Catalog,
    fetch::{Fetcher, Poll},
    review::{Origin, Result},
};
use crate::{
    manifest::{Finding, Outcome, Verdict},
    store::{bounded, polls::Due},
    telemetry::Conditions,
};

/// How long a dead replica keeps others from polling. A live one renews it.
const LEASE: Duration = Duration::from_secs(10);

const LOOK_EVERY: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(30);

impl Catalog {
    /// Runs for ever. A replica that starts polls at once, unless another holds the lease.
    pub(super) async fn keep_fresh(self: Arc<Self>, fetcher: Fetcher, poll: Poll, conditions: Conditions) {
        let (interval, is_first) = (self.config.producers.refresh, AtomicBool::new(true));
        let run_once = || async {
            let after = if is_first.load(Relaxed) { Duration::ZERO } else { interval };
            let due = Due { after_success: after, after_failure: after.min(RETRY_AFTER) };
            self.refresh_if(due, &fetcher, &poll).await?;
            is_first.store(false, Relaxed);
            Result::<()>::Ok(())
        };
        conditions.every("manifests", LOOK_EVERY.min(interval / 2), run_once).await
    }

    /// After an error no attempt is recorded, so the poll is made again once the lease has expired.
    async fn refresh_if(&self, due: Due, fetcher: &Fetcher, poll: &Poll) -> Result<()> {
        let holder = Uuid::new_v4();
        if !bounded(self.store.lease_poll(&poll.key, holder, LEASE, due)).await? {
            return Ok(());
        }
        let hold = async {
            loop {
                tokio::time::sleep(LEASE / 4).await;
                if !bounded(self.store.renew_poll(&poll.key, holder, LEASE)).await? {
                    return Result::<()>::Ok(());
                }
            }
        };
        let verdict = tokio::select! {
            verdict = self.refresh(fetcher, poll) => verdict?,
            lost = hold => return lost,
        };
        let outcome = verdict.outcome.as_str();
        if let Some(Finding { pointer, message: reason, .. }) = verdict.reason() {
            tracing::warn!(
                url = poll.shown,
                outcome,
                pointer,
                reason,
                "a manifest was not refreshed; see /admin/producers"
            );
        }
        let refreshes = self.meter.u64_counter("streaming_hub_manifest_refreshes_total").build();
        refreshes.add(1, &[KeyValue::new("outcome", outcome)]);
        Ok(bounded(self.store.finish_poll(&poll.key, holder, &poll.shown, &verdict)).await?)
    }

    async fn refresh(&self, fetcher: &Fetcher, poll: &Poll) -> Result<Verdict> {
        let bytes = match fetcher.manifest(poll).await {
            Ok(bytes) => bytes,
            Err(why) => {
                return Ok(Verdict { outcome: Outcome::Unreachable, ..Verdict::refusal("fetch", "", why) });
            }
        };
        let manifest = match self.parse(bytes).await {
            Ok(manifest) => manifest,
            Err(verdict) => return Ok(verdict),
        };
        let fetched = fetcher.schemas(poll, &manifest).await;
        self.review(&manifest, Origin::Poll(poll, &fetched)).await
    }
}
