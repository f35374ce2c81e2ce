//! A lane's attempts that have started and not ended. It hands their messages to the sink in slices.
//!
//! A slice is whatever is prepared, with no timer. Each job is prepared by itself, so that one which waits
//! for a plugin or for the rate limit holds up no other.

use std::{
    collections::VecDeque,
    future::ready,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use futures_util::{FutureExt, StreamExt, future::BoxFuture, stream::FuturesUnordered};
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{Ended, Pipeline, Prepared, Running},
    batch::Batch,
    rate::{Permit, Permits},
    retry::Verdict,
    window::Ticket,
};
use crate::{dispatch::ownership::lease::Lease, sink::Slice, store::Job};

/// A sink that takes several messages has at most `max_in_flight / MESSAGES_PER_CALL` calls under way. Further
/// messages gather meanwhile. Without this bound, a busy lane would send only slices of one.
const MESSAGES_PER_CALL: usize = 4;

enum Finished {
    Prepared(Prepared),
    Ended(Slice<Ended>),
}

#[derive(Default)]
pub struct InFlight {
    futures: FuturesUnordered<BoxFuture<'static, Finished>>,
    /// All are of the lane's current pipeline, since a change of the subscription withdraws them.
    prepared: VecDeque<Prepared>,
    withdrawal: Option<CancellationToken>,
}

impl InFlight {
    pub fn start(&mut self, pipeline: &Arc<Pipeline>, ticket: Ticket, job: Job, permit: Option<Permit>) {
        let (running, event) = match Running::start(pipeline, ticket, job) {
            Ok(started) => started,
            Err(ended) => return self.end_unsent(*ended),
        };
        if let Some(outgoing) = running.untouched(&event).filter(|_| permit.is_none()) {
            self.prepared.push_back(running.with_message(&event, outgoing, None));
        } else {
            let withdrawn = self.withdrawal.get_or_insert_default().clone();
            let finished = |prepared: Result<_, _>| {
                prepared.map_or_else(|ended| Finished::Ended([ended].into()), Finished::Prepared)
            };
            self.futures.push(running.prepare(event, permit, withdrawn).map(finished).boxed());
        }
    }

    pub fn start_batch(
        &mut self,
        pipeline: &Arc<Pipeline>,
        lease: &Arc<Lease>,
        jobs: Vec<(Ticket, Job)>,
        permit: Option<Permit>,
    ) {
        let withdrawn = self.withdrawal.get_or_insert_default();
        let batch = Batch::new(pipeline.clone(), lease.clone(), permit.map(Permits::new), withdrawn);
        self.futures.push(batch.run(jobs).map(Finished::Ended).boxed());
    }

    pub fn has_prepared(&self) -> bool {
        !self.prepared.is_empty()
    }

    /// From here on a message cannot be withdrawn, so the lane must hold its lease.
    pub fn send_prepared(&mut self, pipeline: &Arc<Pipeline>) {
        let (largest, max_in_flight) =
            (pipeline.sink.largest_slice(), pipeline.subscription.document.delivery.max_in_flight);
        let most_calls = (max_in_flight as usize).div_ceil(largest.min(MESSAGES_PER_CALL));
        if pipeline.subscription.document.delivery.expires_after.is_some() {
            for (mut running, message) in std::mem::take(&mut self.prepared) {
                match running.has_expired() {
                    true => self.end_unsent(running.end(Verdict::Expired)),
                    false => self.prepared.push_back((running, message)),
                }
            }
        }
        while self.has_prepared() && pipeline.sink_calls.load(Relaxed) < most_calls {
            let slice = self.prepared.drain(..largest.min(self.prepared.len()));
            let ((attempts, messages), pipeline): ((Slice<_>, Slice<_>), _) =
                (slice.unzip(), pipeline.clone());
            pipeline.sink_calls.fetch_add(1, Relaxed);
            self.futures.push(Box::pin(async move {
                let results = pipeline.send(&messages).await;
                pipeline.sink_calls.fetch_sub(1, Relaxed);
                let ended = attempts
                    .into_iter()
                    .zip(&messages)
                    .zip(results)
                    .map(|((running, sent), result)| running.answered(sent, result));
                Finished::Ended(ended.collect())
            }));
        }
    }

    /// Calls off every attempt that has not reached the sink.
    pub fn withdraw(&mut self) {
        if let Some(withdrawal) = self.withdrawal.take() {
            withdrawal.cancel();
        }
        while let Some((running, _)) = self.prepared.pop_front() {
            self.end_unsent(running.end(Verdict::Withdrawn));
        }
    }

    pub fn shrink(&mut self) {
        self.prepared.shrink_to_fit();
    }

    fn end_unsent(&mut self, ended: Ended) {
        self.futures.push(ready(Finished::Ended([ended].into())).boxed());
    }

    /// Waits until an attempt is prepared or has ended, and returns those that ended. Returns `None` at once
    /// if there is nothing to wait for.
    pub async fn next(&mut self) -> Option<Slice<Ended>> {
        match self.futures.next().await? {
            Finished::Prepared(prepared) => self.prepared.push_back(prepared),
            Finished::Ended(ended) => return Some(ended),
        }
        Some(Slice::new())
    }
}
