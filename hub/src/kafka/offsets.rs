//! Asks a Kafka broker for the offsets of many partitions at once.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, Consumer, ConsumerContext},
    error::KafkaResult,
    topic_partition_list::TopicPartitionListElem,
};

use crate::event::kafka::Partition;

pub fn list<'a>(partitions: impl IntoIterator<Item = &'a Partition>) -> TopicPartitionList {
    let mut list = TopicPartitionList::new();
    partitions.into_iter().for_each(|Partition { topic, number }| _ = list.add_partition(topic, *number));
    list
}

pub fn partition(element: &TopicPartitionListElem<'_>) -> Partition {
    Partition { topic: element.topic().to_owned(), number: element.partition() }
}

/// `None` for the values that stand for no offset, such as "the end".
pub fn number(element: &TopicPartitionListElem<'_>) -> Option<i64> {
    element.offset().to_raw().filter(|offset| *offset >= 0)
}

/// Those entries that have an offset.
pub fn numbers(list: &TopicPartitionList) -> BTreeMap<Partition, i64> {
    list.elements().iter().filter_map(|element| Some((partition(element), number(element)?))).collect()
}

/// `edge` is the beginning or the end. The end stops short of a transaction that is still open.
pub fn edges(
    client: &BaseConsumer<impl ConsumerContext>,
    partitions: &TopicPartitionList,
    edge: Offset,
    timeout: Duration,
) -> KafkaResult<TopicPartitionList> {
    let mut question = partitions.clone();
    question.set_all_offsets(edge)?;
    client.offsets_for_times(question, timeout)
}

/// The range of offsets that the broker has in each partition's log.
pub fn logs(
    client: &BaseConsumer<impl ConsumerContext>,
    partitions: &TopicPartitionList,
    timeout: Duration,
) -> KafkaResult<BTreeMap<Partition, Range<i64>>> {
    let first = numbers(&edges(client, partitions, Offset::Beginning, timeout)?);
    let end = numbers(&edges(client, partitions, Offset::End, timeout)?);
    let log = |(partition, first)| end.get(&partition).map(|end| (partition, first..*end));
    Ok(first.into_iter().filter_map(log).collect())
}
