//! Reading the usage and the audit trail: a tenant its own, and the operator everyone's.

use chrono::NaiveDate;

use super::{Opaque, parameter, prelude::*};
pub use crate::store::accounts::usage::Usage;
use crate::{
    store::accounts::{
        audit::{AuditFilter, AuditPlace, AuditRow},
        usage::UsageFilter,
    },
    subscription::FieldChange,
    time::moment::Moment,
};

pub type UsageCursor = Opaque<(NaiveDate, String)>;
pub type AuditCursor = Opaque<AuditPlace>;

/// A range of time, with both its ends.
#[derive(Clone, Copy, Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct Period {
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<Moment>)]
    pub since: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<Moment>)]
    pub until: Option<DateTime<Utc>>,
}

impl Period {
    fn check(self) -> Result<Self> {
        match self.since.zip(self.until) {
            Some((since, until)) if until < since => Err(Error::invalid("until", "is before `since`")),
            _ => Ok(self),
        }
    }
}

#[derive(Serialize, ToSchema)]
pub struct AuditEntry {
    pub at: DateTime<Utc>,
    /// `key:ID`, `user:NAME`, `client:ID`, `portal:ID` or `portal:ID:ACTOR`; or `command`, or `hub` for what it does by itself.
    pub actor: String,
    /// Null for a change that is about no one tenant.
    pub tenant: Option<String>,
    /// Such as `subscription.updated`.
    pub action: String,
    /// The id or name of what was changed.
    pub target: String,
    pub changes: Vec<FieldChange>,
}

impl From<AuditRow> for AuditEntry {
    fn from(AuditRow { place, actor, tenant, action, target, changes }: AuditRow) -> Self {
        Self { at: place.at, actor, tenant, action, target, changes: changes.0 }
    }
}

pub struct Accounts {
    store: Store,
}

/// The tenant whose accounts the caller gets, if only one. The operator may name any.
fn whose<'a>(caller: &'a Caller, named: Option<&'a TenantId>) -> Result<Option<&'a TenantId>> {
    if caller.scope().is_operators() { Ok(named) } else { caller.require_reader().map(Some) }
}

impl Accounts {
    pub fn new(Parts { store, .. }: Parts) -> Self {
        Self { store }
    }

    /// The days that the period touches, latest first.
    pub async fn usage(
        &self,
        caller: &Caller,
        tenant: Option<&TenantId>,
        period: Period,
        page: Paging<UsageCursor>,
    ) -> Result<Page<Usage>> {
        let Period { since, until } = period.check()?;
        let filter = UsageFilter {
            tenant: whose(caller, tenant)?,
            since: since.unwrap_or(DateTime::UNIX_EPOCH).date_naive(),
            until: until.unwrap_or(DateTime::<Utc>::MAX_UTC).date_naive(),
            with_withheld: caller.scope().is_operators(),
        };

        let rows = self.store.usage(&filter, page.cursor.map(|Opaque(last)| last), page.limit + 1).await?;
        Ok(Page::of(rows, page.limit, |row| Opaque((row.day, row.tenant.clone())), |row| row))
    }

    /// Newest first.
    pub async fn audit(
        &self,
        caller: &Caller,
        (tenant, target): (Option<&TenantId>, Option<&str>),
        period: Period,
        page: Paging<AuditCursor>,
    ) -> Result<Page<AuditEntry>> {
        let Period { since, until } = period.check()?;
        let filter = AuditFilter {
            tenant: whose(caller, tenant)?,
            target,
            since,
            until,
            with_private: caller.scope().is_operators(),
        };

        let rows = self.store.audit(&filter, page.cursor.map(|Opaque(last)| last), page.limit + 1).await?;
        Ok(Page::of(rows, page.limit, |row| Opaque(row.place), AuditEntry::from))
    }
}
