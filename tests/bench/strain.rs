//! The cases that put a hub under a lasting strain.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use hub_tests::{event, json, plugins, until};

use crate::{
    Bench,
    cases::p99,
    load::Load,
    receiver::HANG,
    report::median,
    rig::{Rig, Run},
};

/// The backlog is spread over this many paused subscriptions. Each run of the drain resumes one.
const PAUSED: usize = 11;

impl Bench {
    /// A hub with one subscription, and its runs.
    async fn unstrained(&self, load: &Load) -> (Rig, Vec<Run>) {
        let rig = Rig::fanning_out(1, load).await;
        let runs = self.repeat(async || rig.run(load, 1).await).await;
        (rig, runs)
    }

    /// Takes turns between a new hub and the strained one, and returns the runs of each.
    async fn beside_new(&self, strained: &Rig, load: &Load) -> [Vec<Run>; 2] {
        let new = Rig::fanning_out(1, load).await;
        self.alternate(async || new.run(load, 1).await, async || strained.run(load, 1).await).await
    }

    pub async fn neighbour(&mut self) {
        let (load, wasm) = (self.steady_load(), plugins::misbehaving());
        let (rig, alone) = self.unstrained(&load).await;

        let (other, url) = (rig.hub.tenant("other").await, format!("http://{}{HANG}", rig.receiver.address));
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

        let beside = self.repeat(async || rig.run(&load, 1).await).await;
        let hanging = rig.receiver.tally.lock().hanging;
        assert!(hanging >= endpoints, "the requests stopped hanging");
        assert!(
            !other.deliveries(&spinning, "status=pending").await.is_empty(),
            "the plugin stopped spinning"
        );
        until("a spin is cut off", async || !other.deliveries(&spinning, "status=retrying").await.is_empty())
            .await;
        let note = format!("alone: {:.1} ms; {hanging} requests hang", p99(&alone));
        self.report.at_most("neighbour: p99", p99(&beside), 2.0 * p99(&alone) + 10.0, "ms", note);
        self.report.costs("neighbour", &beside);
    }

    pub async fn backlog(&mut self) {
        let load = self.load(1);
        let rig = Rig::fanning_out(1, &load).await;

        let mut held = Load { events: self.sized(1_000_000).div_ceil(PAUSED), ..load.clone() };
        (held.sample.attributes["type"], held.sample.attributes["eventtype"]) =
            (json!("held"), json!("held"));
        let paused = rig.subscribe(PAUSED, json!({"types": ["held"]}), &held.sample.data).await;
        for subscription in &paused {
            rig.hub.act(subscription, "pause").await;
        }
        let numbers = rig.numbers(&held);
        rig.publish(&held).await;
        let owed =
            rig.number("SELECT sum(tail - cursor)::float8 FROM lanes JOIN lane_tails USING (lane)").await;
        assert_eq!(owed as usize, held.events * PAUSED);

        let [plain, beside] = self.beside_new(&rig, &load).await;
        self.report.share("backlog: new events", &beside, ("one", &plain), 0.8);
        let resumed = Cell::new(0);
        let drain = async || {
            let index = resumed.replace(resumed.get() + 1);
            let resume = async {
                let started = Instant::now();
                rig.hub.act(&paused[index], "resume").await;
                vec![started; held.events]
            };
            rig.time(numbers.clone(), index + 1..index + 2, resume).await
        };
        let drained = self.repeat(drain).await;
        self.report.share("backlog: draining", &drained, ("one", &plain), 0.8);
    }

    pub async fn long(&mut self) {
        let usual = self.load(1);
        let (rig, before) = self.unstrained(&usual).await;
        let (load, mut runs) = (Load { events: 10 * usual.events, ..usual }, Vec::new());
        for _ in 0..self.options.runs {
            runs.push(rig.run(&load, 1).await);
        }
        self.report.share("long", &runs, ("one", &before), 0.8);
        self.look_back(&rig, rig.numbers(&load).start).await;
    }

    /// What a tenant does with a long history: asks about it, and replays all of it, once.
    async fn look_back(&mut self, rig: &Rig, events: usize) {
        let id = rig.hub.list("/v1/subscriptions?").await[0]["id"].as_str().unwrap().to_owned();
        let path = format!("/v1/subscriptions/{id}");
        let by_id = format!("deliveries?event_id={}", crate::event::id(events / 2));
        for query in
            ["health", "deliveries", "deliveries?status=failed", "deliveries?status=delivered", &by_id]
        {
            let mut times = Vec::new();
            for _ in 0..self.options.runs {
                let started = Instant::now();
                rig.hub.get(&format!("{path}/{query}")).await.expect(200);
                times.push(started.elapsed().as_secs_f64() * 1e3);
            }
            let note = format!("of {events} deliveries");
            self.report.at_most(&format!("long: {query}"), median(&times, |time| *time), 100.0, "ms", note);
        }
        let replay = async {
            let started = Instant::now();
            rig.hub.post(&format!("{path}/replay"), json!({"since": "2000-01-01"})).await.expect(202);
            vec![started; events]
        };
        self.report.costs("long: replay", &[rig.time(0..events, 0..1, replay).await]);
    }

    pub async fn vacuum(&mut self) {
        let load = self.load(1);
        let rig = Rig::fanning_out(1, &load).await;
        // An open transaction with an id keeps vacuum from removing any row that dies after it.
        let _horizon = rig.hub.setup.database.lock("SELECT pg_current_xact_id()").await;
        let end = Instant::now() + Duration::from_secs(self.sized(600) as u64);
        while Instant::now() < end {
            eprintln!("  {:.0}/s", rig.run(&load, 1).await.rate());
        }
        let [plain, after] = self.beside_new(&rig, &load).await;
        self.report.share("vacuum", &after, ("one", &plain), 0.8);
    }
}
