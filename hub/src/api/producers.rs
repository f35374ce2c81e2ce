//! `/admin/producers`, and who may speak for a source.

use std::sync::Arc;

use axum::{Json, extract::State};
use chrono::{DateTime, Utc};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Api, Problem, Result,
    auth::Caller,
    query::{Page, Paging, Params},
};
use crate::{
    manifest::{Outcome, Reported},
    store::producers::Standing,
    tenant::access::Tenants,
};

/// As a manifest's schema has it.
const LONGEST_SOURCE: usize = 255;

#[derive(Serialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProducerMode {
    Pushed,
    Polled,
    /// It was polled, and its URL has left `MANIFEST_SOURCES`.
    Unlisted,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Producer)]
pub struct ProducerView {
    /// Null for a URL that has yet to serve an acceptable manifest.
    pub source: Option<String>,
    pub mode: ProducerMode,
    /// Without its credentials or query.
    pub url: Option<String>,
    /// Its live entries.
    pub events: i64,
    /// When its live manifest took the place of another.
    pub accepted_at: Option<DateTime<Utc>>,
    /// The digest of its own validator.
    pub validator: Option<String>,
    /// When it was last polled or pushed. `status` and `findings` say how that went.
    pub last_refresh_at: Option<DateTime<Utc>>,
    pub status: Outcome,
    pub findings: Vec<Reported>,
}

fn source_in(params: &Params) -> Result<String> {
    let source: String = params.path("source", "source")?;
    match (1..=LONGEST_SOURCE).contains(&source.chars().count()) && !source.contains(char::is_control) {
        true => Ok(source),
        false => Err(Problem::invalid(
            "source",
            format!("must be 1 to {LONGEST_SOURCE} characters, with no control character"),
        )),
    }
}

/// The source in the path. All tenants share the catalog, so a key for one tenant is not enough.
pub fn own_source(caller: &Caller, params: &Params) -> Result<String> {
    let source = source_in(params)?;
    match &caller.principal.source {
        Some(own) if *own == source => Ok(source),
        Some(own) => Err(Problem::forbidden(format!("this key may act only for the source {own}"))),
        None if caller.principal.tenants == Tenants::Every => Ok(source),
        None => Err(Problem::forbidden(format!(
            "the catalog is shared by all tenants, so this needs a key made with `--source {source}` or `--tenant '*'`"
        ))),
    }
}

impl Api {
    /// `after` is a page's cursor.
    pub async fn producers(
        &self,
        source: Option<&str>,
        after: Option<String>,
        limit: i64,
    ) -> Result<Page<ProducerView>> {
        let after =
            hex::decode(after.unwrap_or_default()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let after = after.ok_or_else(|| Problem::invalid("cursor", "must be a page's `next_cursor`"))?;
        let listed = Vec::from_iter(self.parts.catalog.polls.iter().map(|poll| poll.key.as_str()));
        let rows = self.parts.store.standings(&listed, source, &after, limit + 1).await?;
        let view = |row: Standing| ProducerView {
            source: row.source,
            mode: match row.poll {
                None => ProducerMode::Pushed,
                Some(poll) if listed.contains(&&*poll) => ProducerMode::Polled,
                Some(_) => ProducerMode::Unlisted,
            },
            url: row.url,
            events: row.events,
            accepted_at: row.accepted_at,
            validator: row.validator,
            // A manifest is stored a moment before the verdict on it is.
            last_refresh_at: row.attempted_at.or(row.accepted_at),
            status: row.outcome.unwrap_or(Outcome::Accepted),
            findings: row.findings.map(|findings| findings.0).unwrap_or_default(),
        };
        Ok(Page::of(rows, limit, |row| hex::encode(&row.position), view))
    }

    /// Takes a source out of the catalog. One that is still polled comes back, with no history.
    pub async fn retire_producer(&self, source: &str) -> Result<()> {
        if !self.parts.store.retire_source(source).await? {
            return Err(Problem::not_found("producer"));
        }
        Ok(self.parts.catalog.sync().await?)
    }
}

/// List producers, with each manifest's last refresh and findings
#[utoipa::path(
    get, path = "/admin/producers", operation_id = "listProducers", params(Paging),
    responses((status = 200, body = Page<ProducerView>)),
)]
pub async fn list(State(api): State<Arc<Api>>, mut params: Params) -> Result<Json<Page<ProducerView>>> {
    let (after, limit) = params.page()?;
    params.finish()?;
    api.producers(None, after, limit).await.map(Json)
}

/// Take a source out of the catalog
#[utoipa::path(
    delete, path = "/admin/producers/{source}", operation_id = "retireProducer",
    responses((status = 204)),
)]
pub async fn delete(State(api): State<Arc<Api>>, params: Params) -> Result<StatusCode> {
    params.finish()?;
    api.retire_producer(&source_in(&params)?).await.map(|()| StatusCode::NO_CONTENT)
}
