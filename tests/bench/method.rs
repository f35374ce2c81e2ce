//! What the cases share: the usual loads, and how runs are warmed up, repeated and compared.

use std::time::Duration;

use crate::{
    Bench,
    event::{Audience, DATA_BYTES, Sample},
    load::Load,
    rig::Rig,
    run::Run,
};

const STEADY_SECONDS: usize = 12;

impl Bench {
    pub fn sized(&self, count: usize) -> usize {
        (count * usize::from(self.options.size)).div_ceil(100)
    }

    /// A few seconds' work for a hub with this many subscriptions to each event.
    pub fn load(&self, subscriptions: usize) -> Load {
        Load {
            sample: Sample::of_size(DATA_BYTES),
            audience: Audience::Each(0..subscriptions),
            subjects: None,
            events: self.sized(if subscriptions == 1 { 40_000 } else { 80_000 / subscriptions }),
            connections: self.options.connections.into(),
            pace: None,
        }
    }

    /// `rate` events a second, for one subscription.
    pub fn steady_load(&self, rate: usize) -> Load {
        let pace = Some(Duration::from_secs(1) / rate as u32);
        Load { events: self.sized(rate * STEADY_SECONDS), pace, ..self.load(1) }
    }

    /// Warms up until every subscription has had an event, and then measures one unbroken run. A median of
    /// several would hide a stall, and work that the hub puts off would fall between them.
    pub async fn steady(&self, rig: &Rig, load: &Load) -> Run {
        let events = match load.audience {
            Audience::OneOf(count) => count,
            Audience::Each(_) => load.events.div_ceil(STEADY_SECONDS),
        };
        let mut warm_up = rig.run(&Load { events, ..load.clone() }).await;
        let Some(seen) = &mut warm_up.cut_off else { return rig.run(load).await };
        seen.push_str(", in the warm-up");
        warm_up
    }

    /// Does a round to warm up, and then those that count, and returns the runs of each contender. They take
    /// turns so that a slow spell of the machine falls on all. A round that is cut off is the only result.
    pub async fn take_turns<const N: usize>(&self, round: impl AsyncFn() -> [Run; N]) -> [Vec<Run>; N] {
        let mut all = std::array::from_fn(|_| Vec::new());
        for index in 0..=self.options.runs {
            let runs = round().await;
            if runs.iter().any(|run| run.cut_off.is_some()) {
                return runs.map(|run| vec![run]);
            } else if index > 0 {
                all.iter_mut().zip(runs).for_each(|(all, run)| all.push(run));
            }
        }
        all
    }

    /// The rig must reach `least` of the rate of a new hub with one subscription. Returns that hub's runs.
    pub async fn against_one(&mut self, case: &str, rig: &Rig, load: &Load, least: f64) -> Vec<Run> {
        let usual = self.load(1);
        let new = Rig::serving(&usual).await;
        let [one, runs] = self.take_turns(async || [new.run(&usual).await, rig.run(load).await]).await;
        self.report.share(case, &runs, ("one", &one), least);
        one
    }
}
