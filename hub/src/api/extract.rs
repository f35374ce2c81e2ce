//! What handlers take from a request, beyond its parameters.

use std::sync::Arc;

use axum::extract::{FromRequest, FromRequestParts, Request};
use http::request::Parts;
use serde::de::DeserializeOwned;
use uuid::Uuid;

use super::{Params, body};
use crate::{
    service::{Caller, Error, History, IfMatch, Result, Services},
    subscription::Subscription,
};

pub(super) const SMALL: body::BodyLimit = body::BodyLimit { what: "this request's body", bytes: 4096 };

/// The caller, and its own subscription that the path names.
pub struct Owned(pub Caller, pub Subscription);

/// As [`Owned`], for the deliveries of a subscription, which outlast it.
pub struct Past(pub Caller, pub History);

/// The id for what the request creates. A repeat under the same idempotency key gets the same.
#[derive(Clone)]
pub struct NewId(pub Uuid);

/// A small JSON object. No body is an empty one.
pub struct Input<T>(pub T);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        parts.extensions.get().cloned().ok_or_else(|| Error::forbidden("this route has no gate"))
    }
}

impl FromRequestParts<Arc<Services>> for Owned {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let id = Params::from_request_parts(parts, app).await?.subscription()?;
        app.subscriptions.get(&caller, id).await.map(|subscription| Self(caller, subscription))
    }
}

impl FromRequestParts<Arc<Services>> for Past {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<Services>) -> Result<Self> {
        let caller = Caller::from_request_parts(parts, app).await?;
        let id = Params::from_request_parts(parts, app).await?.subscription()?;
        app.deliveries.history(&caller, id).await.map(|history| Self(caller, history))
    }
}

impl<S: Sync> FromRequestParts<S> for IfMatch {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let lines = parts.headers.get_all(http::header::IF_MATCH).iter();
        let lines = Vec::from_iter(lines.map(|line| String::from_utf8_lossy(line.as_bytes())));
        Ok(Self((!lines.is_empty()).then(|| lines.join(","))))
    }
}

impl<S: Sync> FromRequestParts<S> for NewId {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        Ok(parts.extensions.remove().unwrap_or_else(|| Self(Uuid::now_v7())))
    }
}

impl<T: DeserializeOwned> FromRequest<Arc<Services>> for Input<T> {
    type Rejection = Error;

    async fn from_request(request: Request, app: &Arc<Services>) -> Result<Self> {
        body::read_json(app, request, SMALL).await?.object().map(Self)
    }
}
