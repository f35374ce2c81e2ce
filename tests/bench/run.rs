//! One timed run: what arrived, how soon, and what that used.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    load::{GRACE, Load},
    receiver::Receiver,
    rig::Rig,
    tally::Endpoint,
    usage,
};

/// CPU time in seconds, WAL in bytes, and the deliveries that the hub has recorded.
#[derive(Clone, Copy, Default)]
pub struct Used {
    pub hub: f64,
    pub postgres: f64,
    pub bench: f64,
    pub wal: f64,
    pub recorded: f64,
}

pub struct Run {
    pub deliveries: usize,
    pub duplicates: usize,
    pub requests: usize,
    pub is_tls: bool,
    /// What had been seen by then, if the run did not finish in its time.
    pub cut_off: Option<String>,
    /// From the first publish to the last unique delivery, or to the cut-off.
    pub elapsed: Duration,
    /// From publish to receipt, in milliseconds. A delivery that never came counts until the cut-off.
    pub p50: f64,
    pub p99: f64,
    pub used: Used,
    /// The largest replica's, in MiB. The floor has none.
    pub peak_memory: Option<f64>,
}

impl Run {
    /// Waits for every delivery of the events that were `published`. What was used is left to the caller.
    pub async fn received(receiver: &Receiver, published: &[Instant], deadline: Instant) -> Self {
        let expected = receiver.tally.lock().arrivals.len();
        receiver.reach(expected, deadline).await;
        let (tally, now) = (receiver.tally.lock(), Instant::now());
        let by_event = tally.arrivals.chunks(tally.audience.width()).zip(published);
        let mut latencies: Vec<_> = by_event
            .flat_map(|(arrivals, sent)| arrivals.iter().map(move |at| at.unwrap_or(now) - *sent))
            .collect();
        let [p50, p99] = [50, 99].map(|share| {
            let rank = latencies.len() * share / 100;
            latencies.select_nth_unstable(rank).1.as_secs_f64() * 1e3
        });
        let elapsed = tally.arrivals.iter().map(|at| at.unwrap_or(now)).max().unwrap() - published[0];
        let (deliveries, sent) = (tally.unique, published.len());
        let seen = || format!("{deliveries} of {expected} deliveries in {elapsed:.0?}, {sent} events sent");
        Self {
            deliveries,
            duplicates: tally.duplicates,
            requests: tally.requests,
            is_tls: receiver.is_tls(),
            cut_off: (deliveries < expected).then(seen),
            elapsed,
            p50,
            p99,
            used: Used::default(),
            peak_memory: None,
        }
    }

    pub fn rate(&self) -> f64 {
        self.deliveries as f64 / self.elapsed.as_secs_f64()
    }
}

/// The load generator posting straight to the receiver. The load is for one endpoint.
pub async fn floor(load: &Load) -> Run {
    let (receiver, before) = (Receiver::plain(), usage::own_cpu());
    receiver.tally.lock().endpoints.push(Endpoint { secret: None, data: Arc::new(load.sample.data.clone()) });
    receiver.tally.lock().expect(0..load.events, &load.audience);
    let deadline = Instant::now() + load.limit();
    let run =
        Run::received(&receiver, &load.post(&receiver.endpoint_url(0), "none", 0).await, deadline).await;
    Run { used: Used { bench: usage::own_cpu() - before, ..Used::default() }, ..run }
}

impl Rig {
    /// Publishes the load, and waits for its audience to receive it.
    pub async fn run(&self, load: &Load) -> Run {
        self.time(load, self.next_number(), self.publish(load)).await
    }

    /// The same for events that are numbered from `first`, and that `publish` sets going in its own way.
    pub async fn time(&self, load: &Load, first: usize, publish: impl Future<Output = Vec<Instant>>) -> Run {
        self.receiver.tally.lock().expect(first..first + load.events, &load.audience);
        let (before, deadline) = (self.used().await, Instant::now() + load.limit());
        self.account(Run::received(&self.receiver, &publish.await, deadline).await, before).await
    }

    /// Adds what was used since `before`, which counts until the hub has recorded every delivery too.
    pub async fn account(&self, mut run: Run, before: Used) -> Run {
        let deadline = Instant::now() + GRACE;
        while run.cut_off.is_none() && self.recorded().await < before.recorded + run.deliveries as f64 {
            if Instant::now() > deadline {
                run.cut_off = Some(format!("every delivery came, but not all were recorded in {GRACE:?}"));
            }
            tokio::time::sleep(Duration::from_millis(25)).await;
        }
        let after = self.used().await;
        let used = Used {
            hub: after.hub - before.hub,
            postgres: after.postgres - before.postgres,
            bench: after.bench - before.bench,
            wal: after.wal - before.wal,
            recorded: after.recorded - before.recorded,
        };
        Run { used, peak_memory: Some(self.peak_memory()), ..run }
    }

    async fn recorded(&self) -> f64 {
        self.number("SELECT coalesce(sum(delivered), 0)::float8 FROM delivery_counts").await
    }

    pub async fn used(&self) -> Used {
        Used {
            recorded: self.recorded().await,
            wal: self.number("SELECT (pg_current_wal_insert_lsn() - '0/0')::float8").await,
            hub: self.pids().map(usage::cpu).sum(),
            postgres: usage::cpu_with_children(self.cluster.pid()),
            bench: usage::own_cpu(),
        }
    }
}
