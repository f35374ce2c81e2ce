//! Turns a lane's concurrent sends into batch requests. A request takes whatever has gathered, with no
//! timer, and each send gets its own entry's outcome.

use std::{collections::VecDeque, sync::Arc};

use futures_util::future::{BoxFuture, join_all};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};

use super::{
    failure::Failure,
    sessions::{Caller, Session},
};
use crate::{
    sink::{Message, Outbound, SendResult, Sink},
    subscription::{AwsAccess, Subscription},
    time::duration::Span,
};

/// The same in both services.
const MAX_ENTRIES: usize = 10;
/// A lane has one request under way for this many of its `max_in_flight`. The others gather meanwhile.
const SENDS_PER_REQUEST: u64 = 4;

/// The id that the service gave an entry.
pub type Receipt = Result<String, Failure>;

pub trait Service: Send + Sync + 'static {
    const NAME: &str;
    /// Of one entry, and of all in a request.
    const MAX_BYTES: usize;
    type Entry: Clone + Send + Sync;

    /// With its size as the service counts it.
    fn entry(&self, message: Message<'_>) -> (Self::Entry, usize);

    /// Answers for the entries in their order.
    fn put(
        &self,
        session: &Session,
        entries: &[Self::Entry],
    ) -> impl Future<Output = Result<Vec<Receipt>, Failure>> + Send;
}

pub struct Batcher<S: Service>(Arc<Shared<S>>);

struct Shared<S: Service> {
    service: S,
    outbound: Arc<Outbound>,
    caller: Caller,
    timeout: Span,
    /// Only sends under way add to it, so `max_in_flight` bounds it.
    waiting: Mutex<VecDeque<Waiting<S::Entry>>>,
    requests: Semaphore,
}

struct Waiting<E> {
    entry: E,
    bytes: usize,
    reply: oneshot::Sender<Receipt>,
}

impl<S: Service> Batcher<S> {
    pub fn new(service: S, access: AwsAccess, outbound: Arc<Outbound>, subscription: &Subscription) -> Self {
        let delivery = &subscription.document.delivery;
        Self(Arc::new(Shared {
            service,
            outbound,
            caller: (subscription.tenant.clone(), access),
            timeout: delivery.timeout,
            waiting: Mutex::default(),
            requests: Semaphore::new(delivery.max_in_flight.div_ceil(SENDS_PER_REQUEST) as usize),
        }))
    }

    async fn submit(&self, message: Message<'_>) -> SendResult {
        let (entry, bytes) = self.0.service.entry(message);
        let (name, limit) = (S::NAME, S::MAX_BYTES);
        if bytes > limit {
            return SendResult::unfit(format!(
                "it is too large for {name}: {bytes} bytes, of {limit} at most"
            ));
        }
        let (reply, receipt) = oneshot::channel();
        self.0.waiting.lock().push_back(Waiting { entry, bytes, reply });
        // Each send starts one flush, and a flush takes at least one entry, so none is left behind.
        tokio::spawn(self.0.clone().flush());
        match tokio::time::timeout(self.0.timeout.0, receipt).await {
            Ok(Ok(Ok(id))) => {
                SendResult { status_code: Some(200), response: id.into_bytes(), ..SendResult::accepted() }
            }
            Ok(Ok(Err(failure))) => failure.into(),
            Ok(Err(_)) => SendResult::failed(format!("{name} did not answer for this event")),
            Err(_) => {
                SendResult::failed(format!("timed out: no response from {name} within {}", self.0.timeout))
            }
        }
    }
}

impl<S: Service> Sink for Batcher<S> {
    fn send<'a>(&'a self, message: Message<'a>) -> BoxFuture<'a, SendResult> {
        Box::pin(self.submit(message))
    }
}

impl<S: Service> Shared<S> {
    async fn flush(self: Arc<Self>) {
        // Lets the sends that the lane starts together join the queue.
        tokio::task::yield_now().await;
        let _request = self.requests.acquire().await;
        let batch = take(&mut self.waiting.lock(), S::MAX_BYTES);
        if batch.is_empty() {
            return;
        }
        let (entries, mut replies): (Vec<_>, Vec<_>) =
            batch.into_iter().map(|waiting| (waiting.entry, waiting.reply)).unzip();
        let receipts = tokio::select! {
            receipts = Box::pin(self.request(&entries)) => receipts,
            // The request lasts as long as any of its sends still waits.
            _ = join_all(replies.iter_mut().map(oneshot::Sender::closed)) => return,
        };
        for (reply, receipt) in replies.into_iter().zip(receipts) {
            let _ = reply.send(receipt);
        }
    }

    async fn request(&self, entries: &[S::Entry]) -> Vec<Receipt> {
        match self.put(entries).await {
            Ok(receipts) => receipts,
            // One event had the whole request refused. SendResult alone, each gets an answer of its own.
            Err(failure) if failure.blames_event() && entries.len() > 1 => {
                let alone = join_all(entries.chunks(1).map(|entry| self.put(entry))).await;
                let silence = || Err(Failure::other(format!("{} did not answer for this event", S::NAME)));
                alone.into_iter().map(|receipts| receipts?.pop().unwrap_or_else(silence)).collect()
            }
            Err(failure) => vec![Err(failure); entries.len()],
        }
    }

    async fn put(&self, entries: &[S::Entry]) -> Result<Vec<Receipt>, Failure> {
        let session = self.outbound.aws.get(&self.caller).await?;
        let receipts = self.service.put(&session, entries).await;
        if receipts.as_ref().is_err_and(Failure::blames_session) {
            self.outbound.aws.forget(&self.caller).await;
        }
        receipts
    }
}

/// The oldest entries that fit in one request, without those whose send has given up.
fn take<E>(waiting: &mut VecDeque<Waiting<E>>, mut room: usize) -> Vec<Waiting<E>> {
    let mut batch = Vec::new();
    while batch.len() < MAX_ENTRIES
        && let Some(next) = waiting.pop_front_if(|next| next.bytes <= room)
    {
        if !next.reply.is_closed() {
            room -= next.bytes;
            batch.push(next);
        }
    }
    batch
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batches_are_full_keep_both_limits_and_take_each_waiting_entry_once() {
        let mut random = fastrand::Rng::with_seed(7);
        for _ in 0..200 {
            let (mut waiting, mut receivers, mut expected) = (VecDeque::new(), Vec::new(), Vec::new());
            let largest = random.usize(1..=100);
            for entry in 0..random.usize(..40) {
                let (reply, receiver) = oneshot::channel();
                waiting.push_back(Waiting { entry, bytes: random.usize(1..=largest), reply });
                if random.u8(..5) > 0 {
                    receivers.push(receiver);
                    expected.push(entry);
                }
            }
            let mut taken = Vec::new();
            while !waiting.is_empty() {
                let batch = take(&mut waiting, 100);
                let bytes: usize = batch.iter().map(|waiting| waiting.bytes).sum();
                assert!(batch.len() <= MAX_ENTRIES && bytes <= 100);
                assert!(
                    batch.len() == MAX_ENTRIES || waiting.front().is_none_or(|next| bytes + next.bytes > 100)
                );
                taken.extend(batch.iter().map(|waiting| waiting.entry));
            }
            assert_eq!(taken, expected);
        }
    }
}
