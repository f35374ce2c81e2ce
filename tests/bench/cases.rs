//! The cases that measure a healthy hub: its rates, its latency and its size.

use std::time::{Duration, Instant};

use hub_tests::json;

use crate::{
    Bench,
    event::{Sample, recipient_name},
    kafka::Topic,
    load::Load,
    report::median,
    rig::{Plan, Rig},
    run::{Run, floor},
    usage,
};

const FLOOR_EVENTS: usize = 100_000;

/// A hub counts as idle this long after its last delivery. It may still own lanes then.
const SETTLE: Duration = Duration::from_secs(6);

impl Bench {
    pub async fn against_floor(&mut self, case: &str, subscriptions: usize, least: f64) {
        let load = self.load(subscriptions);
        let direct = Load { events: self.sized(FLOOR_EVENTS), ..self.load(1) };
        let rig = Rig::serving(&load).await;
        let Some(program) = self.options.baseline.clone() else {
            let [floors, runs] = self.take_turns(async || [floor(&direct).await, rig.run(&load).await]).await;
            return self.report.share(case, &runs, ("floor", &floors), least);
        };
        let other = Rig::serving_with(Plan { program: Some(program), ..Plan::default() }, &load).await;
        let round = async || [floor(&direct).await, rig.run(&load).await, other.run(&load).await];
        let [floors, runs, others] = self.take_turns(round).await;
        self.report.share(case, &runs, ("floor", &floors), least);
        self.report.cpu(case, &runs, ("the other build", &others), 0.8);
        let [ours, theirs] = [&runs, &others].map(|runs| median(runs, Run::rate));
        self.report.note(format!("{:.2} times its rate", ours / theirs));
        self.report.costs_alone("  beside the other build", &others);
    }

    pub async fn batches(&mut self) {
        let (load, rig) = (self.load(10), Rig::start(Plan::default()).await);
        let sink = json!({"format": "batch", "batch": {"max_events": 100}});
        let trial =
            rig.hub.try_subscribe(&rig.receiver.url("never"), json!({"types": ["none"], "sink": sink})).await;
        if trial.status != 201 {
            return self
                .report
                .missed("batches", format!("refused: {} {}", trial.status, trial.body["detail"]));
        }
        rig.subscribe(10, json!({"types": ["transaction.posted"], "sink": sink}), &load.sample.data).await;
        let ten = Rig::serving(&load).await;
        let [ten, batches] = self.take_turns(async || [ten.run(&load).await, rig.run(&load).await]).await;
        self.report.share("batches", &batches, ("ten", &ten), 1.5);
        let size = median(&batches, |run| run.deliveries as f64 / run.requests as f64);
        self.report.note(format!("{size:.1} events in a request"));
    }

    pub async fn kafka(&mut self) {
        let load = self.load(1);
        let rig = Rig::serving_with(Plan { topic: Some(Topic::start(1)), ..Plan::default() }, &load).await;
        self.against_one("kafka", &rig, &load, 1.0).await;
    }

    pub async fn apache(&mut self) {
        let (load, topic) = (self.load(1), Some(Topic::on_apache(12).await));
        let rig = Rig::serving_with(Plan { topic, ..Plan::default() }, &load).await;
        self.against_one("apache", &rig, &load, 1.5).await;

        let run = self.steady(&rig, &self.steady_load(300)).await;
        self.report.at_most("apache: p99 at 300 a second", run.p99, 50.0, "ms", String::new());
        self.report.costs("apache at 300 a second", &[run]);
    }

    pub async fn subjects(&mut self) {
        let (usual, rig) = (self.load(1), Rig::start(Plan::default()).await);
        let sample = usual.sample.clone().with("subject", recipient_name(0));
        let load = Load { sample, subjects: Some(10_000), ..usual };
        let document = json!({"types": ["transaction.posted"], "delivery": {"ordering": "subject"}});
        rig.subscribe(1, document, &load.sample.data).await;
        self.against_one("subjects", &rig, &load, 0.85).await;
    }

    pub async fn latency(&mut self) {
        let load = Load { events: self.sized(1500), ..self.steady_load(500) };
        let rig = Rig::serving(&load).await;
        let [floor, hub] = self.take_turns(async || [floor(&load).await, rig.run(&load).await]).await;
        let p50 = |runs| median(runs, |run: &Run| run.p50);
        let p99 = |runs| median(runs, |run: &Run| run.p99);
        self.report.at_most("latency: p50", p50(&hub), 5.0, "ms", format!("floor: {:.2} ms", p50(&floor)));
        self.report.at_most("latency: p99", p99(&hub), 25.0, "ms", format!("floor: {:.2} ms", p99(&floor)));
        self.report.costs("latency", &hub);
    }

    pub async fn crowd(&mut self) {
        let load = self.load(1);
        let rig = Rig::serving(&load).await;
        for index in 0..self.sized(1000) {
            rig.subscribe(10, json!({"types": [format!("other.kind{index}")]}), &json!(null)).await;
        }
        self.against_one("crowd", &rig, &load, 0.9).await;
        self.report.at_most("crowd: idle CPU", self.idle_cpu(&rig).await, 2.0, "% of a core", String::new());
    }

    pub async fn thousand(&mut self) {
        let (few, many) = (self.load(10), self.load(1000));
        let (ten, rig) = (Rig::serving(&few).await, Rig::serving(&many).await);
        let [ten, thousand] = self.take_turns(async || [ten.run(&few).await, rig.run(&many).await]).await;
        self.report.share("thousand", &thousand, ("ten", &ten), 0.5);
    }

    pub async fn large(&mut self) {
        let load = Load { sample: Sample::of_size(1 << 20), events: self.sized(300), ..self.load(1) };
        let rig = Rig::serving(&load).await;
        let [runs] = self.take_turns(async || [rig.run(&load).await]).await;
        self.report.costs("large", &runs);
    }

    /// It has carried a load, so that it holds whatever that leaves behind.
    pub async fn idle(&mut self) {
        let load = self.load(1);
        let rig = Rig::serving(&load).await;
        let fresh = format!("before any load: {:.1} MiB", usage::resident(rig.hub.process.pid()));
        self.report.costs("idle: its load", &[rig.run(&load).await]);
        self.report.at_most("idle: CPU", self.idle_cpu(&rig).await, 2.0, "% of a core", String::new());
        self.report.at_most("idle: memory", usage::resident(rig.hub.process.pid()), 64.0, "MiB", fresh);
    }

    /// The hub's, in percent of a core.
    async fn idle_cpu(&self, rig: &Rig) -> f64 {
        tokio::time::sleep(SETTLE).await;
        let mut runs = Vec::new();
        for _ in 0..self.options.runs {
            let (started, before) = (Instant::now(), usage::cpu(rig.hub.process.pid()));
            tokio::time::sleep(Duration::from_millis(self.sized(2000) as u64)).await;
            runs.push(100.0 * (usage::cpu(rig.hub.process.pid()) - before) / started.elapsed().as_secs_f64());
        }
        median(&runs, |share| *share)
    }
}
