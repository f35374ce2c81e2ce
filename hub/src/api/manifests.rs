//! `/v1/producers/{source}/manifest`.

use std::sync::Arc;

use axum::{
    Json,
    body::Body,
    extract::State,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use http::{HeaderMap, StatusCode, header::CONTENT_TYPE};
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    Api, Problem, Result,
    auth::Caller,
    body::Limit,
    producers::{ProducerView, own_source},
    query::Params,
};
use crate::{
    catalog::Submitted,
    config::Setting,
    manifest::{Finding, MAX_MANIFEST_BYTES, Reported},
    store,
};

const MANIFEST: Limit = Limit { what: "a manifest", bytes: MAX_MANIFEST_BYTES };

/// The answer to a push. That of a refusal is a problem document as well.
#[derive(Serialize, ToSchema)]
pub struct ManifestReview {
    #[serde(flatten)]
    #[schema(value_type = Option<Object>, ignore)]
    problem: Option<Problem>,
    pub source: String,
    /// In a dry run, whether it would have been.
    pub accepted: bool,
    pub dry_run: bool,
    pub findings: Vec<Reported>,
}

impl IntoResponse for ManifestReview {
    fn into_response(self) -> Response {
        match self.accepted {
            true => Json(self).into_response(),
            false => {
                (StatusCode::UNPROCESSABLE_ENTITY, [(CONTENT_TYPE, "application/problem+json")], Json(self))
                    .into_response()
            }
        }
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = Manifest)]
pub struct ManifestView {
    #[serde(flatten)]
    pub producer: ProducerView,
    /// The last that was accepted, as it came.
    #[schema(value_type = Object)]
    pub manifest: Box<RawValue>,
}

impl Api {
    pub async fn push_manifest(&self, source: String, body: Bytes, dry_run: bool) -> Result<ManifestReview> {
        let Submitted::Judged(verdict) = self.parts.catalog.push(&source, body, dry_run).await? else {
            let detail = "this source is polled (STREAMING_HUB_MANIFEST_SOURCES): serve the manifest there, or add ?dry_run=true to try it";
            return Err(Problem::new(StatusCode::CONFLICT, detail));
        };
        let problem = verdict.reason().map(|Finding { pointer, message, .. }| {
            Problem::invalid("", format!("the manifest was refused: {message}")).at(pointer)
        });
        Ok(ManifestReview {
            accepted: problem.is_none(),
            problem,
            source,
            dry_run,
            findings: verdict.findings,
        })
    }

    pub async fn manifest(&self, source: &str) -> Result<ManifestView> {
        let stored = self.parts.store.manifest(source).await?;
        let producer = self
            .producers(Some(source), None, 2)
            .await?
            .items
            .into_iter()
            .find(|row| row.accepted_at.is_some());
        let (stored, producer) = stored.zip(producer).ok_or_else(|| Problem::not_found("manifest"))?;
        let manifest =
            RawValue::from_string(stored.document).map_err(|_| store::Error::Corrupt("a manifest".into()))?;
        Ok(ManifestView { producer, manifest })
    }
}

/// Push a manifest
///
/// A refusal is 422, and has `findings` too. The catalog is then unchanged.
#[utoipa::path(
    put, path = "/v1/producers/{source}/manifest", operation_id = "pushManifest", request_body = Object,
    params(("dry_run" = Option<bool>, Query, description = "Judge it, and store nothing.")),
    responses((status = 200, body = ManifestReview)),
)]
pub async fn put(
    State(api): State<Arc<Api>>,
    caller: Caller,
    mut params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<ManifestReview> {
    let source = own_source(&caller, &params)?;
    // Whoever writes a bare `?dry_run` does not mean to change the catalog.
    let dry_run = match params.has("dry_run") {
        true => params.take::<String>("dry_run")?.map_or(Ok(true), |text| Setting::parse(&text)),
        false => Ok(false),
    };
    let dry_run = dry_run.map_err(|why| Problem::invalid("dry_run", why))?;
    params.finish()?;
    let body = api.read_json(caller.tenant.as_ref(), &headers, body, MANIFEST).await?;
    api.push_manifest(source, body.bytes.clone(), dry_run).await
}

/// Get the last accepted manifest
#[utoipa::path(
    get, path = "/v1/producers/{source}/manifest", operation_id = "getManifest",
    responses((status = 200, body = ManifestView)),
)]
pub async fn get(State(api): State<Arc<Api>>, caller: Caller, params: Params) -> Result<Json<ManifestView>> {
    params.finish()?;
    api.manifest(&own_source(&caller, &params)?).await.map(Json)
}
