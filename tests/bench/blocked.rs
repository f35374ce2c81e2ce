//! The case of a Postgres that takes no writes, while producers time out and send the largest requests again.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use bytes::Bytes;
use futures_util::future::{join, join_all};
use hub_tests::{Client, Reply, json};
use reqwest::Method;
use tokio::time::{sleep, timeout};

use crate::{
    Bench,
    event::{self, Audience, Sample},
    load::Load,
    rig::{Plan, Rig},
    run::Run,
    usage,
};

/// The chart's limit. The block is lifted early at twice this, to spare the machine.
const MEMORY_MIB: f64 = 512.0;

/// Eight events of nearly 2 MiB are the largest events in the largest batch.
const BATCH_EVENTS: usize = 8;
const EVENT_BYTES: usize = (2 << 20) - 1024;

const PRODUCER_TIMEOUT: Duration = Duration::from_secs(2);
const RESEND_AFTER: Duration = Duration::from_millis(250);

impl Bench {
    pub async fn blocked(&mut self) {
        let free = self.largest_requests(Duration::ZERO).await;
        let blocked = self.largest_requests(Duration::from_millis(self.sized(60_000) as u64)).await;
        let beside = format!("not blocked: {:.1} MiB", free.peak_memory.unwrap());
        self.report.at_most("blocked: memory", blocked.peak_memory.unwrap(), MEMORY_MIB, "MiB", beside);
        self.report.costs_alone("blocked", &[blocked]);
        self.report.costs("  beside not blocked", &[free]);
    }

    /// Each tenant has one subscription and one batch, which it sends until the hub accepts it.
    async fn largest_requests(&self, block: Duration) -> Run {
        let (rig, tenants) = (Rig::start(Plan::default()).await, self.sized(16));
        let (sample, audience) = (Sample::of_size(EVENT_BYTES), Audience::OneOf(tenants));
        let load = Load { sample, audience, events: tenants * BATCH_EVENTS, ..self.load(1) };
        let mut batches = Vec::new();
        for index in 0..tenants {
            let name = format!("tenant-{index}");
            let tenant = rig.hub.tenant(&name).await;
            rig.subscribe_each(&tenant, 1, |_| json!({}), &load.sample.data).await;
            let numbers = (0..load.events).filter(|number| event::recipient(*number, tenants) == index);
            let event = |number| load.sample.clone().with("tenantid", &name).with("id", event::id(number));
            let events: Vec<_> = numbers.map(|number| event(number).structured()).collect();
            batches.push((tenant, Bytes::from(format!("[{}]", events.join(",")))));
        }

        let publish = async {
            let lock = rig.hub.setup.database.lock("LOCK TABLE event_inbox IN SHARE MODE").await;
            let (started, is_blocked) = (Instant::now(), Cell::new(true));
            let unblock = async {
                while started.elapsed() < block && usage::resident(rig.hub.process.pid()) < 2.0 * MEMORY_MIB {
                    sleep(Duration::from_millis(100)).await;
                }
                is_blocked.set(false);
                drop(lock);
            };
            let producers = join_all(batches.iter().map(|(tenant, batch)| send(tenant, batch, &is_blocked)));
            let _ = timeout(load.limit(), join(unblock, producers)).await;
            vec![started; load.events]
        };
        rig.time(&load, 0, publish).await
    }
}

/// Once Postgres is free the producer waits for its answer, so that the case comes to an end.
async fn send(tenant: &Client, batch: &Bytes, is_blocked: &Cell<bool>) {
    loop {
        let mut request = tenant.request(Method::POST, "/v1/events").body(batch.clone());
        request = request.header("content-type", "application/cloudevents-batch+json");
        if is_blocked.get() {
            request = request.timeout(PRODUCER_TIMEOUT);
        }
        if let Some(reply) = Reply::try_to(request).await.ok().filter(|reply| reply.status != 503) {
            reply.expect(202);
            assert!(!is_blocked.get(), "a batch was accepted while Postgres was blocked");
            return;
        }
        sleep(RESEND_AFTER).await;
    }
}
