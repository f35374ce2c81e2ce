//! Watches the broker for the topics that a consumer should follow, and measures its lag.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rdkafka::{
    Offset, TopicPartitionList,
    consumer::{BaseConsumer, CommitMode, Consumer},
    error::{KafkaError, KafkaResult, RDKafkaErrorCode},
};

use super::consumer::Context;
use crate::config::{Config, Start, named_topics};

const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// What is known of one consumer, for readiness.
#[derive(Clone, Default)]
pub struct Status {
    /// When a broker last answered.
    pub contact: Option<Instant>,
    /// Why the last look failed, or why the consumer stopped.
    pub error: Option<String>,
    /// The client's own latest complaint, which usually has the cause.
    pub complaint: Option<String>,
    pub followed: Vec<String>,
    pub missing: Vec<String>,
    pub refused: Vec<String>,
    /// When the broker last refused this client the group or a topic's records.
    pub denied: Option<(Instant, String)>,
    /// Records that the group has yet to store, by topic.
    pub lag: BTreeMap<String, u64>,
}

/// What a consumer follows, and what is known of it.
pub struct Following {
    pub config: Arc<Config>,
    pub group: String,
    wants: fn(&Config, &str) -> bool,
    /// Those that the settings spell out, and that are missed if the broker lacks them.
    named: Vec<String>,
    /// For the log.
    what: &'static str,
    pub status: Arc<Mutex<Status>>,
}

impl Following {
    pub fn events(config: &Arc<Config>, status: Arc<Mutex<Status>>) -> Self {
        let (group, named) = (config.events_group(), named_topics(&config.kafka.topics).cloned().collect());
        Self { config: config.clone(), group, wants: Config::is_events_topic, named, what: "topics", status }
    }

    /// Its status is no part of readiness: a hub that cannot read dead letters still does its work.
    pub fn dead_letters(config: &Arc<Config>) -> Self {
        Self {
            config: config.clone(),
            group: config.dead_letters_group(),
            wants: Config::is_dead_letters_topic,
            named: Vec::new(),
            what: "dead letters",
            status: Arc::default(),
        }
    }
}

pub struct Watcher<'a> {
    consumer: &'a BaseConsumer<Context>,
    following: &'a Following,
    subscribed: Option<BTreeSet<String>>,
}

impl<'a> Watcher<'a> {
    pub fn new(consumer: &'a BaseConsumer<Context>, following: &'a Following) -> Self {
        Self { consumer, following, subscribed: None }
    }

    pub fn look(&mut self) {
        let error = self.try_look().err();
        self.following.status.lock().error = error.map(|error| error.to_string());
    }

    /// Patterns are resolved here and not by librdkafka, so that an excluded topic is never joined.
    fn try_look(&mut self) -> KafkaResult<()> {
        let Following { config, group, wants, named, what, status } = self.following;
        let metadata = self.consumer.fetch_metadata(None, CALL_TIMEOUT)?;
        let (mut topics, mut refused, mut partitions) =
            (BTreeSet::new(), Vec::new(), TopicPartitionList::new());
        for topic in metadata.topics().iter().filter(|topic| wants(config, topic.name())) {
            match topic.error().map(RDKafkaErrorCode::from) {
                Some(RDKafkaErrorCode::TopicAuthorizationFailed) => refused.push(topic.name().to_owned()),
                Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {}
                _ => {
                    topics.insert(topic.name().to_owned());
                    topic
                        .partitions()
                        .iter()
                        .for_each(|part| _ = partitions.add_partition(topic.name(), part.id()));
                }
            }
        }
        let missing = named.iter().filter(|name| !topics.contains(*name) && !refused.contains(name)).cloned();
        {
            let mut status = status.lock();
            (status.contact, status.missing) = (Some(Instant::now()), missing.collect());
            (status.followed, status.refused) = (topics.iter().cloned().collect(), refused);
        }

        if self.subscribed.is_none() && config.kafka.start == Start::Latest && !topics.is_empty() {
            self.skip_history(&partitions)?;
        }
        if self.subscribed.as_ref() != Some(&topics) {
            tracing::info!(group, ?topics, "following {what}");
            match topics.is_empty() {
                true => self.consumer.unsubscribe(),
                false => self.consumer.subscribe(&topics.iter().map(String::as_str).collect::<Vec<_>>())?,
            }
            self.subscribed = Some(topics);
        }
        let lag = self.lag(&partitions)?;
        status.lock().lag = lag;
        Ok(())
    }

    /// Starts a new group at the end by committing the end. Resetting to `latest` instead would also
    /// skip the first records of every topic that appears later.
    fn skip_history(&self, partitions: &TopicPartitionList) -> KafkaResult<()> {
        let committed = self.consumer.committed_offsets(partitions.clone(), CALL_TIMEOUT)?;
        if offsets(&committed).next().is_some() {
            return Ok(());
        }
        self.consumer.commit(&self.edge(partitions, Offset::End)?, CommitMode::Sync)
    }

    fn edge(&self, partitions: &TopicPartitionList, edge: Offset) -> KafkaResult<TopicPartitionList> {
        let mut question = partitions.clone();
        question.set_all_offsets(edge)?;
        self.consumer.offsets_for_times(question, CALL_TIMEOUT)
    }

    fn lag(&self, partitions: &TopicPartitionList) -> Result<BTreeMap<String, u64>, KafkaError> {
        let mut lag = BTreeMap::new();
        if partitions.count() == 0 {
            return Ok(lag);
        }
        let first: BTreeMap<_, _> = offsets(&self.edge(partitions, Offset::Beginning)?).collect();
        let next: BTreeMap<_, _> =
            offsets(&self.consumer.committed_offsets(partitions.clone(), CALL_TIMEOUT)?).collect();
        for (partition, end) in offsets(&self.edge(partitions, Offset::End)?) {
            let position = first.get(&partition).max(next.get(&partition)).copied().unwrap_or_default();
            *lag.entry(partition.0).or_default() += (end - position).max(0) as u64;
        }
        Ok(lag)
    }
}

fn offsets(list: &TopicPartitionList) -> impl Iterator<Item = ((String, i32), i64)> + use<> {
    list.to_topic_map().into_iter().filter_map(|(partition, offset)| match offset {
        Offset::Offset(offset) => Some((partition, offset)),
        _ => None,
    })
}
