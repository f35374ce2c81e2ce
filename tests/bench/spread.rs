//! The cases in which thousands of subscriptions share a load, and each event is for one of them.

use std::{rc::Rc, time::Instant};

use hub_tests::{Value, json};

use crate::{
    Bench,
    event::{Audience, recipient_name},
    load::Load,
    report::{cpu_micros, median},
    rig::{Plan, Rig},
    usage,
};

/// Subscriptions that are made once. Each case runs on a copy, so a backlog that one leaves reaches no other.
pub struct Population {
    /// Its hub has stopped.
    rig: Rig,
    /// The seconds that each thousand took to create.
    thousands: Vec<f64>,
    peak_memory: f64,
}

/// The subscription that takes one recipient's events from a load that is spread by `type`.
pub fn by_type(index: usize) -> Value {
    json!({"types": [recipient_name(index)]})
}

/// The same for a load that is spread by `subject`.
fn by_subject(index: usize) -> Value {
    json!({"types": ["transaction.posted"], "filters": [{"exact": {"subject": recipient_name(index)}}]})
}

impl Load {
    /// Each event is for one of `count` endpoints, and names it in this attribute.
    pub fn spread(&self, attribute: &str, count: usize) -> Self {
        let sample = self.sample.clone().with(attribute, recipient_name(0));
        Self { sample, audience: Audience::OneOf(count), ..self.clone() }
    }
}

impl Bench {
    /// Each subscription takes its own value of the attribute.
    async fn population(&mut self, key @ (attribute, thousands): (&'static str, usize)) -> Rc<Population> {
        if !self.populations.contains_key(&key) {
            let document = if attribute == "type" { by_type } else { by_subject };
            let (mut rig, data) = (Rig::start(Plan::default()).await, self.load(1).sample.data);
            let mut times = Vec::new();
            for _ in 0..thousands {
                let started = Instant::now();
                rig.subscribe_each(&rig.hub, self.sized(1000), document, &data).await;
                times.push(started.elapsed().as_secs_f64());
            }
            let peak_memory = usage::peak_resident(rig.hub.process.pid());
            rig.hub.stop().await;
            // Autovacuum would do this within a minute, but a copy forgets that it is due.
            rig.hub.setup.database.execute("ANALYZE subscriptions, lanes, lane_tails").await;
            self.populations.insert(key, Rc::new(Population { rig, thousands: times, peak_memory }));
        }
        self.populations[&key].clone()
    }

    /// A hub with this many thousands of subscriptions, and the load spread over them.
    async fn populated(
        &mut self,
        key @ (attribute, thousands): (&'static str, usize),
        load: &Load,
    ) -> (Rig, Load) {
        (self.population(key).await.rig.copy().await, load.spread(attribute, thousands * self.sized(1000)))
    }

    pub async fn create(&mut self) {
        let population = self.population(("type", 10)).await;
        let (times, peak) = (&population.thousands, population.peak_memory);
        let beside = format!("the first: {:.0} ms", 1e3 * times[0]);
        self.report.at_most("create: the last thousand", 1e3 * times[9], 2e3 * times[0], "ms", beside);
        self.report.note(format!("all: {:.1} s; peak: {peak:.0} MiB", times.iter().sum::<f64>()));
        self.report.memory("create", peak);
    }

    pub async fn quiet(&mut self) {
        let load = self.steady_load(300);
        let one = self.steady(&Rig::serving(&load).await, &load).await;
        let (rig, load) = self.populated(("type", 3), &load).await;
        let many = self.steady(&rig, &load).await;
        self.report.latency("quiet", &many, ("one subscription", &one), 2.0 * one.p99);
    }

    pub async fn busy(&mut self, case: &str, is_split: bool) {
        let measure = async |bench: &Self, mut rig: Rig, load: &Load| {
            if is_split {
                rig.split_roles().await;
            }
            [bench.steady(&rig, load).await]
        };
        let load = self.steady_load(1000);
        let one = measure(self, Rig::serving(&load).await, &load).await;
        let (rig, load) = self.populated(("type", 10), &load).await;
        let many = measure(self, rig, &load).await;

        self.report.latency(case, &many[0], ("one subscription", &one[0]), 50.0);
        self.report.cpu(case, &many, ("one subscription", &one), 1.5);
        let [hub, postgres, _] = cpu_micros(&many);
        let percent = (hub + postgres) * many[0].rate() / 1e4;
        self.report.at_most(&format!("{case}: CPU in all"), percent, 140.0, "% of a core", String::new());
    }

    pub async fn spread(&mut self) {
        let (rig, load) = self.populated(("type", 3), &self.load(1)).await;
        self.against_one("spread", &rig, &load, 0.6).await;
    }

    pub async fn exact(&mut self) {
        let (rig, load) = self.populated(("subject", 10), &self.load(1)).await;
        self.against_one("exact", &rig, &load, 0.5).await;
    }

    /// Each run has a new hub, which has claimed no lane and has no connection to the receiver.
    pub async fn cold(&mut self) {
        for (case, key, load) in [
            ("cold spread", ("type", 3), self.load(1)),
            ("cold exact", ("subject", 10), self.load(1)),
            ("cold quiet", ("type", 3), self.steady_load(300)),
            ("cold busy", ("type", 10), self.steady_load(1000)),
        ] {
            let mut runs = Vec::new();
            for _ in 0..if load.pace.is_some() { 1 } else { self.options.runs } {
                let (rig, load) = self.populated(key, &load).await;
                runs.push(rig.run(&load).await);
            }
            self.report.costs(case, &runs);
            if case == "cold spread" {
                self.report.at_most(
                    "cold spread: p99",
                    median(&runs, |run| run.p99),
                    250.0,
                    "ms",
                    String::new(),
                );
            }
        }
    }
}
