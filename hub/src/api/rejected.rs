//! `/admin/rejected`.

use std::{collections::BTreeMap, sync::Arc};

use axum::{Json, extract::State};
use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use serde::Serialize;

use super::{
    Api, Result,
    query::{Page, Params},
};
use crate::{
    event::kafka::Record,
    store::rejected::{PREVIEW_BYTES, Rejected},
};

#[derive(Serialize)]
pub struct RejectedView {
    id: i64,
    received_at: DateTime<Utc>,
    reason: String,
    #[serde(flatten)]
    record: RecordView,
}

#[derive(Serialize)]
pub struct RecordView {
    topic: String,
    partition: i32,
    offset: i64,
    key: Option<String>,
    headers: BTreeMap<String, Option<String>>,
    /// The value's beginning, if that is text.
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    value_base64: Option<String>,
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

pub async fn list(State(api): State<Arc<Api>>, mut params: Params) -> Result<Json<Page<RejectedView>>> {
    let (before, limit) = params.page()?;
    params.finish()?;
    let rows = api.parts.store.rejected(before.unwrap_or(i64::MAX), limit + 1, PREVIEW_BYTES).await?;
    let view = |Rejected { id, received_at, reason, record, value_bytes }| RejectedView {
        id,
        received_at,
        reason,
        record: RecordView::new(record, value_bytes),
    };
    Ok(Json(Page::of(rows, limit, |row| row.id, view)))
}
