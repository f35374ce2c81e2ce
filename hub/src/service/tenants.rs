//! Making, listing, suspending and deleting tenants.

use super::{Access, IfMatch, Opaque, prelude::*};
pub use crate::store::access::tenants::overview::TenantFilter;
use crate::{
    store::access::tenants::{
        TenantRefusal,
        overview::{Overview, Rank},
    },
    subscription::{Rules, TenantStatus, from_json},
};

keyword!(TenantOrder { Name = "name", Backlog = "backlog" });

pub type TenantCursor = Opaque<Rank>;

#[derive(Serialize, ToSchema)]
#[schema(as = Tenant)]
pub struct TenantView {
    pub tenant: String,
    pub name: Option<String>,
    /// Without its name.
    #[serde(flatten)]
    pub document: Rules,
    /// The rules that hold for it: its own, and the defaults where it states none.
    pub effective: Rules,
    /// Tenant Manager, if it is in use, must allow the tenant too.
    pub status: TenantStatus,
    pub subscriptions: i64,
    /// Subscriptions whose health is `failing`, by its `state` or by its notice.
    pub failing: i64,
    /// Jobs that are not yet settled. It may count some that were settled while an earlier attempt lasted.
    pub backlog: i64,
    /// How long ago the hub received the event of the oldest of them.
    pub oldest_age_ms: Option<i64>,
    /// It has used up today's bytes, has too many subscriptions, or had too many events in a second of the last minute.
    pub over_limit: bool,
    /// The last failure of `transform` since it was changed.
    pub transform_error: Option<String>,
    pub transform_error_at: Option<DateTime<Utc>>,
    /// Only when it is deleted, or saved with a pointer or an attribute that fits no recent event or example.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub warnings: Vec<String>,
    #[serde(skip)]
    pub version: i64,
}

impl From<Overview> for TenantView {
    fn from(Overview { status, rules, defaults, row }: Overview) -> Self {
        let effective = rules.clone().over(defaults);
        let limits = effective.limits.unwrap_or_default();
        Self {
            tenant: row.tenant,
            effective,
            over_limit: limits.bytes_per_day.is_some_and(|most| row.bytes_today >= most)
                || limits.events_per_second.is_some_and(|most| row.peak > most)
                || limits.subscriptions.is_some_and(|most| row.subscriptions > most),
            name: rules.name.clone(),
            document: Rules { name: None, ..rules },
            warnings: Vec::new(),
            status,
            subscriptions: row.subscriptions,
            failing: row.failing,
            backlog: row.backlog,
            oldest_age_ms: row.oldest_age_ms.map(|age| age.max(0)),
            transform_error: row.transform_error,
            transform_error_at: row.transform_error_at,
            version: row.version,
        }
    }
}

/// How a request changes a document.
#[derive(Clone, Copy)]
pub enum Revision<'a> {
    Put(&'a [u8]),
    Patch(&'a [u8]),
}

/// How often a change is tried when other changes keep saving a newer version first.
const SAVE_ATTEMPTS: usize = 20;

pub const RULES_GO_TOO: &str =
    "its rules go too: a tenant that is made again under this name has only the tenant defaults";

#[derive(Deserialize)]
struct GivenStatus {
    status: Option<TenantStatus>,
}

pub struct TenantAccounts {
    config: Arc<Config>,
    store: Store,
    tenants: Arc<Tenants>,
    plugins: Arc<Host>,
    access: Arc<Access>,
    ingest: Ingest,
}

pub(super) fn require_served(Config { tenancy, .. }: &Config, tenant: &TenantId) -> Result<()> {
    let detail =
        format!("this hub serves only the tenant `{}`: set MULTI_TENANT_ENABLED=true", tenancy.tenant);
    if tenancy.multi_tenant || *tenant == tenancy.tenant { Ok(()) } else { Err(Error::conflict(detail)) }
}

pub(super) fn deleted() -> Error {
    Error::conflict(
        "this tenant is deleted or being deleted: saving its rules makes it again once its status is `deleted`",
    )
}

/// A mistyped name must not pass for an erasure, a suspension or a deletion.
pub(super) async fn require_known(store: &Store, tenant: &TenantId) -> Result<()> {
    store.knows_tenant(tenant).await?.then_some(()).ok_or_else(|| Error::not_found("tenant"))
}

/// A credential for `gamma` would get the events that producers address so, without the rules that are on `Gamma`.
pub(super) async fn require_unambiguous(store: &Store, tenant: &TenantId) -> Result<()> {
    match store.lookalike_of(tenant).await? {
        Some(other) => Err(Error::invalid("tenant", tenant.differs_in_case_from(&other))),
        None => Ok(()),
    }
}

impl From<TenantRefusal> for Error {
    fn from(refusal: TenantRefusal) -> Self {
        match refusal {
            TenantRefusal::Outdated => IfMatch::refusal(),
            TenantRefusal::PluginDeleted => Self::conflict("one of the plugins was deleted meanwhile"),
            TenantRefusal::Deleted => deleted(),
        }
    }
}

impl TenantAccounts {
    pub fn new(
        Parts { config, store, tenants, plugins, .. }: Parts,
        access: Arc<Access>,
        ingest: Ingest,
    ) -> Self {
        Self { config, store, tenants, plugins, access, ingest }
    }

    pub async fn get(&self, caller: &Caller, tenant: &TenantId) -> Result<TenantView> {
        caller.require_any(&[Scope::Admin, Scope::Manage])?;
        let found = self.store.overviews(&[tenant.as_str()]).await?.pop();
        found.map(TenantView::from).ok_or_else(|| Error::not_found("tenant"))
    }

    pub async fn list(
        &self,
        caller: &Caller,
        order: TenantOrder,
        filter: TenantFilter<'_>,
        page: Paging<TenantCursor>,
    ) -> Result<Page<TenantView>> {
        caller.require_any(&[Scope::Admin, Scope::Manage])?;
        let after = page.cursor.map(|Opaque(rank)| rank);
        let ranks =
            self.store.rank_tenants(order == TenantOrder::Backlog, filter, after, page.limit + 1).await?;
        let Page { items, next_cursor } =
            Page::of(ranks, page.limit, |rank| Opaque(rank.clone()), |rank| rank.tenant);
        let overviews = self.store.overviews(&Vec::from_iter(items.iter().map(String::as_str))).await?;
        Ok(Page { items: overviews.into_iter().map(TenantView::from).collect(), next_cursor })
    }

    pub async fn revise(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        revision: Revision<'_>,
        if_match: &IfMatch,
    ) -> Result<TenantView> {
        caller.require(Scope::Manage)?;
        if tenant.as_str() == "*" {
            let problem =
                "`*` stands for every tenant, and cannot name one: the tenant defaults are the rules for all";
            return Err(Error::invalid("tenant", problem));
        }
        require_served(&self.config, tenant)?;
        if let Revision::Patch(_) = revision {
            require_known(&self.store, tenant).await?;
        }
        self.save(caller, tenant, revision, if_match).await?;
        self.changed(caller, tenant).await
    }

    /// The rules that would hold for the tenant after this patch. Nothing is saved.
    pub async fn rules_after(&self, caller: &Caller, tenant: &TenantId, patch: &[u8]) -> Result<Rules> {
        let (defaults, old) = (self.defaults(caller).await?.0, self.store.stated(tenant).await?.rules);
        let mut rules = old.patched(patch)?;
        self.plugins.pin_rules(&mut rules, &old).await?;
        Ok(rules.over(defaults))
    }

    /// The rules of every tenant that does not state its own, and their version.
    pub async fn defaults(&self, caller: &Caller) -> Result<(Rules, i64)> {
        caller.require(Scope::Manage)?;
        let defaults = self.store.stated(&TenantId::nobody()).await?;
        Ok((defaults.rules, defaults.version))
    }

    pub async fn revise_defaults(
        &self,
        caller: &Caller,
        revision: Revision<'_>,
        if_match: &IfMatch,
    ) -> Result<(Rules, i64)> {
        caller.require(Scope::Manage)?;
        self.save(caller, &TenantId::nobody(), revision, if_match).await?;
        self.tenants.forget_all();
        self.defaults(caller).await
    }

    /// Reads, changes and saves, and starts again if the version has moved. It takes no lock meanwhile, because
    /// checking a plugin can be slow.
    async fn save(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        revision: Revision<'_>,
        if_match: &IfMatch,
    ) -> Result<()> {
        let (Revision::Put(body) | Revision::Patch(body)) = revision;
        let GivenStatus { status } = from_json(body)?;
        for _ in 0..SAVE_ATTEMPTS {
            let old = self.store.stated(tenant).await?;
            if_match.require(old.version)?;
            // An answer to a GET may be sent back, but a request that was meant to suspend must not seem to.
            if status.is_some_and(|status| status != old.status) {
                return Err(Error::invalid("status", "changes only through `suspend`, `resume` and DELETE"));
            }
            let mut rules = match revision {
                Revision::Put(document) => old.rules.replaced(document)?,
                Revision::Patch(_) if old.status.is_deleted() => return Err(deleted()),
                Revision::Patch(patch) => old.rules.patched(patch)?,
            };
            if *tenant == TenantId::nobody() && rules.name.is_some() {
                return Err(Error::invalid("name", "is no rule, and so has no default"));
            }
            self.plugins.pin_rules(&mut rules, &old.rules).await?;
            match self.store.put_tenant(caller.actor(), tenant, &rules, old.version).await? {
                Err(TenantRefusal::Outdated) => {}
                saved => {
                    self.ingest.reload_index().await;
                    return Ok(saved?);
                }
            }
        }
        Err(Error::conflict("it keeps being changed by others: try again"))
    }

    pub async fn suspend(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        is_suspended: bool,
    ) -> Result<TenantView> {
        caller.require(Scope::Manage)?;
        require_known(&self.store, tenant).await?;
        self.store.suspend_tenant(caller.actor(), tenant, is_suspended).await??;
        self.changed(caller, tenant).await
    }

    pub async fn delete(&self, caller: &Caller, tenant: &TenantId, if_match: &IfMatch) -> Result<TenantView> {
        caller.require(Scope::Manage)?;
        require_known(&self.store, tenant).await?;
        self.store.delete_tenant(caller.actor(), tenant, |version| if_match.accepts(version)).await??;
        self.access.forget_keys();
        Ok(TenantView { warnings: vec![RULES_GO_TOO.into()], ..self.changed(caller, tenant).await? })
    }

    async fn changed(&self, caller: &Caller, tenant: &TenantId) -> Result<TenantView> {
        self.tenants.forget(tenant).await;
        self.get(caller, tenant).await
    }
}
