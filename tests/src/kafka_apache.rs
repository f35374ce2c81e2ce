//! Apache Kafka as one KRaft node, from the jars that `scripts/setup-kafka` installs.

use std::{
    fs,
    ops::Deref,
    path::PathBuf,
    process::{Command, Stdio},
};

use rdkafka::{
    admin::{AdminClient, AdminOptions, NewTopic, TopicReplication},
    client::DefaultClientContext,
};

use crate::{
    KafkaClient, run, scratch,
    server::{Server, free_port, installed},
    until,
};

/// For a quick start and little memory.
const JVM: [&str; 4] = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-XX:-UsePerfData", "-Xmx384m"];

/// One copy of everything, and short waits.
const SETTINGS: &str = "
    process.roles=broker,controller
    node.id=1
    log.dirs=data
    controller.listener.names=CONTROLLER
    auto.create.topics.enable=false
    offsets.topic.replication.factor=1
    offsets.topic.num.partitions=1
    transaction.state.log.replication.factor=1
    transaction.state.log.min.isr=1
    transaction.state.log.num.partitions=1
    broker.heartbeat.interval.ms=500
    broker.session.timeout.ms=4000
    group.initial.rebalance.delay.ms=0
    group.consumer.min.heartbeat.interval.ms=500
    group.consumer.heartbeat.interval.ms=500
    group.consumer.min.session.timeout.ms=6000
    group.consumer.session.timeout.ms=6000
    log.initial.task.delay.ms=0
    log.retention.check.interval.ms=500
    log.cleaner.backoff.ms=500
    log.cleaner.dedupe.buffer.size=2097152
    log.index.size.max.bytes=65536
    num.network.threads=1
    num.io.threads=2
";

/// It is killed when dropped, and cannot outlive the tests.
pub struct ApacheKafka {
    client: KafkaClient,
    node: Option<Server>,
    jvm_options: Vec<String>,
    dir: tempfile::TempDir,
}

/// What a broker has beyond its plaintext listener.
#[derive(Default)]
pub(crate) struct Extras {
    /// Each with a comma before it.
    pub listeners: String,
    pub settings: String,
    pub format_options: Vec<String>,
    pub jvm_options: Vec<String>,
}

impl ApacheKafka {
    /// A broker of the caller's own, in plaintext. Each topic has one partition.
    pub async fn start(topics: &[&str]) -> Self {
        let broker = Self::start_with(scratch(), Extras::default()).await;
        for topic in topics {
            broker.create_topic(topic, 1, &[]).await;
        }
        broker
    }

    pub(crate) async fn start_with(dir: tempfile::TempDir, extras: Extras) -> Self {
        let Extras { listeners, settings, format_options, jvm_options } = extras;
        let [brokers, controller] = [free_port(), free_port()].map(|port| format!("127.0.0.1:{port}"));
        let settings = format!(
            "{SETTINGS}\n{settings}\ncontroller.quorum.voters=1@{controller}\n\
             listeners=PLAINTEXT://{brokers},CONTROLLER://{controller}{listeners}\n"
        );
        fs::write(dir.path().join("server.properties"), settings).unwrap();

        let mut format = Command::new(installed("kafka/java"));
        format.current_dir(dir.path()).args(JVM).arg("-cp").arg(installed("kafka/libs").join("*"));
        format.args(["kafka.tools.StorageTool", "format", "--config", "server.properties"]);
        format.args(["--cluster-id", "c3RyZWFtaW5nLWh1Yi0wMQ"]).args(format_options);
        run(format).await.unwrap();

        let mut broker = Self { client: KafkaClient { brokers }, node: None, jvm_options, dir };
        broker.restart().await;
        broker
    }

    pub fn kill(&mut self) {
        self.node = None;
    }

    /// Kills it if it runs, and starts it on the same ports with the same data.
    pub async fn restart(&mut self) {
        self.kill();
        let node = Server::start(&installed("kafka/java"), self.dir.path(), |command| {
            command.args(JVM).args(&self.jvm_options).arg("-cp").arg(installed("kafka/libs").join("*"));
            // Compression libraries are unpacked there, and a broker that is killed leaves them.
            command.arg(format!("-Djava.io.tmpdir={}", self.dir.path().display()));
            command.args(["kafka.Kafka", "server.properties"])
        });
        self.node.insert(node).printed("Kafka Server started").await;
    }

    /// Where a topic's first partition has its segments.
    pub fn log_dir(&self, topic: &str) -> PathBuf {
        self.dir.path().join(format!("data/{topic}-0"))
    }

    /// For a broker that is never dropped: its files go once this process has ended.
    pub(crate) fn clean_up_at_exit(&self) {
        let mut cleaner = Command::new("/bin/sh");
        cleaner.args(["-c", r#"read -r _; sleep 1; rm -rf "$0""#]).arg(self.dir.path());
        cleaner.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
        std::mem::forget(cleaner.spawn().unwrap().stdin);
    }

    pub fn admin(&self) -> AdminClient<DefaultClientContext> {
        self.config().create().unwrap()
    }

    /// Returns once the broker no longer lists it.
    pub async fn delete_topic(&self, name: &str) {
        let admin = self.admin();
        admin.delete_topics(&[name], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        until("the topic is gone", async || {
            let metadata = admin.inner().fetch_metadata(None, std::time::Duration::from_secs(30));
            metadata.is_ok_and(|metadata| metadata.topics().iter().all(|topic| topic.name() != name))
        })
        .await;
    }

    /// Returns once each partition has its leader.
    pub async fn create_topic(&self, name: &str, partitions: i32, settings: &[(&str, &str)]) {
        let mut topic = NewTopic::new(name, partitions, TopicReplication::Fixed(1));
        topic.config = settings.to_vec();
        let admin = self.admin();
        admin.create_topics([&topic], &AdminOptions::new()).await.unwrap().remove(0).unwrap();
        until("the topic has its leaders", async || {
            let metadata = admin.inner().fetch_metadata(Some(name), std::time::Duration::from_secs(30));
            metadata.is_ok_and(|metadata| {
                let led = metadata.topics()[0].partitions().iter().filter(|part| part.leader() == 1);
                led.count() == partitions as usize
            })
        })
        .await;
    }
}

impl Deref for ApacheKafka {
    type Target = KafkaClient;

    fn deref(&self) -> &KafkaClient {
        &self.client
    }
}
