//! Sends a slice to a service whose requests take several entries, and answers for each.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use futures_util::future::{BoxFuture, join_all};

use super::{
    failure::Failure,
    sessions::{Caller, Session, Sessions},
};
use crate::{
    sink::{Message, SendResult, Sink, Slice, message::hash_body},
    subscription::{AwsAccess, Standing, Subscription},
    time::duration::Span,
};

/// The id that the service gave an entry.
pub type Receipt = Result<String, Failure>;

pub trait Service: Send + Sync {
    const NAME: &str;
    const MAX_ENTRIES: usize;
    /// Of one entry, and of all in a request.
    const MAX_BYTES: usize;
    type Entry: Send + Sync;

    /// With its size as the service counts it.
    fn entry(&self, message: &Message) -> (Self::Entry, usize);

    fn body(entry: &Self::Entry) -> &str;

    /// Answers for every entry, in their order.
    fn put(
        &self,
        session: &Session,
        entries: &[Self::Entry],
    ) -> impl Future<Output = Result<Vec<Receipt>, Failure>> + Send;
}

pub struct AwsSink<S> {
    service: S,
    sessions: Arc<Sessions>,
    caller: Caller,
    timeout: Span,
}

impl<S: Service> Sink for AwsSink<S> {
    fn largest_slice(&self) -> usize {
        S::MAX_ENTRIES
    }

    /// Only the entries show their true size, so a slice of large events may need several requests.
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Slice<SendResult>> {
        let requests = pack(messages.iter().map(|message| self.service.entry(message)), S::MAX_BYTES);
        let requests = requests.into_iter().map(|(entries, bytes)| self.request(entries, bytes));
        Box::pin(async { join_all(requests).await.into_iter().flatten().collect() })
    }
}

impl<S: Service> AwsSink<S> {
    pub fn new(
        service: S,
        access: AwsAccess,
        sessions: Arc<Sessions>,
        subscription: &Subscription,
        standing: &Standing,
    ) -> Self {
        let (caller, timeout) = (
            (subscription.tenant.clone(), standing.deletions, access),
            subscription.document.delivery.timeout,
        );
        Self { service, sessions, caller, timeout }
    }

    async fn request(&self, entries: Vec<S::Entry>, bytes: usize) -> Vec<SendResult> {
        let (name, limit) = (S::NAME, S::MAX_BYTES);
        if bytes > limit {
            let why = format!("it is too large for {name}: {bytes} bytes, of {limit} at most");
            return vec![SendResult::unfit(why)];
        }
        let has_session = AtomicBool::new(false);
        let receipts = tokio::time::timeout(self.timeout.0, self.receipts(&entries, &has_session)).await;
        let timed_out =
            || Failure::other(format!("timed out: no response from {name} within {}", self.timeout));
        let receipts = receipts.unwrap_or_else(|_| vec![Err(timed_out()); entries.len()]);

        let accepted = |id: String| SendResult {
            status_code: Some(200),
            response: id.into_bytes(),
            ..SendResult::accepted()
        };
        let result = |(receipt, entry): (Receipt, &S::Entry)| SendResult {
            body_sha256: has_session.load(Relaxed).then(|| hash_body(S::body(entry).as_bytes())),
            ..receipt.map_or_else(SendResult::from, accepted)
        };
        receipts.into_iter().zip(&entries).map(result).collect()
    }

    /// `has_session` is set once there is a session, without which nothing is sent.
    async fn receipts(&self, entries: &[S::Entry], has_session: &AtomicBool) -> Vec<Receipt> {
        match self.put(entries, has_session).await {
            Ok(receipts) => receipts,
            // One event had the whole request refused. Sent alone, each gets an answer of its own.
            Err(failure) if failure.blames_event() && entries.len() > 1 => {
                let alone = join_all(entries.chunks(1).map(|entry| self.put(entry, has_session))).await;
                alone.into_iter().map(|receipts| receipts?.remove(0)).collect()
            }
            Err(failure) => vec![Err(failure); entries.len()],
        }
    }

    async fn put(&self, entries: &[S::Entry], has_session: &AtomicBool) -> Result<Vec<Receipt>, Failure> {
        let session = self.sessions.get(&self.caller).await?;
        has_session.store(true, Relaxed);
        let receipts = self.service.put(&session, entries).await;
        if receipts.as_ref().is_err_and(Failure::blames_session) {
            self.sessions.forget(&self.caller).await;
        }
        receipts
    }
}

/// Groups entries, in their order, into requests with their sizes. An entry that is over the limit is alone.
fn pack<E>(entries: impl Iterator<Item = (E, usize)>, limit: usize) -> Vec<(Vec<E>, usize)> {
    let mut requests: Vec<(Vec<E>, usize)> = Vec::new();
    for (entry, size) in entries {
        match requests.last_mut().filter(|(_, bytes)| bytes + size <= limit) {
            Some((request, bytes)) => {
                request.push(entry);
                *bytes += size;
            }
            None => requests.push((vec![entry], size)),
        }
    }
    requests
}

#[test]
fn requests_are_full_and_keep_the_limit_and_the_order() {
    let requests = pack([60, 40, 1, 101, 1, 99, 100].into_iter().enumerate(), 100);
    assert_eq!(
        requests,
        [(vec![0, 1], 100), (vec![2], 1), (vec![3], 101), (vec![4, 5], 100), (vec![6], 100)]
    );
}
