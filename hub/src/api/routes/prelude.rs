//! What most route handlers use.

pub use axum::{
    Json,
    extract::Request,
    response::{IntoResponse, Response},
};
pub use http::StatusCode;
pub use utoipa::ToSchema;

pub use crate::{
    api::{
        App, Owned, Params,
        body::{self, BodyLimit},
        extract::{Input, NewId},
    },
    service::*,
};

pub type Reply<T> = Result<Json<T>>;
