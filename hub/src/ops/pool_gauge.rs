//! The gauge of the connections to Postgres. It follows the store through failovers.

use opentelemetry::{KeyValue, metrics::Meter};
use tokio::sync::watch;

use crate::store::Store;

pub fn observe_pool(store: watch::Receiver<Store>, meter: &Meter) {
    let gauge = meter.u64_observable_gauge("streaming_hub_pool_connections").with_callback(move |gauge| {
        let pool = store.borrow().pool_state();
        let (open, idle) = (u64::from(pool.open), pool.idle as u64);
        for (state, count) in [("used", open.saturating_sub(idle)), ("idle", idle), ("max", pool.max.into())]
        {
            gauge.observe(count, &[KeyValue::new("state", state)]);
        }
    });
    gauge.build();
}
