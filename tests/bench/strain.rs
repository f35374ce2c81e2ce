//! The cases that put a hub under a lasting strain.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use hub_tests::json;

use crate::{Bench, event::Audience, load::Load, report::median, rig::Rig, run::Run};

/// The backlog is spread over this many paused subscriptions. Each run of the drain resumes one.
const PAUSED: usize = 11;

impl Bench {
    pub async fn backlog(&mut self) {
        let load = self.load(1);
        let rig = Rig::serving(&load).await;

        let held = Load {
            sample: load.sample.clone().of_type("held"),
            audience: Audience::Each(1..1 + PAUSED),
            events: self.sized(1_000_000).div_ceil(PAUSED),
            ..load.clone()
        };
        let paused = rig.subscribe(PAUSED, json!({"types": ["held"]}), &held.sample.data).await;
        for subscription in &paused {
            rig.hub.act(subscription, "pause").await;
        }
        rig.publish(&held).await;
        let owed =
            rig.number("SELECT sum(tail - cursor)::float8 FROM lanes JOIN lane_tails USING (lane)").await;
        assert_eq!(owed as usize, held.events * PAUSED);

        let plain = self.against_one("backlog: new events", &rig, &load, 0.8).await;
        let resumed = Cell::new(0);
        let drain = async || {
            let index = resumed.replace(resumed.get() + 1);
            let resume = async {
                let started = Instant::now();
                rig.hub.act(&paused[index], "resume").await;
                vec![started; held.events]
            };
            [rig.time(&Load { audience: Audience::Each(index + 1..index + 2), ..held.clone() }, 0, resume)
                .await]
        };
        let [drained] = self.take_turns(drain).await;
        self.report.share("backlog: draining", &drained, ("one", &plain), 0.8);
    }

    pub async fn long(&mut self) {
        let usual = self.load(1);
        let rig = Rig::serving(&usual).await;
        let [before] = self.take_turns(async || [rig.run(&usual).await]).await;
        let (load, mut runs) = (Load { events: 10 * usual.events, ..usual }, Vec::<Run>::new());
        while runs.len() < self.options.runs.into() && runs.iter().all(|run| run.cut_off.is_none()) {
            runs.push(rig.run(&load).await);
        }
        self.report.share("long", &runs, ("one", &before), 0.8);
        self.look_back(&rig, rig.next_number()).await;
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
        self.report.costs("long: replay", &[rig.time(&Load { events, ..self.load(1) }, 0, replay).await]);
    }

    pub async fn vacuum(&mut self) {
        let load = self.load(1);
        let rig = Rig::serving(&load).await;
        // An open transaction with an id keeps vacuum from removing any row that dies after it.
        let _horizon = rig.hub.setup.database.lock("SELECT pg_current_xact_id()").await;
        let end = Instant::now() + Duration::from_secs(self.sized(600) as u64);
        while Instant::now() < end {
            let run = rig.run(&load).await;
            eprintln!("  {:.0}/s", run.rate());
            if run.cut_off.is_some() {
                return self.report.costs("vacuum", &[run]);
            }
        }
        self.against_one("vacuum", &rig, &load, 0.8).await;
    }
}
