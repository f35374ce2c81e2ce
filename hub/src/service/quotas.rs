//! Holds each tenant to its `events_per_second` and `bytes_per_day`.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicI64, Ordering::Relaxed},
};

use chrono::{Days, NaiveTime};
use moka::sync::Cache;
use opentelemetry::{KeyValue, metrics::Counter};

use super::{prelude::*, rates::Request};
use crate::subscription::TenantLimits;

/// A replica reads a tenant's bytes this often, and in between adds those that it takes itself.
const BYTES_READ_EVERY: Duration = Duration::from_millis(500);

/// What one request brings for one tenant that has a limit.
struct Demand {
    limits: TenantLimits,
    events: u32,
    bytes: i64,
}

pub struct Quotas {
    store: Store,
    ingest: Ingest,
    limits: Arc<RequestLimits>,
    bytes_today: Cache<TenantId, Arc<AtomicI64>>,
    refusals: Counter<u64>,
}

impl Quotas {
    pub fn new(Parts { store, meter, .. }: Parts, ingest: Ingest, limits: Arc<RequestLimits>) -> Self {
        let bytes_today = Cache::builder().max_capacity(10_000).time_to_live(BYTES_READ_EVERY).build();
        let refusals = meter.u64_counter("streaming_hub_over_limit_total").build();
        Self { store, ingest, limits, bytes_today, refusals }
    }

    /// Refuses all the events if one of their tenants is over a limit.
    pub async fn admit_events(&self, events: &[Arc<Event>]) -> Result<()> {
        let mut demands = HashMap::<&TenantId, Demand>::new();
        for run in events.chunk_by(|a, b| a.tenant() == b.tenant()) {
            let limits = self.ingest.limits_of(run[0].tenant());
            if limits.events_per_second.or(limits.bytes_per_day).is_some() {
                let demand = demands.entry(run[0].tenant()).or_insert(Demand { limits, events: 0, bytes: 0 });
                demand.events += run.len() as u32;
                demand.bytes += run.iter().map(|event| event.bytes() as i64).sum::<i64>();
            }
        }
        if demands.is_empty() { Ok(()) } else { Box::pin(self.admit(demands)).await }
    }

    /// A replay's jobs count once they are made.
    pub async fn admit_replay(&self, tenant: &TenantId) -> Result<()> {
        let limits = TenantLimits { events_per_second: None, ..self.ingest.limits_of(tenant) };
        self.admit([(tenant, Demand { limits, events: 0, bytes: 0 })].into()).await
    }

    async fn admit(&self, demands: HashMap<&TenantId, Demand>) -> Result<()> {
        let by_bytes =
            demands.iter().filter_map(|(tenant, demand)| Some((*tenant, demand.limits.bytes_per_day?)));
        let (tenants, most_bytes): (Vec<_>, Vec<_>) = by_bytes.unzip();
        let used = self.bytes_used(&tenants).await?;
        if let Some(at) = (0..tenants.len()).find(|at| used[*at].load(Relaxed) >= most_bytes[*at]) {
            let (now, tenant, most) = (Utc::now(), tenants[at], most_bytes[at]);
            let midnight = (now.date_naive() + Days::new(1)).and_time(NaiveTime::MIN).and_utc();
            let detail = format!(
                "the tenant `{tenant}` has used its {most} bytes for today, which ends at midnight UTC"
            );
            return Err(self.refuse("bytes_per_day", detail, (midnight - now).to_std().unwrap_or_default()));
        }

        // A request that one tenant's limit refuses must not spend another's, so all are asked first.
        let trials = demands.iter().filter(|_| demands.len() > 1).map(|demand| (demand, true));
        for ((tenant, Demand { limits, events, .. }), is_trial) in
            Vec::from_iter(trials.chain(demands.iter().map(|demand| (demand, false))))
        {
            let Some(rate) = limits.events_per_second else { continue };
            let cost = Duration::from_nanos(1_000_000_000 * u64::from(*events) / rate as u64);
            let request = Request { limit: "events", cost, bucket: Duration::from_secs(1), rate, is_trial };
            if let Err(wait) = self.limits.rates.take(tenant, request).await {
                let detail = format!("the tenant `{tenant}` may have {rate} events a second");
                return Err(self.refuse("events_per_second", detail, wait));
            }
        }

        for (tenant, used) in tenants.iter().zip(used) {
            used.fetch_add(demands[tenant].bytes, Relaxed);
        }
        Ok(())
    }

    /// In the order given. Those that are not known are read in one query.
    async fn bytes_used(&self, tenants: &[&TenantId]) -> Result<Vec<Arc<AtomicI64>>> {
        let mut used = Vec::from_iter(tenants.iter().map(|tenant| self.bytes_today.get(*tenant)));
        let unknown = Vec::from_iter((0..tenants.len()).filter(|at| used[*at].is_none()));
        if !unknown.is_empty() {
            let read =
                bounded(self.store.bytes_today(&Vec::from_iter(unknown.iter().map(|at| tenants[*at]))))
                    .await?;
            for (at, bytes) in unknown.into_iter().zip(read) {
                used[at] = Some(self.bytes_today.get_with_by_ref(tenants[at], || Arc::new(bytes.into())));
            }
        }
        Ok(used.into_iter().flatten().collect())
    }

    fn refuse(&self, limit: &'static str, detail: String, wait: Duration) -> Error {
        self.refusals.add(1, &[KeyValue::new("limit", limit)]);
        Error::over_limit(format!("{detail} (`limits.{limit}`); nothing of this request was stored"), wait)
    }
}
