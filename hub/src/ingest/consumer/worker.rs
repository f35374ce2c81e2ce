//! The consumer's loop: poll a batch, store it, follow the group's rebalances, and commit.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rdkafka::{
    Message,
    config::RDKafkaLogLevel,
    consumer::Consumer,
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    Following,
    assignment::Assignment,
    committer::Committer,
    context::{self, Client, Context, Rebalance},
    watcher::Watcher,
};
use crate::{event::kafka::Record, ingest::Parts, store, time::Backoff};

const BATCH_RECORDS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
const POLL: Duration = Duration::from_millis(100);
const RESTART_AFTER: Duration = Duration::from_secs(5);

/// Defaults that `KAFKA_OPTIONS` may change. They bound what librdkafka fetches ahead.
const TUNING: &[(&str, &str)] = &[
    ("queued.max.messages.kbytes", "8192"),
    ("fetch.max.bytes", "8388608"),
    ("fetch.queue.backoff.ms", "5"),
    ("fetch.wait.max.ms", "200"),
    ("socket.keepalive.enable", "true"),
    ("check.crcs", "true"),
];

pub struct Worker {
    pub parts: Parts,
    pub following: Arc<Following>,
    /// Also fires when the store is replaced.
    pub stop: CancellationToken,
    pub runtime: Handle,
}

impl Worker {
    pub fn connect(&self) -> KafkaResult<Client> {
        let mut config = self.parts.config.kafka_client(TUNING);
        config.set("group.id", &self.following.group).set("auto.offset.reset", "earliest");
        config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
        // The context needs librdkafka's warnings, whatever the hub's own level is.
        config.set_log_level(RDKafkaLogLevel::Debug);
        config.create_with_context(Context::new(self.following.clone(), self.runtime.clone()))
    }

    /// Consumes until the stop, with a new client after each failure. Returns the client to close.
    pub fn run(&self, first: Client, store: &impl AsyncFn(&[Record]) -> Vec<&Record>) -> Option<Client> {
        let mut connected = Ok(first);
        loop {
            let reason = match connected {
                Ok(client) => match self.consume(&client, store) {
                    Ok(()) => return Some(client),
                    Err(reason) => reason,
                },
                Err(error) => KafkaError::to_string(&error),
            };
            tracing::error!(reason, "the Kafka consumer failed, and will start again");
            let mut status = self.following.status.lock();
            (status.contact, status.error) = (None, Some(reason));
            drop(status);
            self.sleep(&self.stop, RESTART_AFTER);
            if self.stop.is_cancelled() {
                return None;
            }
            connected = self.connect();
        }
    }

    /// Runs until the stop, or until this client is of no more use. Then it leaves the group.
    fn consume(
        &self,
        client: &Client,
        store: &impl AsyncFn(&[Record]) -> Vec<&Record>,
    ) -> Result<(), String> {
        let ended = self.stop.child_token();
        let outcome = std::thread::scope(|threads| {
            threads.spawn(|| {
                let mut watcher = Watcher::new(self, client);
                while !ended.is_cancelled() {
                    watcher.look();
                    self.sleep(&ended, self.parts.config.kafka.discovery);
                }
            });
            let _end_watching = ended.clone().drop_guard();
            catch_unwind(AssertUnwindSafe(|| self.read(client, store)))
        });
        leave_group(client);
        outcome.unwrap_or_else(|_| Err("it panicked".into()))
    }

    fn read(&self, client: &Client, store: &impl AsyncFn(&[Record]) -> Vec<&Record>) -> Result<(), String> {
        let Some(database) = self.retry(|| self.parts.store.database_id()) else { return Ok(()) };
        let (mut assignment, mut committer) =
            (Assignment::new(client, database), Committer::new(self, client));
        while !self.stop.is_cancelled() {
            assignment.resume_due();
            let (records, error) = poll(client, &assignment);
            if !records.is_empty() {
                let Some(waiting) = self.wait_for(store(&records)) else { return Ok(()) };
                assignment.advance(&records, &waiting);
            }
            if let Some(error) = error {
                self.handle(&error, client, &mut assignment, &mut committer)?;
            }
            self.rebalance(client, &mut assignment, &mut committer).map_err(|error| {
                self.note_denial(&error);
                error.to_string()
            })?;
            committer.commit_if_due(&mut assignment);
        }
        if !self.parts.store.replaced().is_cancelled() {
            committer.commit(&mut assignment);
        }
        Ok(())
    }

    fn handle(
        &self,
        error: &KafkaError,
        client: &Client,
        assignment: &mut Assignment<'_>,
        committer: &mut Committer<'_>,
    ) -> Result<(), String> {
        use RDKafkaErrorCode::{BadCompression, BadMessage, NotImplemented, TopicAuthorizationFailed};
        if let Some((code, reason)) = client.client().fatal_error() {
            self.note_denial(&KafkaError::Global(code));
            return Err(reason);
        }
        match error.rdkafka_error_code() {
            Some(TopicAuthorizationFailed) => committer.suspect_topics(),
            Some(BadMessage | BadCompression | NotImplemented) => {
                let offset = self.following.status.lock().complaint.as_deref().and_then(context::offset_in);
                assignment.refetch_after_damage(offset);
            }
            _ => self.note_denial(error),
        }
        Ok(())
    }

    fn rebalance(
        &self,
        client: &Client,
        assignment: &mut Assignment<'_>,
        committer: &mut Committer<'_>,
    ) -> KafkaResult<()> {
        match client.context().pending_rebalance() {
            Some(Rebalance::Assign(list)) => {
                self.following.status.lock().denied.group = false;
                if let Some(rows) = self.retry(|| self.parts.store.offsets(&self.following.group)) {
                    assignment.take(list, &rows)?;
                    committer.commit(assignment);
                }
            }
            Some(Rebalance::Revoke(list)) => {
                if !client.assignment_lost() {
                    committer.commit(assignment);
                }
                assignment.give_up(list)?;
            }
            None => {}
        }
        Ok(())
    }

    pub fn note_denial(&self, error: &KafkaError) {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::GroupAuthorizationFailed) {
            self.following.status.lock().denied.group = true;
        }
    }

    /// `None` if the store has been replaced. The work is then dropped, and must not be committed.
    pub fn wait_for<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.runtime.block_on(self.parts.store.replaced().run_until_cancelled(work))
    }

    /// Calls the store until it answers. `None` at the stop.
    fn retry<T, F: Future<Output = store::Result<T>>>(&self, call: impl Fn() -> F) -> Option<T> {
        self.runtime.block_on(self.stop.run_until_cancelled(async {
            let mut backoff = Backoff::default();
            loop {
                match store::bounded(call()).await {
                    Ok(answer) => return answer,
                    Err(error) if backoff.is_worth_logging() => {
                        tracing::warn!(%error, "could not read Kafka's offsets; trying again");
                    }
                    Err(_) => {}
                }
                backoff.pause().await;
            }
        }))
    }

    fn sleep(&self, until: &CancellationToken, at_most: Duration) {
        self.runtime.block_on(async { _ = tokio::time::timeout(at_most, until.cancelled()).await });
    }
}

/// Waits briefly for one record, and takes those that are already there with it. An error ends the batch.
fn poll(client: &Client, assignment: &Assignment<'_>) -> (Vec<Record>, Option<KafkaError>) {
    let (mut records, mut bytes) = (Vec::<Record>::new(), 0);
    while records.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
        let record = match client.poll(if records.is_empty() { POLL } else { Duration::ZERO }) {
            None => break,
            Some(Ok(message)) => detach(&message),
            Some(Err(error)) => return (records, Some(error)),
        };
        if !records.last().is_some_and(|last| last.shares_partition(&record))
            && !assignment.is_reading(&record.source())
        {
            break;
        }
        bytes += record.size();
        records.push(record);
    }
    (records, None)
}

fn detach(message: &BorrowedMessage<'_>) -> Record {
    // The library panics on a header whose name is not UTF-8. No such header can be an attribute.
    let headers = message.headers().into_iter().flat_map(|headers| {
        let get =
            |index| headers.try_get(index).map(|header| (header.key.into(), header.value.map(Vec::from)));
        (0..headers.count())
            .filter_map(move |index| catch_unwind(AssertUnwindSafe(|| get(index))).ok().flatten())
    });
    Record {
        topic: message.topic().to_owned(),
        partition: message.partition(),
        offset: message.offset(),
        key: message.key().map(Bytes::copy_from_slice),
        headers: headers.collect(),
        value: message.payload().map(Bytes::copy_from_slice),
    }
}

/// Lets the other replicas take the partitions now, and not only when this one has finished draining.
fn leave_group(client: &Client) {
    client.context().leave(client);
    client.unsubscribe();
    let deadline = Instant::now() + Duration::from_secs(2);
    while Instant::now() < deadline && client.assignment().is_ok_and(|assigned| assigned.count() > 0) {
        let _ = client.poll(Duration::from_millis(10));
    }
}
