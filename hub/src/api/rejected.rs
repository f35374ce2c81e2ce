//! `/admin/rejected`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, extract::State};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use http::StatusCode;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Api, Problem, Result,
    query::{Page, Paging, Params},
};
use crate::{
    event::kafka::Record,
    ingest::{CONFLICT, IngestError, Receipt, Transport, records},
    service::Parts,
    store::rejected::{PREVIEW_BYTES, Rejected},
};

#[derive(Serialize, ToSchema)]
#[schema(as = RejectedRecord)]
pub struct RejectedView {
    pub id: i64,
    pub received_at: DateTime<Utc>,
    pub reason: String,
    #[serde(flatten)]
    pub record: RecordView,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Record)]
pub struct RecordView {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    key: Option<String>,
    pub headers: BTreeMap<String, Option<String>>,
    /// The value's beginning, if that is text.
    pub value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value_base64: Option<String>,
    value_bytes: Option<i32>,
}

impl RecordView {
    pub fn new(
        Record { topic, partition, offset, key, headers, value }: Record,
        value_bytes: Option<i32>,
    ) -> Self {
        let lossy = |bytes: &[u8]| {
            String::from_utf8_lossy(&bytes[..bytes.len().min(PREVIEW_BYTES as usize)]).into_owned()
        };
        let text = value.as_deref().and_then(|bytes| str::from_utf8(bytes).ok()).map(str::to_owned);
        Self {
            topic,
            partition,
            offset,
            key: key.as_deref().map(lossy),
            headers: headers.into_iter().map(|(name, value)| (name, value.as_deref().map(lossy))).collect(),
            value_base64: value.filter(|_| text.is_none()).map(|bytes| BASE64_STANDARD.encode(bytes)),
            value: text,
            value_bytes,
        }
    }
}

impl Api {
    /// Newest first.
    pub async fn rejected(&self, before: Option<i64>, limit: i64) -> Result<Page<RejectedView>> {
        let rows = self.parts.store.rejected(before.unwrap_or(i64::MAX), limit + 1, PREVIEW_BYTES).await?;
        let view = |Rejected { id, received_at, reason, record, value_bytes }| RejectedView {
            id,
            received_at,
            reason,
            record: RecordView::new(record, value_bytes),
        };
        Ok(Page::of(rows, limit, |row| row.id, view))
    }

    /// Takes a record in under today's settings and catalog. It leaves the list only once it is stored;
    /// if it is still of no use, it stays with the new reason.
    pub async fn reingest(&self, id: i64) -> Result<Receipt> {
        let Parts { store, config, catalog, .. } = &self.parts;
        let record = store.rejected_record(id).await?.ok_or_else(|| Problem::not_found("rejected record"))?;
        catalog.sync().await?;
        let stored = async {
            let events = vec![records::admit(config, &record).map_err(|error| error.to_string())?];
            catalog.check(&events).await.map_err(|(_, violation)| violation.to_string())?;
            Ok::<_, String>(self.ingest.submit(events, Transport::Kafka).await)
        };
        let reason = match stored.await {
            Ok(Ok(receipt)) if receipt.conflicts > 0 => CONFLICT.to_owned(),
            Ok(Ok(receipt)) => return Ok(store.forget_rejected(id).await.map(|()| receipt)?),
            Ok(Err(error @ (IngestError::Unavailable | IngestError::Unmatchable(_)))) => {
                return Err(error.into());
            }
            Ok(Err(error)) => error.to_string(),
            Err(reason) => reason,
        };
        store.restate_rejection(id, &reason).await?;
        Err(Problem::invalid("", format!("the record is still rejected: {reason}")))
    }
}

/// List the records that the hub could not use, newest first
#[utoipa::path(
    get, path = "/admin/rejected", operation_id = "listRejected", params(Paging),
    responses((status = 200, body = Page<RejectedView>)),
)]
pub async fn list(State(api): State<Arc<Api>>, mut params: Params) -> Result<Json<Page<RejectedView>>> {
    let (before, limit) = params.page()?;
    params.finish()?;
    api.rejected(before, limit).await.map(Json)
}

/// Take a rejected record in again
///
/// It leaves the list once it is stored. If it is still of no use, the answer is 422 and it stays.
#[utoipa::path(
    post, path = "/admin/rejected/{id}/reingest", operation_id = "reingest",
    responses((status = 202, body = Receipt)),
)]
pub async fn reingest(State(api): State<Arc<Api>>, params: Params) -> Result<(StatusCode, Json<Receipt>)> {
    params.finish()?;
    Ok((StatusCode::ACCEPTED, Json(api.reingest(params.path("id", "rejected record")?).await?)))
}
