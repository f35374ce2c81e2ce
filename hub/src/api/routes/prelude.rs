//! What most route handlers use.

pub use axum::{
    Json,
    extract::Request,
    response::{IntoResponse, Response},
};
pub use chrono::{DateTime, Utc};
pub use http::{StatusCode, header};
pub use serde::{Deserialize, Serialize};
pub use utoipa::{IntoParams, ToSchema};

pub use crate::{
    api::{
        App, Owned, Params,
        body::{self, BodyLimit},
        extract::{Input, NewId, Past},
    },
    event::MAX_ATTRIBUTE_BYTES,
    service::*,
    time::duration::Span,
};

pub type Reply<T> = Result<Json<T>>;

#[derive(IntoParams)]
#[into_params(parameter_in = Header)]
#[expect(dead_code, reason = "it only describes a header")]
pub struct Unchanged {
    /// The `ETag` that it must still have.
    #[param(rename = "If-Match")]
    if_match: Option<String>,
}
