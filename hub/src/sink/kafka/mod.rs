//! A record in the CloudEvents binary mode, which counts once all in-sync replicas have it.

mod clients;

use std::{sync::Arc, time::Duration};

pub use clients::Clients;
use futures_util::future::BoxFuture;
use rdkafka::{
    error::KafkaError,
    message::{Header, OwnedHeaders},
    producer::FutureRecord,
    types::RDKafkaErrorCode as Code,
};
use tokio::time::{Instant, timeout_at};

use super::{Guard, Message, SendResult, Sink, Slice, message::hash_body};
use crate::{
    config::Config,
    subscription::{InputError, Kafka, Subscription},
    tenant::TenantId,
    time::duration::Span,
};

/// The client looks once a second for records that have timed out. The attempt waits for that, so that none of
/// its records can still be sent after the job's successor.
const TIMEOUT_LAG: Duration = Duration::from_secs(2);

/// The longest wait for a client and for room in its queue, before the sink's timeout begins.
const LONGEST_WAIT: Duration = Duration::from_secs(15);

pub struct Topic {
    clients: Arc<Clients>,
    tenant: TenantId,
    sink: Kafka,
    timeout: Span,
    /// The settings may have changed since the sink was saved.
    refusal: Option<String>,
}

/// Refuses a broker that the operator has not listed, and a topic from which the hub would take the event again.
pub fn check(config: &Config, guard: &Guard, sink: &Kafka) -> Result<(), InputError> {
    if let Some(broker) = sink.brokers.iter().find(|broker| !config.sinks.kafka_brokers.contains(broker)) {
        let problem = format!("the operator has not allowed {broker} (STREAMING_HUB_SINK_KAFKA_BROKERS)");
        return Err(InputError::invalid("sink.brokers", problem));
    }
    let topic = &sink.topic;
    if config.is_events_topic(topic) || config.is_dead_letters_topic(topic) || topic.starts_with("__") {
        return Err(InputError::invalid("sink.topic", "is one that the hub follows, or one of Kafka's own"));
    }
    let may_be_plain = |host: &str| {
        host.trim_matches(['[', ']']).parse().is_ok_and(|address| guard.check(address, false).is_ok())
    };
    if guard.require_tls
        && sink.tls.is_none()
        && !sink.brokers.iter().all(|broker| may_be_plain(&broker.host))
    {
        let problem = r#"is required, except for addresses in STREAMING_HUB_SINK_ALLOW_CIDRS: add "tls": {}"#;
        return Err(InputError::invalid("sink.tls", problem));
    }
    Ok(())
}

impl Sink for Topic {
    fn send<'a>(&'a self, messages: &'a [Message]) -> BoxFuture<'a, Slice<SendResult>> {
        Box::pin(async { Slice::from([self.produce(&messages[0]).await.unwrap_or_else(SendResult::failed)]) })
    }
}

impl Topic {
    pub fn new(clients: Arc<Clients>, guard: &Guard, sink: &Kafka, subscription: &Subscription) -> Self {
        let lacks_password = sink.sasl.as_ref().is_some_and(|sasl| sasl.password.is_none());
        let refusal = check(&clients.config, guard, sink).err().map(|why| why.to_string());
        Self {
            refusal: refusal.or(lacks_password.then(|| "`sasl` has no `password`: send it again".into())),
            clients,
            tenant: subscription.tenant.clone(),
            sink: sink.clone(),
            timeout: subscription.document.delivery.timeout,
        }
    }

    async fn produce(&self, Message { event, trace, .. }: &Message) -> Result<SendResult, String> {
        self.refusal.clone().map_or(Ok(()), Err)?;
        let wait = Span(self.timeout.0.min(LONGEST_WAIT));
        let (queued_by, busy) =
            (Instant::now() + wait.0, || format!("timed out: no Kafka client was free within {wait}"));
        let client = self.clients.get(&self.tenant, &self.sink, self.timeout);
        let client = timeout_at(queued_by, client).await.map_err(|_| busy())??;

        let (headers, value) = event.to_record();
        let trace = super::headers::trace(trace).map(|(name, value)| (name.to_owned(), value));
        let add = |all: OwnedHeaders, (key, value): (String, String)| {
            all.insert(Header { key: &key, value: Some(&value) })
        };
        let mut record = FutureRecord::to(&self.sink.topic)
            .headers(headers.into_iter().chain(trace).fold(OwnedHeaders::new(), add));
        (record.key, record.payload) = (event.get("partitionkey").or(event.get("subject")), value.as_deref());

        let sent = client.producer.send(record, queued_by.duration_since(Instant::now()));
        let body_sha256 = Some(hash_body(value.as_deref().unwrap_or_default()));
        let code = match timeout_at(queued_by + self.timeout.0 + TIMEOUT_LAG, sent).await {
            Ok(Ok(_)) => return Ok(SendResult { body_sha256, ..SendResult::accepted() }),
            Ok(Err((KafkaError::MessageProduction(code), _))) => code,
            Ok(Err(_)) | Err(_) => Code::MessageTimedOut,
        };
        let refused = match code {
            Code::MessageSizeTooLarge | Code::MessageBatchTooLarge => {
                Ok(SendResult::unfit("it is too large for the topic"))
            }
            Code::UnknownTopicOrPartition | Code::UnknownTopic => {
                Err(format!("there is no topic `{}`", self.sink.topic))
            }
            Code::QueueFull => return Err(busy()),
            Code::MessageTimedOut => {
                let cause = client.last_error().map(|error| format!(": {error}")).unwrap_or_default();
                Err(format!("timed out: the broker did not confirm within {}{cause}", self.timeout))
            }
            code => Err(format!("the broker refused the record: {code}")),
        };
        Ok(SendResult { body_sha256, ..refused.unwrap_or_else(SendResult::failed) })
    }
}
