//! Listing a tenant's subscriptions, or those that fit a search.

use std::time::Instant;

use super::{HealthReports, HealthState, parameter, prelude::*, request_line::shown_url};

/// A URL may be sealed, so a search opens the subscriptions, this many at a time.
const CHUNK: i64 = 200;
/// A page of a search ends after this long.
const PAGE_TIME: Duration = Duration::from_secs(3);

keyword!(
    /// The `state` in a subscription's health, or its `status`.
    SubscriptionState {
        Idle = "idle", Healthy = "healthy", Degraded = "degraded", Failing = "failing",
        Active = "active", Paused = "paused", Disabled = "disabled"
    }
);

#[derive(Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct SubscriptionFilter {
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(inline)]
    pub state: Option<SubscriptionState>,
    /// Part of a name or of a URL, in any case.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    pub q: Option<String>,
}

pub struct SubscriptionLists {
    store: Store,
    health: Arc<HealthReports>,
}

impl SubscriptionLists {
    pub fn new(Parts { store, .. }: Parts, health: Arc<HealthReports>) -> Self {
        Self { store, health }
    }

    /// Newest first. With a filter, a page before the last may be short.
    pub async fn list(
        &self,
        caller: &Caller,
        filter: &SubscriptionFilter,
        page: Paging<Uuid>,
    ) -> Result<Page<Subscription>> {
        let (tenant, started, wanted) =
            (caller.require_reader()?, Instant::now(), filter.q.as_deref().map(str::to_lowercase));
        let state = filter.state.map(SubscriptionState::as_str).unwrap_or_default();
        let (status, health) = (state.parse::<Status>().ok(), state.parse::<HealthState>().ok());
        // Only what the caller may see is searched, or a secret could be guessed a letter at a time.
        let has_text = |Subscription { document: Document { name, sink, .. }, .. }: &Subscription,
                        wanted: &str| {
            let texts = [name.clone(), Some(sink.label()), shown_url(caller, sink, "")];
            texts.into_iter().flatten().any(|text| text.to_lowercase().contains(wanted))
        };
        let chunk = if filter.state.is_some() || wanted.is_some() { CHUNK } else { page.limit + 1 };
        let (mut after, mut found) = (page.cursor, Vec::new());
        loop {
            let mut rows = self.store.subscriptions(self.store.vault(), tenant, after, chunk).await?;
            after = rows.last().map(|last| last.id).filter(|_| rows.len() as i64 == chunk);
            rows.retain(|row| {
                status.is_none_or(|status| row.status == status)
                    && wanted.as_ref().is_none_or(|wanted| has_text(row, wanted))
            });
            found.extend(match health {
                Some(state) => self.health.in_state(caller, rows, state).await?,
                None => rows,
            });
            if found.len() as i64 > page.limit || after.is_none() {
                return Ok(Page::of(found, page.limit, |row| row.id, |row| row));
            } else if started.elapsed() > PAGE_TIME {
                return Ok(Page { items: found, next_cursor: after.map(|id| id.to_string()) });
            }
        }
    }
}
