//! A Kafka consumer on a thread of its own. An offset is stored only after its record is committed.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;
use rdkafka::{
    ClientContext, Message, Offset, TopicPartitionList,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, CommitMode, Consumer as _, ConsumerContext},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    message::{BorrowedMessage, Headers},
};
use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::CancellationToken;

use super::topics::{Following, Status, Watcher};
use crate::event::kafka::Record;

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

pub struct Context(Arc<Mutex<Status>>);

impl ClientContext for Context {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        tracing::debug!(?level, facility, message, "librdkafka");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown) {
            return;
        }
        // The same fault differs from one report to the next only in how long the attempt took.
        let reason = reason.split(" (after ").next().unwrap_or(reason);
        if self.0.lock().complaint.replace(reason.to_owned()).as_deref() != Some(reason) {
            tracing::warn!(reason, "Kafka");
        }
    }
}

impl ConsumerContext for Context {}

pub struct Consumer {
    stop: CancellationToken,
    stopped: oneshot::Receiver<()>,
    /// Dropping this lets the thread close the client.
    close: oneshot::Sender<()>,
    closed: oneshot::Receiver<()>,
}

impl Consumer {
    /// `store` must return only once the records are committed.
    pub fn start(following: Following, store: impl AsyncFn(&[Record]) + Send + 'static) -> KafkaResult<Self> {
        let settings = &following.config.kafka;
        let (mut config, discovery) = (settings.client(TUNING), settings.discovery);
        config.set("group.id", &following.group).set("auto.offset.reset", "earliest");
        config.set("enable.auto.offset.store", "false").set("auto.commit.interval.ms", "100");
        let status = following.status.clone();
        let create = move || config.create_with_context::<_, BaseConsumer<Context>>(Context(status.clone()));
        let mut client = create()?;

        let ((tell_stopped, stopped), (close, may_close), (tell_closed, closed)) =
            (oneshot::channel(), oneshot::channel::<()>(), oneshot::channel());
        let stop = CancellationToken::new();
        let worker = Worker { following, discovery, stop: stop.clone(), runtime: Handle::current() };
        std::thread::spawn(move || {
            while let Err(reason) = worker.consume(&client, &store) {
                tracing::error!(reason, "the Kafka consumer failed, and will start again");
                let mut status = worker.following.status.lock();
                (status.contact, status.error) = (None, Some(reason));
                drop(status);
                worker.pause(&worker.stop, RESTART_AFTER);
                if let Ok(fresh) = create() {
                    client = fresh;
                }
            }
            leave_group(&client);
            let _ = tell_stopped.send(());
            let _ = may_close.blocking_recv();
            drop(client);
            let _ = tell_closed.send(());
        });
        Ok(Self { stop, stopped, close, closed })
    }

    /// Finishes the batch in hand, commits and leaves the group.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        let _ = (&mut self.stopped).await;
    }

    pub async fn close(self) {
        drop(self.close);
        let _ = self.closed.await;
    }
}

struct Worker {
    following: Following,
    discovery: Duration,
    stop: CancellationToken,
    runtime: Handle,
}

impl Worker {
    fn pause(&self, until: &CancellationToken, at_most: Duration) {
        self.runtime.block_on(async { _ = tokio::time::timeout(at_most, until.cancelled()).await });
    }

    /// Runs until the stop, or until this client is of no more use.
    fn consume(&self, client: &BaseConsumer<Context>, store: &impl AsyncFn(&[Record])) -> Result<(), String> {
        let ended = self.stop.child_token();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                let mut watcher = Watcher::new(client, &self.following);
                while !ended.is_cancelled() {
                    watcher.look();
                    self.pause(&ended, self.discovery);
                }
            });
            let _end_watching = ended.clone().drop_guard();
            let batches = AssertUnwindSafe(|| {
                while !self.stop.is_cancelled() {
                    let records = self.poll(client)?;
                    if !records.is_empty() {
                        self.runtime.block_on(store(&records));
                        store_offsets(client, &records);
                    }
                }
                Ok(())
            });
            catch_unwind(batches).unwrap_or_else(|_| Err("it panicked".into()))
        })
    }

    /// Waits briefly for one record, and takes those that are already there with it.
    fn poll(&self, client: &BaseConsumer<Context>) -> Result<Vec<Record>, String> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while records.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
            match client.poll(if records.is_empty() { POLL } else { Duration::ZERO }) {
                None => break,
                Some(Ok(message)) => {
                    let record = detach(&message);
                    bytes += record.size();
                    records.push(record);
                }
                Some(Err(error)) => {
                    if let Some((_, reason)) = client.client().fatal_error() {
                        return Err(reason);
                    }
                    use RDKafkaErrorCode::{GroupAuthorizationFailed, TopicAuthorizationFailed};
                    if let Some(code @ (GroupAuthorizationFailed | TopicAuthorizationFailed)) =
                        error.rdkafka_error_code()
                    {
                        self.following.status.lock().denied = Some((Instant::now(), code.to_string()));
                    }
                    break;
                }
            }
        }
        Ok(records)
    }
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

fn store_offsets(client: &BaseConsumer<Context>, committed: &[Record]) {
    let last: HashMap<_, _> =
        committed.iter().map(|record| ((&record.topic, record.partition), record.offset)).collect();
    let mut next = TopicPartitionList::new();
    for ((topic, partition), offset) in last {
        let _ = next.add_partition_offset(topic, partition, Offset::Offset(offset + 1));
    }
    // This fails for a partition that has moved. Its new owner reads the records again, as duplicates.
    let _ = client.store_offsets(&next);
}

/// Lets the other replicas take the partitions now, and not only when this one has finished draining.
fn leave_group(client: &BaseConsumer<Context>) {
    let _ = client.commit_consumer_state(CommitMode::Async);
    client.unsubscribe();
    let deadline = Instant::now() + Duration::from_secs(2);
    while Instant::now() < deadline && client.assignment().is_ok_and(|assigned| assigned.count() > 0) {
        let _ = client.poll(Duration::from_millis(10));
    }
}
