//! The one gate in front of `/v1`, `/admin` and the console: credential, scope, tenant, deadline and audit.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    extract::{ConnectInfo, FromRequestParts, OriginalUri, Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{HeaderMap, Method, StatusCode, header::AUTHORIZATION, request};
use moka::future::Cache;

use super::{Api, Problem, Result, audit};
use crate::{
    store::api_keys::{self, ApiKey, KEY_PREFIX, KeyHash},
    tenant::{
        TenantId,
        access::{Principal, Scope, Tenants},
    },
};

/// A revoked key works for at most this long.
const KEY_CACHE: Duration = Duration::from_secs(2);

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

pub type Keys = Cache<KeyHash, Option<Arc<Principal>>>;

pub fn key_cache() -> Keys {
    Cache::builder().max_capacity(10_000).time_to_live(KEY_CACHE).build()
}

#[derive(Clone)]
pub struct Caller {
    pub principal: Arc<Principal>,
    /// `None` for a producer of every tenant's events, and under `/admin`.
    pub tenant: Option<TenantId>,
}

/// Put on a request by the console, in place of an `Authorization` header.
#[derive(Clone)]
pub struct SignedIn(pub Arc<Principal>);

/// The tenant of a route with the `tenant` scope.
pub struct Tenant(pub TenantId);

pub async fn guard(
    State((api, scope)): State<(Arc<Api>, Scope)>,
    mut request: Request,
    next: Next,
) -> Response {
    let _in_flight = api.requests.token();
    if api.requests.is_closed() {
        return Problem::unavailable("this replica is shutting down").into_response();
    }
    let original = request.extensions().get::<OriginalUri>().map(|uri| &uri.0);
    let (method, uri) = (request.method().clone(), original.unwrap_or(request.uri()).clone());
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>().map(|peer| peer.0);
    let mut entry = None;
    let serve = async {
        let principal = match request.extensions().get() {
            Some(SignedIn(principal)) => principal.clone(),
            None => identify(&api, scope, request.headers(), &method, peer).await?,
        };
        let caller = admit(&api, scope, principal).await?;
        entry = audit::Entry::open(scope, &caller, method, uri);
        request.extensions_mut().insert(caller);
        Ok::<_, Problem>(next.run(request).await)
    };
    let response = match tokio::time::timeout(REQUEST_TIMEOUT, serve).await {
        Ok(response) => response.into_response(),
        Err(_) => Problem::unavailable("the request took too long").into_response(),
    };
    if let Some(entry) = entry {
        entry.close(&response);
    }
    response
}

async fn identify(
    api: &Api,
    scope: Scope,
    headers: &HeaderMap,
    method: &Method,
    peer: Option<SocketAddr>,
) -> Result<Arc<Principal>> {
    let unauthorized = |detail| Problem::new(StatusCode::UNAUTHORIZED, detail);
    let header = headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
    let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
        return Err(unauthorized(
            "send `Authorization: Bearer KEY`; `streaming-hub keys create` makes a key",
        ));
    };
    let token = token.trim();
    match &api.authorizer {
        Some(authorizer) if !token.starts_with(KEY_PREFIX) => {
            let client = peer.and_then(|peer| api.parts.config.auth.proxies.client(peer.ip(), headers));
            Ok(Box::pin(authorizer.authorize(token, scope, method, client)).await?)
        }
        _ => api
            .look_up(api_keys::hash(token))
            .await?
            .ok_or_else(|| unauthorized("the key is unknown, expired or revoked")),
    }
}

async fn admit(api: &Api, scope: Scope, principal: Arc<Principal>) -> Result<Caller> {
    if !principal.scopes.contains(&scope) {
        return Err(Problem::forbidden(format!("this route needs a key with the `{scope}` scope")));
    }

    let tenancy = &api.parts.config.tenancy;
    let tenant = match (scope, &principal.tenants) {
        (Scope::Admin, _) | (Scope::Producer, Tenants::Every) => None,
        (_, Tenants::One(tenant)) if tenancy.multi_tenant || *tenant == tenancy.tenant => {
            Some(tenant.clone())
        }
        (_, Tenants::Unstated) if !tenancy.multi_tenant => Some(tenancy.tenant.clone()),
        (_, Tenants::One(_)) => {
            return Err(Problem::forbidden("this hub serves one tenant, and it is another"));
        }
        _ => return Err(Problem::forbidden("this route needs a credential that names one tenant")),
    };
    // A suspended tenant's events are still stored, so its producers are let in.
    if let (Scope::Tenant, Some(tenant)) = (scope, &tenant) {
        api.require_active(tenant).await?;
    }
    Ok(Caller { principal, tenant })
}

impl Api {
    pub async fn require_active(&self, tenant: &TenantId) -> Result<()> {
        match self.parts.tenants.is_active(tenant).await.map_err(|error| Problem::from(&*error))? {
            true => Ok(()),
            false => Err(Problem::forbidden(
                "this tenant is suspended, or unknown to Tenant Manager; its events are kept",
            )),
        }
    }

    pub async fn look_up(&self, hash: KeyHash) -> Result<Option<Arc<Principal>>> {
        if let Some(known) = self.keys.get(&hash).await {
            return Ok(known);
        }
        let load = async {
            crate::store::bounded(self.parts.store.live_key(hash)).await.map(|key| key.map(principal))
        };
        Box::pin(self.keys.try_get_with(hash, load)).await.map_err(|error| Problem::from(&*error))
    }
}

fn principal(key: ApiKey) -> Arc<Principal> {
    Arc::new(Principal {
        actor: format!("key:{}", key.id),
        tenants: key.tenant.map_or(Tenants::Every, |tenant| Tenants::One(TenantId::stored(&tenant))),
        scopes: key.scopes.into_iter().filter_map(|scope| scope.parse().ok()).collect(),
        source: key.source,
    })
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut request::Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Problem::forbidden("this route has no gate"))
    }
}

impl<S: Sync> FromRequestParts<S> for Tenant {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut request::Parts, state: &S) -> Result<Self> {
        let tenant = Caller::from_request_parts(parts, state).await?.tenant;
        tenant.map(Self).ok_or_else(|| Problem::forbidden("this route needs a tenant"))
    }
}
