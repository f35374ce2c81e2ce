//! What handlers take from a request, beyond its caller and its parameters.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use http::request::Parts;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{
    Api, Problem, Result,
    auth::{Caller, Tenant},
    body::{Held, Limit},
    query::Params,
};
use crate::subscription::{MAX_DOCUMENT_BYTES, Subscription, from_json};

const DOCUMENT: Limit = Limit { what: "a subscription's document", bytes: MAX_DOCUMENT_BYTES };
const SMALL: Limit = Limit { what: "this request's body", bytes: 4096 };

/// The caller's own subscription that the path names.
pub struct Owned(pub Subscription);

/// The id for what the request creates. A repeat under the same idempotency key gets the same.
#[derive(Clone)]
pub struct Effect(pub Uuid);

/// A subscription's document or a patch of one, not yet parsed.
pub struct DocumentBody(pub Held);

/// A small JSON object. No body is an empty one.
pub struct Input<T>(pub T);

impl FromRequestParts<Arc<Api>> for Owned {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self> {
        let Tenant(tenant) = Tenant::from_request_parts(parts, api).await?;
        let id = Params::from_request_parts(parts, api).await?.subscription()?;
        api.subscription(&tenant, id).await.map(Self)
    }
}

impl<S: Sync> FromRequestParts<S> for Effect {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(parts.extensions.remove().unwrap_or_else(|| Self(Uuid::now_v7())))
    }
}

impl Api {
    pub async fn json_body(&self, request: Request, limit: Limit) -> Result<Held> {
        let (parts, body) = request.into_parts();
        let tenant = parts.extensions.get::<Caller>().and_then(|caller| caller.tenant.as_ref());
        self.read_json(tenant, &parts.headers, body, limit).await
    }
}

impl FromRequest<Arc<Api>> for DocumentBody {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self> {
        api.json_body(request, DOCUMENT).await.map(Self)
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<Api>> for Input<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, api: &Arc<Api>) -> Result<Self> {
        let body = api.json_body(request, SMALL).await?;
        Ok(Self(from_json(if body.bytes.trim_ascii().is_empty() { b"{}" } else { &body.bytes })?))
    }
}
