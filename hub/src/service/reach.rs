//! Finds the subscriptions whose events have moved to a major that they cannot take. Such an event makes no job, so
//! nothing else would show that they get nothing.

use std::ops::ControlFlow;

use moka::future::Cache;

use super::prelude::*;

/// How many of a tenant's latest events are looked at.
const LATEST: usize = 200;
/// A list asks for many subscriptions of one tenant, so those events are kept for a moment.
const KEPT_FOR: Duration = Duration::from_secs(1);
const KEPT_BYTES: u64 = 4 << 20;
/// A producer that sends each event in two versions sends both within this time.
const TWINS_APART: Duration = Duration::from_secs(60);

/// Without their large data, newest first, each with the time when the hub received it.
type Latest = Arc<[(DateTime<Utc>, Event)]>;

pub struct Reach {
    store: Store,
    plugins: Arc<Host>,
    catalog: Arc<Catalog>,
    latest: Cache<TenantId, Latest>,
}

fn reason(key: &str, wanted: u32, offered: u32) -> String {
    format!(
        "`{key:.200}` now comes only in version {offered}, and its producer has no converter that makes version {wanted}"
    )
}

impl Reach {
    pub fn new(Parts { store, plugins, catalog, .. }: Parts) -> Self {
        let bytes = |_: &_, latest: &Latest| {
            latest.iter().map(|(_, event)| event.size() as u32).sum::<u32>().max(256)
        };
        let latest = Cache::builder().time_to_live(KEPT_FOR).max_capacity(KEPT_BYTES).weigher(bytes).build();
        Self { store, plugins, catalog, latest }
    }

    /// Why the subscription misses some type, by the catalog or by its tenant's latest events.
    pub async fn miss(&self, of: &Subscription, standing: &Standing) -> Result<Option<String>> {
        let (Document { types, source, .. }, rules) = (&of.document, &standing.rules);
        // The operator's rules may hold a tenant to a major too.
        let majors = Vec::from_iter(
            types.iter().chain(rules.types.iter().flatten()).filter_map(|selector| selector.major),
        );
        if majors.is_empty() {
            return Ok(None);
        }
        let catalog = self.catalog.snapshot();
        if let Some((key, wanted, offered)) = catalog.out_of_reach(types, source.as_deref(), rules) {
            return Ok(Some(reason(key, wanted, offered)));
        }

        let (latest, lowest) = (self.latest(&of.tenant).await?, majors.iter().copied().min());
        if latest.iter().all(|(_, event)| event.major() <= lowest) {
            return Ok(None);
        }
        let converters = self.plugins.converters().await?;
        let takes = |event: &Event, major| {
            types.iter().any(|selector| selector.selects_as(event, Some(major)))
                && rules.allows_as(event, Some(major))
        };
        let is_taken = |event: &Event| {
            converters.by_type.majors_of(event).into_iter().flatten().any(|major| takes(event, major))
        };
        let name = |event: &Event| event.event_key().unwrap_or_else(|| event.kind().into());
        let mut judged = std::collections::HashSet::new();
        for (at, event) in
            latest.iter().filter(|(_, event)| source.as_ref().is_none_or(|own| own == event.source()))
        {
            let Some(offered) = event.major().filter(|_| judged.insert((event.source(), name(event)))) else {
                continue;
            };
            let lower = majors.iter().copied().filter(|wanted| *wanted < offered);
            let Some(wanted) =
                lower.filter(|wanted| takes(event, *wanted)).max().filter(|_| !is_taken(event))
            else {
                continue;
            };
            let is_twin = |other: &Event| {
                let is_same = ["subject", "time"].iter().all(|name| event.get(name) == other.get(name));
                catalog.offers(event, wanted) || (is_same && event.get("subject").is_some())
            };
            let mut recent =
                latest.iter().filter(|(then, _)| *then + TWINS_APART > *at).map(|(_, other)| other);
            if !recent.any(|other| {
                other.source() == event.source()
                    && name(other) == name(event)
                    && is_taken(other)
                    && is_twin(other)
            }) {
                return Ok(Some(reason(&name(event), wanted, offered)));
            }
        }
        Ok(None)
    }

    async fn latest(&self, tenant: &TenantId) -> Result<Latest> {
        let read = async {
            let (mut latest, mut bytes) = (Vec::new(), 0);
            let walk = self.store.walk_latest(tenant, LATEST, |stored, event| {
                bytes += event.size() as u64;
                latest.extend((!event.is_system()).then(|| (stored.place.received_at, event.clone())));
                if bytes < KEPT_BYTES / 4 { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            });
            walk.await.map(|()| latest.into())
        };
        self.latest.try_get_with_by_ref(tenant, Box::pin(read)).await.map_err(|error| Error::from(&*error))
    }
}
