//! Sends several jobs in one request, for a sink that takes all of them or none.
//!
//! A batch may become several requests, which go one after another: its transforms may have made it too
//! large, or the receiver may refuse it. All its attempts end together, so one write records them.

use std::{collections::HashMap, mem::take, pin::pin, sync::Arc, time::Duration};

use futures_util::future::join;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    attempt::{Ended, Pipeline, Prepared, Running},
    rate::Permits,
    retry::Verdict,
    window::{FAILURES, Ticket},
};
use crate::{
    dispatch::ownership::lease::Lease,
    sink::{SendStatus, Slice},
    store::Job,
};

/// After this, the messages that are ready go without the one whose plugins are still running. Those plugins
/// may be waiting for the very memory that the ready messages hold.
const WAIT_FOR_PLUGINS: Duration = Duration::from_millis(100);

/// With these a receiver may mean the batch's size, or just one of its events.
const HALVING_STATUSES: [u16; 3] = [400, 413, 422];

/// An erasure looks through a batch's sequences for the copies of its response. A batch that spans more keeps none.
const RESPONSE_SPAN: i64 = 1000;

pub struct Batch {
    pipeline: Arc<Pipeline>,
    lease: Arc<Lease>,
    permits: Option<Permits>,
    withdrawn: CancellationToken,
    /// The messages of the next request.
    ready: Vec<Prepared>,
    /// For each queue of ordered jobs, the first that is not done. No later one may be sent.
    stuck_at: HashMap<i64, i64>,
    /// Requests that failed in a row. The breaker hears of them only when the batch ends.
    failures: u32,
    ended: Slice<Ended>,
}

impl Batch {
    pub fn new(
        pipeline: Arc<Pipeline>,
        lease: Arc<Lease>,
        permits: Option<Permits>,
        withdrawn: &CancellationToken,
    ) -> Self {
        let (ready, stuck_at, failures, ended) = Default::default();
        Self {
            pipeline,
            lease,
            permits,
            withdrawn: withdrawn.child_token(),
            ready,
            stuck_at,
            failures,
            ended,
        }
    }

    /// Returns how each job's attempt ended, in the order of the jobs.
    pub async fn run(mut self, jobs: Vec<(Ticket, Job)>) -> Slice<Ended> {
        let max_bytes = self.pipeline.subscription.document.sink.batch().map_or(0, |batch| batch.max_bytes);
        // The size of the body with the ready messages, less its opening bracket.
        let mut bytes = 0;
        for (ticket, job) in jobs {
            let (running, event) = match Running::start(&self.pipeline, ticket, job) {
                Ok(started) => started,
                Err(ended) => {
                    self.end(*ended);
                    continue;
                }
            };
            let prepared = if let Some(outgoing) = running.untouched(&event) {
                Ok(running.with_message(&event, outgoing, None))
            } else {
                let mut preparing = pin!(running.prepare(event, None, self.withdrawn.clone()));
                match timeout(WAIT_FOR_PLUGINS, &mut preparing).await {
                    Ok(prepared) => prepared,
                    Err(_) => {
                        bytes = 0;
                        join(preparing, self.send_ready()).await.0
                    }
                }
            };
            match prepared {
                Ok((running, message)) => {
                    let size = message.event.structured_len() as u64 + 1;
                    if bytes + size >= max_bytes {
                        bytes = 0;
                        self.send_ready().await;
                    }
                    bytes += size;
                    self.ready.push((running, message));
                }
                Err(ended) => self.end(ended),
            }
        }
        self.send_ready().await;
        self.ended.sort_by_key(|ended| ended.ticket.sequence);
        self.ended
    }

    async fn send_ready(&mut self) {
        let mut parts = vec![take(&mut self.ready)];
        while let Some(part) = parts.pop() {
            let (mut part, mut unsent): (Vec<_>, Vec<_>) =
                part.into_iter().partition(|(running, _)| !self.is_stuck(running.ticket));
            if !part.is_empty() && !self.wait_for_turn().await {
                unsent.append(&mut part);
            }
            unsent.into_iter().for_each(|(running, _)| self.end(running.end(Verdict::Withdrawn)));
            let expired = Vec::from_iter(part.extract_if(.., |(running, _)| running.has_expired()));
            expired.into_iter().for_each(|(running, _)| self.end(running.end(Verdict::Expired)));
            if !part.is_empty() {
                // The first half is taken first, to keep the order.
                parts.extend(self.request(part).await.into_iter().flatten().rev());
            }
        }
    }

    /// Returns the two halves if the receiver wants less at a time. That request counts as no attempt.
    async fn request(&mut self, part: Vec<Prepared>) -> Option<[Vec<Prepared>; 2]> {
        let (mut attempts, messages): (Vec<_>, Vec<_>) = part.into_iter().unzip();
        attempts.iter_mut().for_each(Running::restart_clock);
        let results = self.pipeline.send(&messages).await;
        if attempts.len() > 1 && results[0].status_code.is_some_and(|code| HALVING_STATUSES.contains(&code)) {
            let mut first = Vec::from_iter(attempts.into_iter().zip(messages));
            let second = first.split_off(first.len() / 2);
            return Some([first, second]);
        }
        self.failures = if results[0].status == SendStatus::Accepted { 0 } else { self.failures + 1 };
        if self.failures >= FAILURES {
            self.withdrawn.cancel();
        }
        let sequences = || attempts.iter().map(|running| running.ticket.sequence);
        let span = sequences().min().unwrap_or(0)..sequences().max().unwrap_or(0) + 1;
        for (at, (mut running, mut result)) in attempts.into_iter().zip(results).enumerate() {
            if span.end - span.start > RESPONSE_SPAN + 1 {
                result.response.clear();
            } else if messages.len() > 1 && !result.response.is_empty() {
                running.share_response(span.clone());
            }
            running.ticket.shares_request = at > 0;
            self.end(running.answered(&messages[at], result));
        }
        None
    }

    /// Waits for the rate limit, and returns whether the lane may still send.
    async fn wait_for_turn(&mut self) -> bool {
        if let Some(permits) = &mut self.permits {
            self.withdrawn.run_until_cancelled(permits.take().wait()).await;
        }
        !self.withdrawn.is_cancelled() && self.lease.is_valid(Instant::now())
    }

    fn is_stuck(&self, ticket: Ticket) -> bool {
        ticket.queue.and_then(|queue| self.stuck_at.get(&queue)).is_some_and(|first| *first < ticket.sequence)
    }

    fn end(&mut self, ended: Ended) {
        let (Ticket { sequence, queue, .. }, verdict) = (ended.ticket, ended.verdict);
        if matches!(verdict, Verdict::Postponed | Verdict::Sink(SendStatus::Gone | SendStatus::Throttled(_)))
        {
            self.withdrawn.cancel();
        }
        let is_done = matches!(verdict, Verdict::DELIVERED | Verdict::Skipped | Verdict::Expired);
        if let Some(queue) = queue.filter(|_| !is_done) {
            self.stuck_at.entry(queue).and_modify(|first| *first = sequence.min(*first)).or_insert(sequence);
        }
        self.ended.push(ended);
    }
}
