//! What stands in front of `/v1`, `/admin` and the console: credential, scope, deadline and audit.
//!
//! The services check the scope too. The gate does it first, so that the body of a caller without the
//! right is never read, and so that no stored idempotent response is repeated to it.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use axum::{
    extract::{ConnectInfo, OriginalUri, Request, State},
    middleware::Next,
    response::{IntoResponse, Response},
};
use http::{StatusCode, header::AUTHORIZATION, request};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::audit::AuditLine;
use crate::{
    platform::auth::{Authorizer, Denial},
    service::{Error, KEY_PREFIX, Result, Services},
    tenant::{
        TenantId,
        access::{Principal, Scope},
        acting::acting_for,
    },
};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(90);

/// Put on a request by the console, in place of an `Authorization` header.
#[derive(Clone)]
pub struct SignedIn(pub Arc<Principal>);

pub struct Gate {
    pub services: Arc<Services>,
    authorizer: Option<Authorizer>,
    /// Requests under way. Once it is closed, `/v1` and `/admin` answer 503 and only the probes work.
    pub(super) requests: TaskTracker,
    abandoned: CancellationToken,
}

impl Gate {
    pub fn new(services: Services) -> reqwest::Result<Arc<Self>> {
        let authorizer = Authorizer::new(&services.config.auth)?;
        Ok(Arc::new(Self {
            services: Arc::new(services),
            authorizer,
            requests: TaskTracker::new(),
            abandoned: CancellationToken::new(),
        }))
    }

    /// Ends the requests under way with 503, since they may be waiting on dead connections to Postgres.
    pub fn abandon(&self) {
        self.services.limits.closing.cancel();
        self.abandoned.cancel();
    }

    /// Refuses new requests, ends the long polls, and waits for the requests under way.
    pub async fn close(&self) {
        self.requests.close();
        self.services.limits.closing.cancel();
        self.requests.wait().await;
    }

    async fn identify(&self, scopes: &[Scope], head: &request::Parts) -> Result<Arc<Principal>> {
        if let Some(SignedIn(principal)) = head.extensions.get() {
            return Ok(principal.clone());
        }
        let header =
            head.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.trim().split_once(' '));
        let Some((_, token)) = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) else {
            let detail = "send `Authorization: Bearer KEY`; `streaming-hub keys create` makes a key";
            return Err(Error::new(StatusCode::UNAUTHORIZED, detail));
        };
        let token = token.trim();
        let Some(authorizer) = self.authorizer.as_ref().filter(|_| !token.starts_with(KEY_PREFIX)) else {
            return self.services.access.key_holder(token).await;
        };
        let peer = head.extensions.get::<ConnectInfo<SocketAddr>>();
        let client = peer.and_then(|peer| self.services.config.auth.proxies.client(peer.ip(), &head.headers));
        Box::pin(authorizer.authorize(token, scopes, &head.method, client)).await.map_err(|denial| {
            let status = match denial {
                Denial::Invalid => StatusCode::UNAUTHORIZED,
                Denial::Forbidden | Denial::UnlistedClient | Denial::NoResource => StatusCode::FORBIDDEN,
                Denial::Refused(status) => status,
                Denial::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
            };
            Error::new(status, denial)
        })
    }
}

/// Admits the caller under the first of the routes' scopes that it has, and leaves it on the request for the handler.
pub async fn guard(
    State((gate, scopes)): State<(Arc<Gate>, &'static [Scope])>,
    request: Request,
    next: Next,
) -> Response {
    let _in_flight = gate.requests.token();
    if gate.requests.is_closed() {
        return Error::unavailable("this replica is shutting down").into_response();
    }
    let ((mut head, body), mut audit) = (request.into_parts(), None);
    let serve = async {
        let caller = gate.services.access.admit(gate.identify(scopes, &head).await?, scopes).await?;
        let uri = head.extensions.get::<OriginalUri>().map_or(&head.uri, |uri| &uri.0);
        audit = AuditLine::open(&caller, head.method.clone(), uri.clone());
        let tenant = caller.tenant().cloned().unwrap_or_else(|| TenantId::stored(&caller.principal().actor));
        head.extensions.insert(caller);
        Ok::<_, Error>(acting_for(tenant, next.run(Request::from_parts(head, body))).await)
    };
    let response = tokio::select! {
        biased;
        served = tokio::time::timeout(REQUEST_TIMEOUT, serve) => match served {
            Ok(response) => response.into_response(),
            Err(_) => Error::unavailable("the request took too long").into_response(),
        },
        () = gate.abandoned.cancelled() => Error::unavailable("the database is unavailable").into_response(),
    };
    if let Some(line) = audit {
        line.close(&response);
    }
    response
}
