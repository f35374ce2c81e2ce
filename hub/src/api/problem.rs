//! Errors as RFC 9457 problem documents.

use axum::response::{IntoResponse, Response};
use http::{HeaderValue, StatusCode, header};
use serde::Serialize;
use utoipa::ToSchema;

use crate::service::Error;

#[derive(Serialize, ToSchema)]
pub struct Problem {
    #[serde(rename = "type")]
    kind: &'static str,
    title: &'static str,
    status: u16,
    detail: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    field: Option<String>,
}

impl From<Error> for Problem {
    fn from(Error { status, detail, field, .. }: Error) -> Self {
        let title = status.canonical_reason().unwrap_or_default();
        Self { kind: "about:blank", title, status: status.as_u16(), detail, field }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let (status, retry_after, problem) = (self.status, self.retry_after, Problem::from(self.clone()));
        // The console draws a page from the extension.
        let mut response = (status, axum::Extension(self), axum::Json(problem)).into_response();
        let mut set = |name, value| _ = response.headers_mut().insert(name, value);
        set(header::CONTENT_TYPE, HeaderValue::from_static("application/problem+json"));
        match status {
            StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer")),
            StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE => {
                set(header::RETRY_AFTER, retry_after.into())
            }
            _ => {}
        }
        response
    }
}
