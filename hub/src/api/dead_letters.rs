//! `/admin/dlq`.

use std::sync::Arc;

use axum::{Json, extract::State};
use chrono::{DateTime, Utc};
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Api, Problem, Result,
    query::{Page, Paging, Params},
    rejected::RecordView,
};
use crate::{
    ingest::dead_letters::{attribute, detail},
    store::dead_letters::{DeadLetter, Filter, Labels},
    time::moment::Moment,
};

/// Whatever the record lacks, or has in a form that cannot be read, is null. `headers` has it as it came.
#[derive(Serialize, ToSchema)]
#[schema(as = DeadLetter)]
pub struct DeadLetterView {
    pub id: i64,
    pub received_at: DateTime<Utc>,
    pub tenant: Option<String>,
    pub event_id: Option<String>,
    pub event_source: Option<String>,
    pub event_type: Option<String>,
    pub source_topic: Option<String>,
    pub source_partition: Option<i32>,
    pub source_offset: Option<i64>,
    pub error_class: Option<String>,
    pub error_message: Option<String>,
    pub cause_kind: Option<String>,
    pub retry_count: Option<i64>,
    pub first_failure_at: Option<DateTime<Utc>>,
    pub producer_id: Option<String>,
    /// The value was too large to put in the dead letter, and `payload_bytes` has its size.
    pub payload_omitted: bool,
    pub payload_bytes: Option<i64>,
    #[serde(flatten)]
    pub record: RecordView,
}

impl From<DeadLetter> for DeadLetterView {
    fn from(DeadLetter { id, received_at, labels, record, value_bytes }: DeadLetter) -> Self {
        let Labels { tenant, source_topic, error_class } = labels;
        let text = |name| detail(&record, name);
        Self {
            id,
            received_at,
            tenant,
            event_id: attribute(&record, "id"),
            event_source: attribute(&record, "source"),
            event_type: attribute(&record, "type"),
            source_topic,
            source_partition: text("source-partition").and_then(|text| text.parse().ok()),
            source_offset: text("source-offset").and_then(|text| text.parse().ok()),
            error_class,
            error_message: text("error-message"),
            cause_kind: text("cause-kind"),
            retry_count: text("retry-count").and_then(|text| text.parse().ok()),
            first_failure_at: text("first-failure-at").and_then(|text| text.parse().ok()),
            producer_id: text("producer-id"),
            payload_omitted: text("payload-omitted").is_some_and(|text| text.eq_ignore_ascii_case("true")),
            payload_bytes: text("payload-bytes").and_then(|text| text.parse().ok()),
            record: RecordView::new(record, value_bytes),
        }
    }
}

impl Api {
    /// Of every tenant, newest first.
    pub async fn dead_letters(
        &self,
        filter: &Filter,
        before: Option<i64>,
        limit: i64,
    ) -> Result<Page<DeadLetterView>> {
        let rows = self.parts.store.dead_letters(filter, before.unwrap_or(i64::MAX), limit + 1).await?;
        Ok(Page::of(rows, limit, |row| row.id, DeadLetterView::from))
    }
}

/// An offset's `+` arrives as a space unless it was escaped.
fn moment(params: &mut Params, name: &str) -> Result<Option<DateTime<Utc>>> {
    let parse = |text: String| text.parse().or_else(|_| text.replace(' ', "+").parse()).map(|Moment(at)| at);
    params.take(name)?.map(parse).transpose().map_err(|why| Problem::invalid(name, why))
}

/// List producers' dead letters, of every tenant, newest first
#[utoipa::path(
    get, path = "/admin/dlq", operation_id = "listDeadLetters",
    params(
        Paging, ("tenant" = Option<String>, Query), ("topic" = Option<String>, Query),
        ("error_class" = Option<String>, Query), ("since" = Option<Moment>, Query), ("until" = Option<Moment>, Query),
    ),
    responses((status = 200, body = Page<DeadLetterView>)),
)]
pub async fn list(State(api): State<Arc<Api>>, mut params: Params) -> Result<Json<Page<DeadLetterView>>> {
    let (before, limit) = params.page()?;
    let filter = Filter {
        tenant: params.take("tenant")?,
        topic: params.take("topic")?,
        error_class: params.take("error_class")?,
        since: moment(&mut params, "since")?,
        until: moment(&mut params, "until")?,
    };
    params.finish()?;
    api.dead_letters(&filter, before, limit).await.map(Json)
}
