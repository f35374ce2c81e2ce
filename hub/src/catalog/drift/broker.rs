//! Asks the broker about the topics that the hub follows. It joins no group and writes nothing.

use std::{collections::HashMap, ffi::CString, time::Duration};

use rdkafka::{
    ClientContext, Offset, TopicPartitionList,
    admin::{AdminClient, AdminOptions, ConfigResource, OwnedResourceSpecifier, ResourceSpecifier},
    bindings::rd_kafka_oauthbearer_set_token,
    client::{Client, OAuthToken},
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, KafkaResult},
};
use tokio::runtime::Handle;

use super::retention::{NEAR, Offsets, Retention, Topic, UnknownRetention};
use crate::{
    config::Config,
    event::kafka::Partition,
    kafka::{oauth, offsets},
};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Silences librdkafka's log, since a failure is reported once, in the findings.
struct Quiet;

impl ClientContext for Quiet {
    fn log(&self, _: RDKafkaLogLevel, _: &str, _: &str) {}

    fn error(&self, _: KafkaError, _: &str) {}
}

impl ConsumerContext for Quiet {}

/// Blocks. It makes Kafka clients of its own, so that it cannot disturb the consumers.
pub fn describe_topics(config: &Config, runtime: &Handle) -> anyhow::Result<Vec<Topic>> {
    let mut settings = config.kafka_client(&[("client.id", "streaming-hub-reconciler")]);
    let admin: AdminClient<Quiet> = settings.create_with_context(Quiet)?;
    settings.set("group.id", config.events_group()).set("enable.auto.commit", "false");
    let reader: BaseConsumer<Quiet> = settings.create_with_context(Quiet)?;
    if config.kafka_login.token_url.is_some() {
        let token = runtime.block_on(oauth::token(&config.kafka_login)).map_err(anyhow::Error::msg)?;
        set_token(admin.inner(), &token)?;
        set_token(reader.client(), &token)?;
    }

    let metadata = reader.fetch_metadata(None, CALL_TIMEOUT)?;
    let followed = metadata.topics().iter().filter(|topic| config.is_events_topic(topic.name()));
    let followed = Vec::from_iter(followed.filter(|topic| !topic.partitions().is_empty()));
    if followed.is_empty() {
        return Ok(Vec::new());
    }
    let names = Vec::from_iter(followed.iter().map(|topic| ResourceSpecifier::Topic(topic.name())));
    // Any broker can answer this. By default the client would wait for the controller.
    let broker = metadata.brokers().first().map(|broker| broker.id());
    let options = AdminOptions::new().request_timeout(Some(CALL_TIMEOUT)).broker_id(broker);
    let described = runtime.block_on(admin.describe_configs(&names, &options));
    let retentions: KafkaResult<HashMap<_, _>> =
        described.map(|all| all.iter().flatten().filter_map(retention).collect());
    let retention = |topic: &str| match &retentions {
        Ok(found) => found.get(topic).copied().ok_or(UnknownRetention::Refused),
        Err(error) => Err(UnknownRetention::Failed(error.to_string())),
    };

    // `by_age` asks for each partition's first record that has not yet used `NEAR` of its retention.
    let (mut all, mut by_age) = (TopicPartitionList::new(), TopicPartitionList::new());
    let now = chrono::Utc::now().timestamp_millis();
    let max_age = |topic: &str| Some((retention(topic).ok()?.ms? as f64 * NEAR) as i64);
    for topic in &followed {
        for part in topic.partitions() {
            all.add_partition(topic.name(), part.id());
            if let Some(age) = max_age(topic.name()) {
                by_age.add_partition_offset(topic.name(), part.id(), Offset::Offset((now - age).max(0)))?;
            }
        }
    }
    let logs = offsets::logs(&reader, &all, CALL_TIMEOUT)?;
    let young = if by_age.count() > 0 { reader.offsets_for_times(by_age, CALL_TIMEOUT)? } else { by_age };
    let young = offsets::numbers(&young);
    // The group's offsets come last: they only grow, so a record read meanwhile is not taken for lost.
    let committed = offsets::numbers(&reader.committed_offsets(all, CALL_TIMEOUT)?);

    let partition = |topic: &str, number| {
        let key = Partition { topic: topic.to_owned(), number };
        let log = logs.get(&key)?;
        // With no record that young, the broker gives no number, and all the records are old.
        let old_before = max_age(topic).map(|_| young.get(&key).copied().unwrap_or(log.end));
        Some(Offsets { first: log.start, end: log.end, committed: committed.get(&key).copied(), old_before })
    };
    let topics = followed.iter().map(|topic| Topic {
        name: topic.name().to_owned(),
        partitions: topic.partitions().iter().filter_map(|part| partition(topic.name(), part.id())).collect(),
        retention: retention(topic.name()),
    });
    Ok(topics.collect())
}

/// rdkafka asks a context for a token only while its client is polled, and an admin client cannot be.
fn set_token(client: &Client<Quiet>, token: &OAuthToken) -> anyhow::Result<()> {
    let (value, principal) = (CString::new(&*token.token)?, CString::new(&*token.principal_name)?);
    let mut reason = [0; 256];
    // SAFETY: the client, the two strings and the buffer outlive the call, which copies what it keeps.
    #[allow(unsafe_code)]
    let code = unsafe {
        rd_kafka_oauthbearer_set_token(
            client.native_ptr(),
            value.as_ptr(),
            token.lifetime_ms,
            principal.as_ptr(),
            std::ptr::null_mut(),
            0,
            reason.as_mut_ptr(),
            reason.len(),
        )
    };
    anyhow::ensure!(code as i32 == 0, "the OAuth token is malformed or has expired");
    Ok(())
}

/// A topic that the broker refuses to describe comes back with no settings.
fn retention(resource: &ConfigResource) -> Option<(String, Retention)> {
    let OwnedResourceSpecifier::Topic(topic) = &resource.specifier else { return None };
    let text = |name| resource.get(name)?.value.as_deref();
    let number = |name| text(name)?.parse::<i64>().ok();
    let deletes = text("cleanup.policy").is_none_or(|policy| policy.contains("delete"));
    let limit = |number: Option<i64>| number.filter(|number| deletes && *number >= 0);
    let (ms, bytes) = (limit(Some(number("retention.ms")?)), limit(number("retention.bytes")));
    Some((topic.clone(), Retention { ms, bytes }))
}
