//! Making, listing, suspending and deleting tenants.

use super::{Access, IfMatch, Opaque, prelude::*};
use crate::{
    store::tenants::{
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
    #[serde(flatten)]
    pub document: Rules,
    /// Tenant Manager, if it is in use, must allow the tenant too.
    pub status: TenantStatus,
    pub subscriptions: i64,
    /// Subscriptions whose health is `failing`, by its `state` or by its notice.
    pub failing: i64,
    /// Jobs that are not yet settled. It may count some that were settled while an earlier attempt lasted.
    pub backlog: i64,
    /// How long ago the hub received the event of the oldest of them.
    pub oldest_age_ms: Option<i64>,
    /// The last failure of `transform` since it was changed.
    pub transform_error: Option<String>,
    pub transform_error_at: Option<DateTime<Utc>>,
    #[serde(skip)]
    pub version: i64,
}

impl From<Overview> for TenantView {
    fn from(Overview { status, rules, row }: Overview) -> Self {
        Self {
            tenant: row.tenant,
            document: rules,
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

#[derive(Deserialize)]
struct Stated {
    status: Option<TenantStatus>,
}

pub struct TenantAccounts {
    config: Arc<Config>,
    store: Store,
    tenants: Arc<Tenants>,
    plugins: Arc<Host>,
    access: Arc<Access>,
}

pub(super) fn require_served(Config { tenancy, .. }: &Config, tenant: &TenantId) -> Result<()> {
    let detail =
        format!("this hub serves only the tenant `{}`: set MULTI_TENANT_ENABLED=true", tenancy.tenant);
    if tenancy.multi_tenant || *tenant == tenancy.tenant { Ok(()) } else { Err(Error::conflict(detail)) }
}

pub(super) fn deleted() -> Error {
    Error::conflict(
        "this tenant is deleted or being deleted: a PUT makes it again when its status is `deleted`",
    )
}

/// A mistyped name must not pass for an erasure, a suspension or a deletion.
pub(super) async fn require_known(store: &Store, tenant: &TenantId) -> Result<()> {
    store.knows_tenant(tenant).await?.then_some(()).ok_or_else(|| Error::not_found("tenant"))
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
    pub fn new(Parts { config, store, tenants, plugins, .. }: Parts, access: Arc<Access>) -> Self {
        Self { config, store, tenants, plugins, access }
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
        page: Paging<TenantCursor>,
    ) -> Result<Page<TenantView>> {
        caller.require_any(&[Scope::Admin, Scope::Manage])?;
        let after = page.cursor.map(|Opaque(rank)| rank);
        let ranks = self.store.rank_tenants(order == TenantOrder::Backlog, after, page.limit + 1).await?;
        let Page { items, next_cursor } =
            Page::of(ranks, page.limit, |rank| Opaque(rank.clone()), |rank| rank.tenant);
        let overviews = self.store.overviews(&Vec::from_iter(items.iter().map(String::as_str))).await?;
        Ok(Page { items: overviews.into_iter().map(TenantView::from).collect(), next_cursor })
    }

    pub async fn put(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        body: &[u8],
        if_match: &IfMatch,
    ) -> Result<TenantView> {
        caller.require(Scope::Manage)?;
        if tenant.as_str() == "*" {
            return Err(Error::invalid("tenant", "`*` stands for every tenant, and cannot name one"));
        }
        require_served(&self.config, tenant)?;
        let mut rules = Rules::parse(body)?;
        // An answer to a GET may be sent back, but a PUT that was meant to suspend must not clear the rules instead.
        let Stated { status } = from_json(body)?;
        if status.is_some() && status != Some(self.tenants.standing_now(tenant).await?.status) {
            return Err(Error::invalid("status", "changes only through `suspend`, `resume` and DELETE"));
        }
        self.plugins.pin_rules(&mut rules).await?;
        self.store.put_tenant(tenant, &rules, |version| if_match.accepts(version)).await??;
        self.changed(caller, tenant).await
    }

    pub async fn suspend(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        is_suspended: bool,
    ) -> Result<TenantView> {
        caller.require(Scope::Manage)?;
        require_known(&self.store, tenant).await?;
        self.store.suspend_tenant(tenant, is_suspended).await??;
        self.changed(caller, tenant).await
    }

    pub async fn delete(&self, caller: &Caller, tenant: &TenantId, if_match: &IfMatch) -> Result<TenantView> {
        caller.require(Scope::Manage)?;
        require_known(&self.store, tenant).await?;
        self.store.delete_tenant(tenant, |version| if_match.accepts(version)).await??;
        self.access.forget_keys();
        self.changed(caller, tenant).await
    }

    async fn changed(&self, caller: &Caller, tenant: &TenantId) -> Result<TenantView> {
        self.tenants.forget(tenant).await;
        self.get(caller, tenant).await
    }
}
