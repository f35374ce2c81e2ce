//! Producers, their manifests, and the catalog that they make.

use super::prelude::*;
use crate::{
    api::{asyncapi, problem::Problem},
    manifest::{Finding, MAX_MANIFEST_BYTES, Reported},
};

const MANIFEST: BodyLimit = BodyLimit { what: "a manifest", bytes: MAX_MANIFEST_BYTES };

/// As a manifest's schema has it.
const LONGEST_SOURCE: usize = 255;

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
        if self.accepted {
            return Json(self).into_response();
        }
        let kind = [(header::CONTENT_TYPE, "application/problem+json")];
        (StatusCode::UNPROCESSABLE_ENTITY, kind, Json(self)).into_response()
    }
}

fn source_in(params: &Params) -> Result<String> {
    let source: String = params.path("source", "source")?;
    let is_valid =
        (1..=LONGEST_SOURCE).contains(&source.chars().count()) && !source.contains(char::is_control);
    let rule = format!("must be 1 to {LONGEST_SOURCE} characters, with no control character");
    is_valid.then_some(source).ok_or_else(|| Error::invalid("source", rule))
}

/// Refuses a caller that may not speak for the source before anything more of its request is read.
pub fn own_source(caller: &Caller, params: &Params) -> Result<String> {
    let source = source_in(params)?;
    caller.require_source(&source).map(|()| source)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct PushQuery {
    /// Judge it, and store nothing.
    #[serde(default, deserialize_with = "parameter::flag")]
    dry_run: Option<bool>,
}

/// Push a manifest
///
/// A refusal is 422, and has `findings` too. The catalog is then unchanged.
#[utoipa::path(
    put, path = "/v1/producers/{source}/manifest", request_body = Object,
    params(PushQuery),
    responses((status = 200, body = ManifestReview)),
)]
pub async fn push_manifest(
    app: App,
    caller: Caller,
    params: Params,
    request: Request,
) -> Result<ManifestReview> {
    let source = own_source(&caller, &params)?;
    let dry_run = params.query::<PushQuery>()?.dry_run.unwrap_or_default();
    let manifest = body::read_json(&app, request, MANIFEST).await?;
    let verdict = app.producers.push_manifest(&caller, &source, manifest.bytes.clone(), dry_run).await?;
    let problem = verdict.reason().map(|Finding { pointer, message, .. }| {
        Error::invalid("", format!("the manifest was refused: {message}")).at(pointer).into()
    });
    Ok(ManifestReview { accepted: problem.is_none(), problem, source, dry_run, findings: verdict.findings })
}

/// Get the last accepted manifest
#[utoipa::path(get, path = "/v1/producers/{source}/manifest", responses((status = 200, body = ManifestView)))]
pub async fn get_manifest(app: App, caller: Caller, params: Params) -> Reply<ManifestView> {
    app.producers.manifest(&caller, &source_in(&params)?).await.map(Json)
}

/// List producers, with each manifest's last refresh and findings
#[utoipa::path(get, path = "/admin/producers", params(Paging), responses((status = 200, body = Page<ProducerView>)))]
pub async fn list_producers(app: App, caller: Caller, params: Params) -> Reply<Page<ProducerView>> {
    app.producers.list(&caller, params.page()?).await.map(Json)
}

/// Take a source out of the catalog
#[utoipa::path(delete, path = "/admin/producers/{source}", responses((status = 204)))]
pub async fn retire_producer(app: App, caller: Caller, params: Params) -> Result<StatusCode> {
    app.producers.retire(&caller, &source_in(&params)?).await.map(|()| StatusCode::NO_CONTENT)
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CatalogQuery {
    #[serde(default, deserialize_with = "parameter::trimmed")]
    source: Option<String>,
}

/// List the events that can be subscribed to
#[utoipa::path(
    get, path = "/v1/catalog", params(Paging, CatalogQuery),
    responses((status = 200, body = Page<CatalogEntry>)),
)]
pub async fn list_catalog(app: App, caller: Caller, params: Params) -> Reply<Page<CatalogEntry>> {
    let CatalogQuery { source } = params.query()?;
    app.catalog
        .list(&caller, CatalogFilter { source: source.as_deref(), text: None }, params.page()?)
        .await
        .map(Json)
}

/// Get the catalog as an AsyncAPI 3 document
#[utoipa::path(get, path = "/v1/catalog/asyncapi", responses((status = 200, body = Object)))]
pub async fn get_asyncapi(app: App, caller: Caller) -> Result<Response> {
    asyncapi::of_catalog(&app, &caller).await
}
