//! The producers, and their record of what was acknowledged.

use std::{
    cell::{Cell, RefCell},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use hub_tests::*;
use rdkafka::producer::FutureProducer;

const BATCH: usize = 5;
const PAUSE: Duration = Duration::from_millis(200);

pub struct Sent {
    pub id: String,
    pub subject: String,
    pub data: String,
    /// Sent again over HTTP after a failover, and so perhaps stored after later events.
    pub is_resent: bool,
}

/// One producer's events, in the order of their acknowledgement.
pub struct Stream {
    pub tenant: &'static str,
    /// `None` for HTTP.
    pub topic: Option<String>,
    pub events: Vec<Sent>,
}

impl Stream {
    /// What the usage should count for the event: its attributes as JSON, and its data.
    pub fn bytes_of(&self, sent: &Sent) -> usize {
        let attributes = match &self.topic {
            Some(topic) => record(sent, self.tenant, topic).0["headers"].to_string().replace(r#""ce-"#, "\""),
            None => json!({"specversion": "1.0", "id": sent.id, "source": "s", "type": "t", "subject": sent.subject, "tenantid": self.tenant}).to_string(),
        };
        attributes.len() + sent.data.len()
    }
}

pub fn topic(tenant: &str) -> String {
    format!("lerian.streaming.{tenant}")
}

/// What the operator tells the producers.
#[derive(Default)]
pub struct Notices {
    pub ingest_urls: RefCell<Vec<String>>,
    /// For each failover, the moment to which the database went back.
    pub restored_to: RefCell<Vec<Instant>>,
    pub is_over: Cell<bool>,
}

pub struct Load<'a> {
    pub kafka: &'a KafkaClient,
    pub notices: &'a Notices,
    pub seed: u64,
}

impl Load<'_> {
    /// Each tenant, given with its key, has one producer on Kafka and one on HTTP.
    pub async fn run(&self, tenants: &[(&'static str, String)]) -> Vec<Stream> {
        let both = tenants
            .iter()
            .flat_map(|(tenant, key)| [Some(topic(tenant)), None].map(|topic| (*tenant, key, topic)));
        join_all(both.zip(0..).map(|((tenant, key, topic), n)| {
            self.produce(Stream { tenant, topic, events: Vec::new() }, key, n)
        }))
        .await
    }

    async fn produce(&self, mut stream: Stream, key: &str, number: u64) -> Stream {
        let (mut random, mut client) =
            (fastrand::Rng::with_seed(self.seed * 100 + number), Client::new("", key));
        let name = format!("{}-{}", stream.tenant, if stream.topic.is_some() { "kafka" } else { "http" });
        let kafka: FutureProducer = self.kafka.config().set("enable.idempotence", "true").create().unwrap();
        // When each HTTP batch was last acknowledged, and how many failovers have been made up for.
        let (mut acknowledged, mut failovers) = (Vec::new(), 0);
        loop {
            let is_last = self.notices.is_over.get() && stream.events.len() >= 100;
            tokio::time::sleep(PAUSE).await;
            // As the operator's guide asks of HTTP producers. Those on Kafka do nothing.
            while let Some(moment) = { self.notices.restored_to.borrow().get(failovers).copied() } {
                failovers += 1;
                for (batch, when) in stream.events.chunks_mut(BATCH).zip(&mut acknowledged) {
                    if *when >= moment {
                        batch.iter_mut().for_each(|sent| sent.is_resent = true);
                        self.post(&mut client, batch, &mut random).await;
                        *when = Instant::now();
                    }
                }
            }
            let batch: Vec<Sent> = (stream.events.len()..)
                .take(BATCH)
                .map(|n| Sent {
                    id: format!("{name}-{n}"),
                    subject: format!("{name}-{}", random.u8(..4)),
                    data: format!(r#"{{"amount": {}.10, "of": "{name}-{n}"}}"#, random.u128(..)),
                    is_resent: false,
                })
                .collect();
            match &stream.topic {
                Some(topic) => {
                    send_records(&kafka, batch.iter().map(|sent| record(sent, stream.tenant, topic))).await
                }
                None => {
                    self.post(&mut client, &batch, &mut random).await;
                    acknowledged.push(Instant::now());
                }
            }
            stream.events.extend(batch);
            if is_last {
                return stream;
            }
        }
    }

    /// As a producer should: the same events again, to any replica, until one answers 202.
    async fn post(&self, client: &mut Client, batch: &[Sent], random: &mut fastrand::Rng) {
        let events = batch.iter().map(|Sent { id, subject, data, .. }| {
            format!(r#"{{"specversion":"1.0","id":"{id}","source":"s","type":"t","subject":"{subject}","data":{data}}}"#)
        });
        let body = format!("[{}]", Vec::from_iter(events).join(","));
        patiently_until("a batch is acknowledged", async || {
            client.url = random.choice(self.notices.ingest_urls.borrow().iter()).unwrap().clone();
            let request = client.batch([]).body(body.clone()).timeout(Duration::from_secs(2));
            let Ok(reply) = Reply::try_to(request).await else { return false };
            assert!([202, 503].contains(&reply.status), "{}", reply.text);
            reply.status == 202
        })
        .await;
    }
}

fn record(sent: &Sent, tenant: &str, topic: &str) -> Record {
    let mut record =
        Record::ledger(&sent.id).on(topic).with("ce-tenantid", tenant).with("ce-subject", &*sent.subject);
    record.0["value"] = sent.data.clone().into();
    record
}
