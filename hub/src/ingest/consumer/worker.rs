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
use uuid::Uuid;

use super::{
    assignment::Assignment,
    committer::Committer,
    context::{self, Client, Context, Rebalance},
    shared::{ConsumerKind, ConsumerShared},
    watcher::Watcher,
};
use crate::{
    event::kafka::Record,
    ingest::{
        IfCostly, dead_letters,
        records::{self, Stop},
    },
};

const BATCH_RECORDS: usize = 1000;
const BATCH_BYTES: usize = 4 << 20;
const POLL: Duration = Duration::from_millis(100);
/// A shorter wait, so that a paused partition goes on soon after its task has ended.
const POLL_WHILE_DEFERRED: Duration = Duration::from_millis(10);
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

/// Why a client is of no more use.
enum Failure {
    Died(String),
    /// The broker did not answer a call that a rebalance needs, or refused it.
    Unanswered(String),
}

pub fn connect(shared: &Arc<ConsumerShared>) -> KafkaResult<Client> {
    let mut config = shared.parts.config.kafka_client(TUNING);
    config.set("group.id", &shared.group).set("auto.offset.reset", "earliest");
    config.set("enable.auto.commit", "false").set("enable.auto.offset.store", "false");
    // The context needs librdkafka's warnings, whatever the hub's own level is.
    config.set_log_level(RDKafkaLogLevel::Debug);
    config.create_with_context(Context::new(shared.clone()))
}

/// Consumes until the stop, with a new client after each failure. Returns the client to close.
pub fn run(shared: &Arc<ConsumerShared>, first: Client) -> Option<Client> {
    let mut connected = Ok(first);
    loop {
        let failure = match connected {
            Ok(client) => match consume(shared, &client) {
                Ok(()) => return Some(client),
                Err(failure) => failure,
            },
            Err(error) => Failure::Died(KafkaError::to_string(&error)),
        };
        let (Failure::Died(reason) | Failure::Unanswered(reason)) = &failure;
        tracing::error!(reason, "the Kafka consumer failed, and will start again");
        let mut status = shared.status.lock();
        status.has_connected &= matches!(failure, Failure::Unanswered(_));
        status.error = Some(reason.clone());
        drop(status);
        shared.sleep(&shared.stop, RESTART_AFTER);
        if shared.stop.is_cancelled() {
            return None;
        }
        connected = connect(shared);
    }
}

/// Reads on this thread and watches the topics on another, until the stop or a failure. Then leaves the group.
fn consume(shared: &ConsumerShared, client: &Client) -> Result<(), Failure> {
    let Some(database) = shared.retry(|| shared.parts.store.database_id()) else { return Ok(()) };
    let ended = shared.stop.child_token();
    let outcome = std::thread::scope(|threads| {
        threads.spawn(|| Watcher::new(shared, client, database).run(&ended));
        let _end_watching = ended.clone().drop_guard();
        catch_unwind(AssertUnwindSafe(|| read(shared, client, database)))
    });
    leave_group(client);
    outcome.unwrap_or_else(|_| Err(Failure::Died("it panicked".into())))
}

/// A position moves only after its records are stored, so the committer never commits an unstored one.
fn read(shared: &ConsumerShared, client: &Client, database: Uuid) -> Result<(), Failure> {
    let (mut assignment, mut committer) = (Assignment::new(client, database), Committer::new(shared, client));
    while !shared.stop.is_cancelled() {
        assignment.resume_due();
        let (records, error) = poll(client, &assignment);
        if !records.is_empty() {
            let Some(stops) = shared.wait_for(store(shared, &records)) else { return Ok(()) };
            assignment.advance(&records, &stops);
        }
        if let Some(error) = error {
            handle_error(client, &mut assignment, &mut committer, &error).map_err(Failure::Died)?;
        }
        let rebalanced = rebalance(client, &mut assignment, &mut committer);
        rebalanced
            .inspect_err(|error| shared.note_denial(error))
            .map_err(|error| Failure::Unanswered(error.to_string()))?;
        committer.commit_if_due(&mut assignment);
    }
    if !shared.parts.store.replaced().is_cancelled() {
        committer.commit(&mut assignment);
    }
    Ok(())
}

/// Returns once Postgres has committed the records, except those of a partition from where it stopped.
async fn store(shared: &ConsumerShared, batch: &[Record]) -> Vec<Stop> {
    match shared.kind {
        ConsumerKind::Events => records::store(&shared.parts, &shared.ingest, batch, IfCostly::Refuse).await,
        ConsumerKind::DeadLetters => {
            dead_letters::store(&shared.parts, &shared.ingest, batch).await;
            Vec::new()
        }
    }
}

/// Returns an error if the client is of no more use.
fn handle_error(
    client: &Client,
    assignment: &mut Assignment,
    committer: &mut Committer,
    error: &KafkaError,
) -> Result<(), String> {
    use RDKafkaErrorCode::{BadCompression, BadMessage, NotImplemented, TopicAuthorizationFailed};
    let shared = &client.context().shared;
    if let Some((code, reason)) = client.client().fatal_error() {
        shared.note_denial(&KafkaError::Global(code));
        return Err(reason);
    }
    match error.rdkafka_error_code() {
        Some(TopicAuthorizationFailed) => committer.suspects_topics = true,
        Some(BadMessage | BadCompression | NotImplemented) => {
            let offset = shared.status.lock().client_error.as_deref().and_then(context::offset_in);
            assignment.refetch_after_damage(offset);
        }
        _ => shared.note_denial(error),
    }
    Ok(())
}

fn rebalance(client: &Client, assignment: &mut Assignment, committer: &mut Committer) -> KafkaResult<()> {
    let shared = &client.context().shared;
    match client.context().pending_rebalance() {
        Some(Rebalance::Assign(list)) => {
            shared.status.lock().denied.group = false;
            if let Some(rows) = shared.retry(|| shared.parts.store.offsets(&shared.group)) {
                assignment.assign(list, &rows)?;
                committer.commit(assignment);
            }
        }
        Some(Rebalance::Revoke(list)) => {
            if !client.assignment_lost() {
                committer.commit(assignment);
            }
            assignment.revoke(list)?;
        }
        None => {}
    }
    Ok(())
}

/// Waits briefly for one record, and takes those that are already there with it. An error ends the batch.
fn poll(client: &Client, assignment: &Assignment<'_>) -> (Vec<Record>, Option<KafkaError>) {
    let (mut records, mut bytes) = (Vec::<Record>::new(), 0);
    let wait = if assignment.deferred.is_empty() { POLL } else { POLL_WHILE_DEFERRED };
    while records.len() < BATCH_RECORDS && bytes < BATCH_BYTES {
        let record = match client.poll(if records.is_empty() { wait } else { Duration::ZERO }) {
            None => break,
            Some(Ok(message)) => to_record(&message),
            Some(Err(error)) => return (records, Some(error)),
        };
        // A record of a paused partition is dropped. It is fetched again when the partition resumes.
        if !records.last().is_some_and(|last| last.shares_partition(&record))
            && !assignment.is_reading(&record.topic_partition())
        {
            break;
        }
        bytes += record.size();
        records.push(record);
    }
    (records, None)
}

fn to_record(message: &BorrowedMessage<'_>) -> Record {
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
