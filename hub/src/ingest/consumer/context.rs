//! What librdkafka tells a consumer through callbacks. They run inside `poll`, and only record what happened.

use std::{
    error::Error,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use rdkafka::{
    ClientContext, TopicPartitionList,
    client::OAuthToken,
    config::RDKafkaLogLevel,
    consumer::{BaseConsumer, Consumer, ConsumerContext, RebalanceProtocol},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
    types::RDKafkaRespErr,
};

use super::shared::ConsumerShared;
use crate::{event::kafka::Partition, kafka::oauth};

/// For one request to the broker.
pub const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub type Client = BaseConsumer<Context>;

/// A change of this consumer's partitions. The whole group waits until it has been applied.
#[derive(Clone)]
pub enum Rebalance {
    Assign(TopicPartitionList),
    Revoke(TopicPartitionList),
}

impl Rebalance {
    pub fn apply(&self, client: &Client) -> KafkaResult<()> {
        *client.context().rebalance.lock() = None;
        match (self, client.rebalance_protocol()) {
            (Self::Assign(list), RebalanceProtocol::Cooperative) => client.incremental_assign(list),
            (Self::Revoke(list), RebalanceProtocol::Cooperative) => client.incremental_unassign(list),
            (Self::Assign(list), _) => client.assign(list),
            (Self::Revoke(_), _) => client.unassign(),
        }
    }
}

pub struct Context {
    pub shared: Arc<ConsumerShared>,
    rebalance: Mutex<Option<Rebalance>>,
    is_leaving: AtomicBool,
    out_of_range: Mutex<Vec<(Partition, i64)>>,
}

impl Context {
    pub fn new(shared: Arc<ConsumerShared>) -> Self {
        Self { shared, rebalance: None.into(), is_leaving: false.into(), out_of_range: Mutex::default() }
    }

    pub fn pending_rebalance(&self) -> Option<Rebalance> {
        self.rebalance.lock().clone()
    }

    /// The offsets that the broker did not have when they were fetched, since the last call.
    pub fn take_out_of_range(&self) -> Vec<(Partition, i64)> {
        std::mem::take(&mut self.out_of_range.lock())
    }

    /// From now on each rebalance is applied at once. Otherwise closing the client would wait for ever.
    pub fn leave(&self, client: &Client) {
        self.is_leaving.store(true, Relaxed);
        if let Some(rebalance) = self.pending_rebalance() {
            let _ = rebalance.apply(client);
        }
    }
}

impl ClientContext for Context {
    const ENABLE_REFRESH_OAUTH_TOKEN: bool = true;

    fn generate_oauth_token(&self, _: Option<&str>) -> Result<OAuthToken, Box<dyn Error>> {
        Ok(self.shared.runtime.block_on(oauth::token(&self.shared.parts.config.kafka_login))?)
    }

    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        if matches!(level, RDKafkaLogLevel::Warning) && facility == "OFFSET" {
            self.out_of_range.lock().extend(offset_reset(message));
        }
        tracing::debug!(severity = ?level, facility, text = message, "librdkafka");
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if error.rdkafka_error_code() == Some(RDKafkaErrorCode::AllBrokersDown) {
            return;
        }
        // The same fault differs from one report to the next only in how long the attempt took.
        let reason = reason.split(" (after ").next().unwrap_or(reason);
        if self.shared.status.lock().client_error.replace(reason.to_owned()).as_deref() != Some(reason) {
            tracing::warn!(group = self.shared.group, reason, "Kafka");
        }
    }
}

impl ConsumerContext for Context {
    /// Leaves the rebalance to the consumer's loop, which first stores the current batch.
    fn rebalance(&self, client: &Client, kind: RDKafkaRespErr, list: &mut TopicPartitionList) {
        *self.rebalance.lock() = Some(match kind {
            RDKafkaRespErr::RD_KAFKA_RESP_ERR__ASSIGN_PARTITIONS => Rebalance::Assign(list.clone()),
            _ => Rebalance::Revoke(list.clone()),
        });
        if self.is_leaving.load(Relaxed) {
            self.leave(client);
        }
    }
}

/// librdkafka names the partition whose offset was out of range only in a warning. A gap between two
/// records proves nothing, since transactions and compaction leave gaps too.
fn offset_reset(warning: &str) -> Option<(Partition, i64)> {
    let (topic, number) = warning.split_once("]: offset reset")?.0.rsplit_once(" [")?;
    let partition = Partition { topic: topic.rsplit(' ').next()?.to_owned(), number: number.parse().ok()? };
    Some((partition, offset_in(warning)?))
}

/// The offset that a message of librdkafka's is about.
pub fn offset_in(message: &str) -> Option<i64> {
    let (_, rest) = message.split_once("at offset ").or_else(|| message.split_once(" at "))?;
    rest.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn librdkafkas_messages_give_the_partition_and_the_offset() {
        let reset = "[thrd:main]: a.b [12]: offset reset (at offset 345 (leader epoch 0), broker 1) to cached \
                     BEGINNING offset offset 400 (leader epoch -1): fetch failed";
        assert_eq!(offset_reset(reset), Some((Partition { topic: "a.b".into(), number: 12 }, 345)));
        assert_eq!(offset_reset(&reset.replace("345", "INVALID")), None);
        assert_eq!(offset_in("MessageSet at offset 7 (90 bytes) failed CRC32C check"), Some(7));
        assert_eq!(offset_in("Decompression (codec 0x3) of message at 8 of 90 bytes failed"), Some(8));
    }
}
