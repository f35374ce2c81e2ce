//! Erasing a subject's events, or one event. `periodic::erasures` carries out what is started here.

use super::{meant::Meant, prelude::*};
use crate::{
    event::key_of,
    store::events::erasures::{Erasure, MAX_ERASURES, Target},
    subscription::Rules,
};

keyword!(ErasureStatus { Running = "running", Done = "done" });

/// Either `subject`, or `source` and `id`.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ErasureRequest {
    pub subject: Option<String>,
    pub source: Option<String>,
    pub id: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Erasure)]
pub struct ErasureView {
    pub id: Uuid,
    pub status: ErasureStatus,
    /// The events that it has erased so far.
    pub erased: i64,
    /// It covers the events that the hub had received by then.
    pub requested_at: DateTime<Utc>,
    pub finished_at: Option<DateTime<Utc>>,
    /// Once it is done: the rejected records and dead letters that fit it, and that it kept because they name no tenant.
    pub unowned_records: i64,
    /// The paths of those, up to 100 of each kind. DELETE each one that is this tenant's.
    pub unowned: Vec<String>,
}

impl From<Erasure> for ErasureView {
    fn from(erasure: Erasure) -> Self {
        let Erasure { id, erased, requested_at, finished_at, unowned_records, .. } = erasure;
        let status = if finished_at.is_some() { ErasureStatus::Done } else { ErasureStatus::Running };
        let rejected = erasure.unowned_rejected.iter().map(|id| format!("/admin/rejected/{id}"));
        let dead_letters = erasure.unowned_dead_letters.iter().map(|id| format!("/admin/dlq/{id}"));
        let unowned = rejected.chain(dead_letters).collect();
        Self { id, status, erased, requested_at, finished_at, unowned_records, unowned }
    }
}

pub struct Erasures {
    store: Store,
    tenants: Arc<Tenants>,
}

impl Erasures {
    pub fn new(Parts { store, tenants, .. }: Parts) -> Self {
        Self { store, tenants }
    }

    pub async fn start(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        id: Uuid,
        request: ErasureRequest,
    ) -> Result<ErasureView> {
        caller.require(Scope::Manage)?;
        let given = [("subject", &request.subject), ("source", &request.source), ("id", &request.id)];
        let is_unusable = |text: &String| text.trim().is_empty() || text.contains(char::is_control);
        if let Some((field, _)) = given.iter().find(|(_, text)| text.as_ref().is_some_and(is_unusable)) {
            return Err(Error::invalid(field, "may not be empty, or have a control character"));
        }
        let (target, is_found) = match (&request.subject, &request.source, &request.id) {
            (Some(subject), None, None) => {
                let meant = Meant { store: &self.store, tenant, rules: &Rules::default() };
                (Target::Subject(subject.clone()), meant.subject(Some(subject)).await? == Some(subject))
            }
            (None, Some(source), Some(id)) => {
                let key = key_of(tenant.as_str(), source, id);
                (Target::Event { source: source.clone(), id: id.clone() }, self.store.has_event(key).await?)
            }
            _ => return Err(Error::invalid("", "give either `subject`, or `source` and `id`")),
        };
        // An erasure cannot be undone, so it never guesses that spaces are a slip.
        let has_spaces = |text: &String| text != text.trim();
        let spaced = given.iter().find(|(_, text)| text.as_ref().is_some_and(has_spaces));
        if let Some((field, _)) = spaced.filter(|_| !is_found) {
            return Err(Error::invalid(field, "has spaces around it, and no event has it with those"));
        }
        super::tenants::require_known(&self.store, tenant).await?;
        if self.tenants.standing_now(tenant).await?.status.is_deleted() {
            return Err(super::tenants::deleted());
        }
        let too_many =
            || Error::conflict(format!("{MAX_ERASURES} erasures of this tenant are running: wait for one"));
        self.store
            .start_erasure(caller.actor(), tenant, id, &target)
            .await?
            .map(ErasureView::from)
            .ok_or_else(too_many)
    }

    pub async fn get(&self, caller: &Caller, tenant: &TenantId, id: Uuid) -> Result<ErasureView> {
        caller.require(Scope::Manage)?;
        self.store
            .erasure(tenant, id)
            .await?
            .map(ErasureView::from)
            .ok_or_else(|| Error::not_found("erasure"))
    }

    /// Newest first.
    pub async fn list(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        page: Paging<i64>,
    ) -> Result<Page<ErasureView>> {
        caller.require(Scope::Manage)?;
        let rows = self.store.erasures(tenant, page.cursor.unwrap_or(i64::MAX), page.limit + 1).await?;
        Ok(Page::of(rows, page.limit, |row| row.number, ErasureView::from))
    }
}
