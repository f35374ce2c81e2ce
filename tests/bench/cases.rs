//! The cases that measure a healthy hub: its rates, its latency and its size.

use std::time::{Duration, Instant};

use hub_tests::{json, until};

use crate::{
    Bench,
    event::{DATA_BYTES, Sample},
    kafka::Topic,
    load::Load,
    report::median,
    rig::{Rig, Run, floor},
    usage,
};

const FLOOR_EVENTS: usize = 100_000;

pub fn p99(runs: &[Run]) -> f64 {
    median(runs, |run| run.p99.as_secs_f64() * 1e3)
}

impl Bench {
    /// A few seconds' work for a hub with this many subscriptions to each event.
    pub fn load(&self, subscriptions: usize) -> Load {
        let events = self.sized(if subscriptions == 1 { 40_000 } else { 80_000 / subscriptions });
        Load {
            sample: Sample::of_size(DATA_BYTES),
            events,
            connections: self.options.connections.into(),
            pace: None,
        }
    }

    /// 500 events a second.
    pub fn steady_load(&self) -> Load {
        Load { events: self.sized(1500), pace: Some(Duration::from_millis(2)), ..self.load(1) }
    }

    pub async fn against_floor(&mut self, case: &str, subscriptions: usize, least: f64) {
        let load = self.load(subscriptions);
        let direct = Load { events: self.sized(FLOOR_EVENTS), ..load.clone() };
        let rig = Rig::fanning_out(subscriptions, &load).await;
        let mut other = None;
        if let Some(program) = &self.options.baseline {
            let rig = other.insert(Rig::start_program(program, None).await);
            rig.subscribe(subscriptions, json!({"types": ["transaction.posted"]}), &load.sample.data).await;
        }
        let (mut floors, mut runs, mut others) = (Vec::new(), Vec::new(), Vec::new());
        for _ in 0..=self.options.runs {
            floors.push(floor(&direct).await);
            runs.push(rig.run(&load, subscriptions).await);
            if let Some(other) = &other {
                others.push(other.run(&load, subscriptions).await);
            }
        }
        self.report.share(case, &runs[1..], ("floor", &floors[1..]), least);
        if other.is_some() {
            self.report.cheaper(case, &runs[1..], &others[1..], 0.8);
        }
    }

    pub async fn kafka(&mut self) {
        let load = self.load(1);
        let (http, kafka) = (Rig::fanning_out(1, &load).await, Rig::start(Some(Topic::start())).await);
        kafka.subscribe(1, json!({}), &load.sample.data).await;
        let [http, kafka] =
            self.alternate(async || http.run(&load, 1).await, async || kafka.run(&load, 1).await).await;
        self.report.share("kafka", &kafka, ("one", &http), 1.0);
    }

    pub async fn latency(&mut self) {
        let load = self.steady_load();
        let rig = Rig::fanning_out(1, &load).await;
        let [floor, hub] =
            self.alternate(async || floor(&load).await, async || rig.run(&load, 1).await).await;
        let p50 = |runs| median(runs, |run: &Run| run.p50.as_secs_f64() * 1e3);
        self.report.at_most("latency: p50", p50(&hub), 5.0, "ms", format!("floor: {:.2} ms", p50(&floor)));
        self.report.at_most("latency: p99", p99(&hub), 25.0, "ms", format!("floor: {:.2} ms", p99(&floor)));
        self.report.costs("latency", &hub);
    }

    pub async fn crowd(&mut self) {
        let load = self.load(1);
        let (alone, rig) = (Rig::fanning_out(1, &load).await, Rig::fanning_out(1, &load).await);
        for index in 0..self.sized(1000) {
            rig.subscribe(10, json!({"types": [format!("other.kind{index}")]}), &json!(null)).await;
        }
        let [alone, crowded] =
            self.alternate(async || alone.run(&load, 1).await, async || rig.run(&load, 1).await).await;
        self.report.share("crowd", &crowded, ("one", &alone), 0.9);
        self.report.at_most("crowd: idle CPU", self.idle_cpu(&rig).await, 2.0, "% of a core", String::new());
    }

    pub async fn thousand(&mut self) {
        let (few, many) = (self.load(10), self.load(1000));
        let (ten, rig) = (Rig::fanning_out(10, &few).await, Rig::fanning_out(1000, &many).await);
        let [ten, thousand] =
            self.alternate(async || ten.run(&few, 10).await, async || rig.run(&many, 1000).await).await;
        self.report.share("thousand", &thousand, ("ten", &ten), 0.5);
    }

    pub async fn large(&mut self) {
        let load = Load { sample: Sample::of_size(1 << 20), events: self.sized(300), ..self.load(1) };
        let rig = Rig::fanning_out(1, &load).await;
        let runs = self.repeat(async || rig.run(&load, 1).await).await;
        self.report.costs("large", &runs);
    }

    /// It has carried a load, so that it holds whatever that leaves behind.
    pub async fn idle(&mut self) {
        let load = self.load(1);
        let rig = Rig::fanning_out(1, &load).await;
        let fresh = format!("before any load: {:.1} MiB", usage::resident(rig.hub.process.pid()));
        rig.run(&load, 1).await;
        self.report.at_most("idle: CPU", self.idle_cpu(&rig).await, 2.0, "% of a core", String::new());
        self.report.at_most("idle: memory", usage::resident(rig.hub.process.pid()), 64.0, "MiB", fresh);
    }

    /// The hub's, in percent of a core.
    async fn idle_cpu(&self, rig: &Rig) -> f64 {
        const HELD: &str = "SELECT count(owner)::float8 FROM lanes";
        until("the hub lets its lanes go", async || rig.number(HELD).await == 0.0).await;
        let mut runs = Vec::new();
        for _ in 0..self.options.runs {
            let (started, before) = (Instant::now(), usage::cpu(rig.hub.process.pid()));
            tokio::time::sleep(Duration::from_millis(self.sized(2000) as u64)).await;
            runs.push(100.0 * (usage::cpu(rig.hub.process.pid()) - before) / started.elapsed().as_secs_f64());
        }
        median(&runs, |share| *share)
    }
}
