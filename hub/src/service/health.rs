//! How a subscription is doing.

use super::{ReplayView, prelude::*, reach::Reach};
pub use crate::store::history::{counts::Bucket, health::HealthState};
use crate::{
    store::{history::counts::Counts, without_plugin_message},
    subscription::{Kind, Sink},
};

keyword!(Breaker { Closed = "closed", Open = "open" });

#[derive(Serialize, ToSchema)]
#[schema(as = Health)]
pub struct HealthView {
    pub status: Status,
    pub disabled_reason: Option<String>,
    /// Whether its events get through, whatever the status.
    pub state: HealthState,
    /// Why it is `degraded` or `failing`.
    pub state_reason: Option<String>,
    /// Nothing is sent before then, for instance because the receiver asked so with `Retry-After`.
    pub waiting_until: Option<DateTime<Utc>>,
    /// Also with no `waiting_until`, if jobs are held, or the operator does not allow the sink's host.
    pub waiting_reason: Option<String>,
    /// From `hub.subscription.failing` or `.disabled` until `.recovered`.
    pub failing: bool,
    /// Jobs that are not yet settled.
    pub backlog: i64,
    /// How long ago the hub received the event of the first of them.
    pub oldest_age_ms: Option<i64>,
    /// Failed jobs whose events `recover` would send again.
    pub outstanding: i64,
    /// Some job waits for a retry.
    #[serde(skip)]
    pub has_retries: bool,
    /// The time that the next seven fields cover.
    pub window: Span,
    /// From 0 to 1: the attempts that succeeded. Null with no attempts.
    pub success_rate: Option<f64>,
    /// The mean duration of those that succeeded.
    pub latency_ms: Option<f64>,
    pub delivered: i64,
    pub skipped: i64,
    /// The times that a job gave up or expired, whether or not its event was sent since.
    pub failed: i64,
    /// Attempts that did not succeed.
    pub errors: i64,
    /// Events on which a filter failed, other than for a missing attribute.
    pub filter_errors: i64,
    pub last_filter_error: Option<String>,
    pub breaker: Breaker,
    /// Replicas kept dying while they had this subscription, so it sends one job at a time.
    pub poisoned: bool,
    pub last_success_at: Option<DateTime<Utc>>,
    /// The first failure since the last success, or since its sink was changed.
    pub failing_since: Option<DateTime<Utc>>,
    pub last_error: Option<String>,
    pub last_error_at: Option<DateTime<Utc>>,
    /// The one that runs, or else the latest.
    pub replay: Option<ReplayView>,
    /// What will soon stop deliveries, or has: a client certificate that expires within 14 days, or a missing secret.
    pub warnings: Vec<String>,
}

/// A subscription as the operator sees it: with no secret, and nothing that quotes an event.
#[derive(Serialize, ToSchema)]
pub struct WatchedSubscription {
    pub id: Uuid,
    pub tenant: String,
    pub name: Option<String>,
    pub status: Status,
    /// Of its sink.
    pub kind: Kind,
    /// Those that its sink names.
    pub hosts: Vec<String>,
    pub health: HealthView,
}

pub struct HealthReports {
    config: Arc<Config>,
    store: Store,
    vault: Arc<Vault>,
    tenants: Arc<Tenants>,
    reach: Reach,
}

impl HealthReports {
    pub fn new(parts: Parts) -> Self {
        let (reach, Parts { config, store, vault, tenants, .. }) = (Reach::new(parts.clone()), parts);
        Self { config, store, vault, tenants, reach }
    }

    /// Outcomes over time. `shape` is the hours in one bucket, and the number of buckets.
    pub async fn buckets(
        &self,
        caller: &Caller,
        of: &Subscription,
        shape: (i32, i32),
    ) -> Result<Vec<Bucket>> {
        caller.require_viewer(of)?;
        Ok(self.store.buckets(of.lane, shape).await?)
    }

    pub async fn get(&self, caller: &Caller, subscription: &Subscription) -> Result<HealthView> {
        caller.require_viewer(subscription)?;
        self.of(subscription, caller.standing()).await
    }

    /// Those of the caller's subscriptions that have this `state`.
    pub(super) async fn in_state(
        &self,
        caller: &Caller,
        all: Vec<Subscription>,
        wanted: HealthState,
    ) -> Result<Vec<Subscription>> {
        let (standing, mut found) = (caller.standing(), Vec::new());
        let lanes = Vec::from_iter(all.iter().map(|one| (one.lane, standing.hold_on(&one.document.sink))));
        let states = self.store.states(&lanes).await?;
        for one in all {
            let state = match states.get(&one.lane) {
                Some(HealthState::Idle | HealthState::Healthy)
                    if self.reach.miss(&one, standing).await?.is_some() =>
                {
                    Some(HealthState::Degraded)
                }
                state => state.copied(),
            };
            found.extend((state == Some(wanted)).then_some(one));
        }
        Ok(found)
    }

    /// The subscriptions of every tenant, or of one, newest first.
    pub async fn of_all(
        &self,
        caller: &Caller,
        tenant: Option<&TenantId>,
        only_failing: bool,
        page: Paging<i64>,
    ) -> Result<Page<WatchedSubscription>> {
        caller.require_any(&[Scope::Admin, Scope::Manage])?;
        let lanes = self
            .store
            .lanes_of(tenant, only_failing, page.cursor.unwrap_or(i64::MAX), page.limit + 1)
            .await?;
        let (Page { items: lanes, next_cursor }, mut items) =
            (Page::of(lanes, page.limit, |lane| lane.0, |lane| lane), Vec::new());
        for lane in lanes {
            let Some(subscription) = self.store.readable_subscription(&self.vault, lane).await? else {
                continue;
            };
            let standing =
                self.tenants.standing(&subscription.tenant).await.map_err(|error| Error::from(&*error))?;
            let mut health = match self.of(&subscription, &standing).await {
                // It has been deleted since it was listed.
                Err(error) if error.status == StatusCode::NOT_FOUND => continue,
                health => health?,
            };
            health.last_error = health.last_error.map(without_plugin_message);
            health.disabled_reason = health.disabled_reason.map(without_plugin_message);
            let Subscription { id, tenant, status, document, .. } = subscription;
            let (kind, hosts) =
                (document.sink.kind(), document.sink.hosts().into_iter().map(|(_, host)| host).collect());
            items.push(WatchedSubscription {
                id,
                tenant: tenant.to_string(),
                name: document.name,
                status,
                kind,
                hosts,
                health,
            });
        }
        Ok(Page { items, next_cursor })
    }

    async fn of(&self, subscription: &Subscription, standing: &Standing) -> Result<HealthView> {
        let Self { store, config, .. } = self;
        // First, so that a replay which shows as done has all its jobs in the backlog or behind it.
        let replay = store.current_replay(subscription.lane).await?.map(ReplayView::from);
        let forbidden = standing.hold_on(&subscription.document.sink);
        let health = store.health(subscription.lane, config.health.window, forbidden.as_deref()).await?;
        let mut health = health.ok_or_else(|| Error::not_found("subscription"))?;
        if health.state != HealthState::Failing
            && let Some(miss) = self.reach.miss(subscription, standing).await?
        {
            (health.state, health.state_reason) = (HealthState::Degraded, Some(miss));
        }

        let Counts { delivered, skipped, failed, errors, duration_ms } = health.counts;
        let ratio = |part: i64, whole: i64| (whole > 0).then(|| part as f64 / whole as f64);
        let breaker = if health.is_breaker_open() { Breaker::Open } else { Breaker::Closed };
        Ok(HealthView {
            status: subscription.status,
            disabled_reason: subscription.disabled_reason.clone(),
            state: health.state,
            state_reason: health.state_reason,
            waiting_until: health.wait_until,
            waiting_reason: health.hold.or(health.wait),
            failing: health.is_announced,
            backlog: health.backlog,
            outstanding: health.outstanding,
            has_retries: health.has_retries,
            oldest_age_ms: health.oldest_age_ms.map(|age| age.max(0)),
            window: Span(config.health.window),
            success_rate: ratio(delivered, delivered + errors),
            latency_ms: ratio(duration_ms, delivered).filter(|_| !subscription.document.sink.is_pull()),
            delivered,
            skipped,
            failed,
            errors,
            filter_errors: health.filter_errors,
            last_filter_error: health.last_filter_error,
            breaker,
            poisoned: health.lapses as u32 >= config.dispatch.poison_threshold,
            last_success_at: health.last_success_at,
            failing_since: health.failing_since,
            last_error: health.last_error,
            last_error_at: health.last_error_at,
            replay,
            warnings: self.warnings(&subscription.document.sink, standing),
        })
    }

    fn warnings(&self, sink: &Sink, standing: &Standing) -> Vec<String> {
        let operators = match sink {
            Sink::Webhook(webhook) if webhook.tls.is_none() => {
                standing.rules.tls_for(&webhook.url, None, self.config.sink_tls.as_ref())
            }
            _ => None,
        };
        let operators = operators
            .and_then(|tls| tls.warning(Utc::now()))
            .map(|warning| format!("{warning}; it is the operator's"));
        sink.warnings(Utc::now()).into_iter().chain(operators).collect()
    }
}
