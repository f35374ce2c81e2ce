//! The cases that measure a healthy subscription's latency beside others that cost the hub dearly.

use hub_tests::{event, json, plugins, until};

use crate::{
    Bench,
    event::{DATA_BYTES, FIRST_ASIDE, Sample},
    kafka::Topic,
    load::Load,
    receiver::{ASIDE, HANG},
    rig::{Plan, Rig},
};

/// With the longest expression, a subject of this length takes nearly all the work that one subscription may do.
const COSTLY_SUBJECT_BYTES: usize = 60_000;

/// Nearly the longest expression. It reads the whole subject and never matches. No two are the same.
pub fn costly_filter(index: usize) -> String {
    format!("subject LIKE '%{}{index}%'", "a_".repeat(4000))
}

impl Bench {
    pub async fn neighbour(&mut self) {
        let (load, wasm) = (self.steady_load(500), plugins::misbehaving());
        let rig = Rig::serving(&load).await;
        let alone = self.steady(&rig, &load).await;

        let (other, url) = (rig.hub.tenant("other").await, rig.receiver.url(HANG));
        let endpoints = self.sized(200);
        for _ in 0..endpoints {
            other.subscribe(&url, json!({"types": ["hang"], "delivery": {"timeout": "50s"}})).await;
        }
        other.upload("spin", &wasm).await;
        let spinning = other.subscribe(&url, json!({"types": ["spin"], "match": [{"plugin": "spin"}]})).await;
        for (kind, count) in [("hang", 100), ("spin", 1000)] {
            let events = (0..count).map(|index| {
                let mut event = event(format!("{kind}-{index}"));
                (event["type"], event["subject"]) = (json!(kind), json!("loop"));
                event
            });
            other.publish(events).await;
        }
        until("requests hang", async || rig.receiver.tally.lock().hanging >= endpoints).await;

        // The warm-up falls in the burst in which the other tenant's jobs are claimed, so it is reported too.
        let warm_up = rig.run(&Load { events: self.sized(500), ..load.clone() }).await;
        let beside = rig.run(&load).await;
        let hanging = rig.receiver.tally.lock().hanging;
        assert!(hanging >= endpoints, "the requests stopped hanging");
        assert!(
            !other.deliveries(&spinning, "status=pending").await.is_empty(),
            "the plugin stopped spinning"
        );
        until("a spin is cut off", async || !other.deliveries(&spinning, "status=retrying").await.is_empty())
            .await;
        self.report.latency("neighbour", &beside, ("alone", &alone), 2.0 * alone.p99 + 10.0);
        self.report.note(format!("{hanging} requests hang; p99 {:.1} ms in the warm-up", warm_up.p99));
    }

    /// With a topic, the healthy tenant has its first partition and the costly tenant its second.
    pub async fn costly(&mut self, case: &str, topic: Option<Topic>) {
        let load = self.steady_load(300);
        let rig = Rig::serving_with(Plan { topic, ..Plan::default() }, &load).await;
        let alone = self.steady(&rig, &load).await;

        let other = rig.hub.tenant("other").await;
        let subject = "a".repeat(COSTLY_SUBJECT_BYTES);
        let sample = Sample::of_size(DATA_BYTES).with("tenantid", "other").with("subject", subject);
        let served = || rig.receiver.tally.lock().aside;
        let publish = async |first, events| {
            let load = Load { sample: sample.clone(), events, connections: 16, ..self.load(1) };
            match &rig.topic {
                Some(topic) => topic.produce(&load, first, 1..2, served).await,
                None => load.post(&rig.events_url(), &other.key, first).await,
            }
        };
        // If the hub rejected these events, they would cost it nothing and the case would prove nothing.
        other.subscribe(&rig.receiver.url(ASIDE), json!({})).await;
        publish(FIRST_ASIDE, 1).await;
        until("the costly tenant's first event arrives", async || served() > 0).await;

        // It saves as many of these filters as it may.
        for index in 0..self.sized(1000) {
            let document = json!({"filters": [{"sql": costly_filter(index)}]});
            other.try_subscribe(&rig.receiver.url("never"), document).await;
        }
        let beside = tokio::select! {
            run = rig.run(&load) => run,
            _ = publish(FIRST_ASIDE + 1, 100_000_000) => panic!("the costly tenant stopped publishing"),
        };
        self.report.latency(case, &beside, ("alone", &alone), 2.0 * alone.p99 + 10.0);
        self.report.note(format!("{} costly events came through", served() - 1));
    }

    pub async fn hanging(&mut self) {
        let load = self.steady_load(300);
        let rig = Rig::serving(&load).await;
        let alone = self.steady(&rig, &load).await;

        for _ in 0..self.sized(200) {
            let document = json!({"types": ["hang"], "delivery": {"timeout": "50s"}});
            rig.hub.subscribe(&rig.receiver.url(HANG), document).await;
        }
        // As many events as a subscription may have in flight, so each asks for all the memory that it can.
        let sample = Sample::of_size(1 << 20).of_type("hang");
        let large = Load { sample, events: 32, connections: 4, ..self.load(1) };
        large.post(&rig.events_url(), &rig.hub.key, FIRST_ASIDE).await;
        let hanging = || rig.receiver.tally.lock().hanging;
        until("requests hang", async || hanging() > 0).await;

        let beside = rig.run(&load).await;
        self.report.latency("hanging", &beside, ("alone", &alone), 1000.0);
        self.report.note(format!("{} requests hang", hanging()));
    }
}
