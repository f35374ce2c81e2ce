//! Asks a Kafka broker for topics' ids. A topic that is deleted and made again under its name gets another.

use std::{
    collections::HashMap,
    ffi::{CStr, CString, c_int},
    time::Duration,
};

use rdkafka::{
    bindings as sys,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};
use uuid::Uuid;

/// Leaves out a topic that does not exist. A broker before Kafka 2.8 gives no ids at all.
pub fn topic_ids<'a>(
    client: &BaseConsumer<impl ConsumerContext>,
    topics: impl IntoIterator<Item = &'a str>,
    timeout: Duration,
) -> KafkaResult<HashMap<String, Uuid>> {
    let topics = Vec::from_iter(topics);
    let Some(first) = topics.first() else { return Ok(HashMap::new()) };
    // By default the client would wait for the controller, though any broker can answer.
    let broker = client.fetch_metadata(Some(first), timeout)?.orig_broker_id();
    let names = Result::<Vec<_>, _>::from_iter(topics.into_iter().map(CString::new))?;
    describe(client.client().native_ptr(), broker, &names, timeout.as_millis() as c_int)
}

/// rdkafka does not wrap this request of librdkafka's.
#[allow(unsafe_code)]
fn describe(
    client: *mut sys::rd_kafka_t,
    broker: i32,
    names: &[CString],
    timeout_ms: c_int,
) -> KafkaResult<HashMap<String, Uuid>> {
    let mut names = Vec::from_iter(names.iter().map(|name| name.as_ptr()));
    let mut refusal = [0; 256];
    // SAFETY: the caller's client outlives this call, and librdkafka copies the names, the collection and the
    // options. Each object that is made here is destroyed once. The descriptions belong to the event, and are
    // read before it is destroyed.
    unsafe {
        let topics = sys::rd_kafka_TopicCollection_of_topic_names(names.as_mut_ptr(), names.len());
        let options = sys::rd_kafka_AdminOptions_new(
            client,
            sys::rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_DESCRIBETOPICS,
        );
        sys::rd_kafka_AdminOptions_set_request_timeout(
            options,
            timeout_ms,
            refusal.as_mut_ptr(),
            refusal.len(),
        );
        sys::rd_kafka_AdminOptions_set_broker(options, broker, refusal.as_mut_ptr(), refusal.len());
        let queue = sys::rd_kafka_queue_new(client);
        sys::rd_kafka_DescribeTopics(client, topics, options, queue);
        // The request's own timeout puts an event on the queue first.
        let event = sys::rd_kafka_queue_poll(queue, 2 * timeout_ms);
        sys::rd_kafka_queue_destroy(queue);
        sys::rd_kafka_AdminOptions_destroy(options);
        sys::rd_kafka_TopicCollection_destroy(topics);
        if event.is_null() {
            return Err(KafkaError::AdminOp(RDKafkaErrorCode::OperationTimedOut));
        }

        let (code, mut ids) = (RDKafkaErrorCode::from(sys::rd_kafka_event_error(event)), HashMap::new());
        if code == RDKafkaErrorCode::NoError {
            let mut count = 0;
            let result = sys::rd_kafka_event_DescribeTopics_result(event);
            let descriptions = sys::rd_kafka_DescribeTopics_result_topics(result, &raw mut count);
            for at in 0..count {
                let description = *descriptions.add(at);
                let id = sys::rd_kafka_TopicDescription_topic_id(description);
                let (high, low) = (
                    sys::rd_kafka_Uuid_most_significant_bits(id),
                    sys::rd_kafka_Uuid_least_significant_bits(id),
                );
                let name = CStr::from_ptr(sys::rd_kafka_TopicDescription_name(description));
                ids.insert(name.to_string_lossy().into_owned(), Uuid::from_u64_pair(high as u64, low as u64));
            }
        }
        sys::rd_kafka_event_destroy(event);
        ids.retain(|_, id| !id.is_nil());
        if code == RDKafkaErrorCode::NoError { Ok(ids) } else { Err(KafkaError::AdminOp(code)) }
    }
}
