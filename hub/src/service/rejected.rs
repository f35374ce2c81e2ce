//! Kafka records that were no usable event, and taking them in again.

use std::{collections::BTreeMap, time::Instant};

use base64::{Engine, prelude::BASE64_STANDARD};

use super::prelude::*;
pub use crate::store::events::rejected::RejectedFilter;
use crate::{
    event::kafka::Record,
    ingest::{CONFLICT, IngestError, Receipt, Transport, records},
    store::events::{
        records::{PREVIEW_BYTES, Table},
        rejected::Rejected,
    },
};

/// One request takes records in for this long.
const REINGEST_TIME: Duration = Duration::from_secs(45);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReingestRequest {
    /// Only the records whose reason contains this, in any case.
    pub reason: Option<String>,
    /// The `next_cursor` of the request before.
    pub cursor: Option<String>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Reingested {
    pub taken: u64,
    pub still_rejected: u64,
    /// Null unless time ran out first.
    pub next_cursor: Option<String>,
}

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
    pub value_bytes: Option<i32>,
    /// The value is longer than what is shown. `…/value` has all of it.
    pub cut: bool,
}

impl RecordView {
    pub fn new(record: Record, value_bytes: Option<i32>) -> Self {
        let Record { topic, partition, offset, key, headers, value } = record;
        let lossy =
            |bytes: &[u8]| String::from_utf8_lossy(&bytes[..bytes.len().min(PREVIEW_BYTES)]).into_owned();
        let cut = value_bytes > value.as_ref().map(|value| value.len() as i32);
        let text = value.as_deref().and_then(|bytes| match str::from_utf8(bytes) {
            // The cut may fall inside a character.
            Err(error) if cut && error.error_len().is_none() => Some(lossy(&bytes[..error.valid_up_to()])),
            text => text.ok().map(str::to_owned),
        });
        Self {
            topic,
            partition,
            offset,
            key: key.as_deref().map(lossy),
            headers: headers.into_iter().map(|(name, value)| (name, value.as_deref().map(lossy))).collect(),
            value_base64: value.filter(|_| text.is_none()).map(|bytes| BASE64_STANDARD.encode(bytes)),
            value: text,
            value_bytes,
            cut,
        }
    }
}

pub struct RejectedRecords {
    config: Arc<Config>,
    store: Store,
    catalog: Arc<Catalog>,
    ingest: Ingest,
}

impl RejectedRecords {
    pub fn new(Parts { config, store, catalog, .. }: Parts, ingest: Ingest) -> Self {
        Self { config, store, catalog, ingest }
    }

    /// Newest first.
    pub async fn list(
        &self,
        caller: &Caller,
        filter: RejectedFilter<'_>,
        page: Paging<i64>,
    ) -> Result<Page<RejectedView>> {
        caller.require(Scope::Admin)?;
        let rows = self.store.rejected(filter, page.cursor.unwrap_or(i64::MAX), page.limit + 1).await?;
        let view = |Rejected { id, received_at, reason, record, value_bytes }| RejectedView {
            id,
            received_at,
            reason,
            record: RecordView::new(record, value_bytes),
        };
        Ok(Page::of(rows, page.limit, |row| row.id, view))
    }

    pub async fn value(&self, caller: &Caller, id: i64) -> Result<Vec<u8>> {
        caller.require(Scope::Admin)?;
        let value = self.store.whole_record(Table::Rejected, id).await?.and_then(|record| record.value);
        value.map(Vec::from).ok_or_else(|| Error::not_found("rejected record with a value"))
    }

    pub async fn delete(&self, caller: &Caller, id: i64) -> Result<()> {
        caller.require(Scope::Manage)?;
        let was_there = self.store.erase_record(caller.actor(), Table::Rejected, id).await?;
        was_there.then_some(()).ok_or_else(|| Error::not_found("rejected record"))
    }

    /// Oldest first, so that their events keep their order.
    pub async fn reingest_all(&self, caller: &Caller, request: ReingestRequest) -> Result<Reingested> {
        caller.require(Scope::Admin)?;
        let reason = request.reason.as_deref().unwrap_or_default().trim();
        if reason.contains('\0') {
            return Err(Error::invalid("reason", "contains a control character"));
        }
        let after = request.cursor.map_or(Ok(0), |cursor| cursor.trim().parse());
        let mut after = after.map_err(|_| Error::invalid("cursor", "must be an answer's `next_cursor`"))?;
        let (started, mut result) = (Instant::now(), Reingested::default());
        while let Some(id) = self.store.next_rejected(reason, after).await? {
            if started.elapsed() > REINGEST_TIME {
                result.next_cursor = Some(after.to_string());
                break;
            }
            match self.reingest(caller, id).await {
                Ok(_) => result.taken += 1,
                Err(error) if error.status == StatusCode::UNPROCESSABLE_ENTITY => result.still_rejected += 1,
                // Someone else has just taken it in.
                Err(error) if error.status == StatusCode::NOT_FOUND => {}
                Err(error) => return Err(error),
            }
            after = id;
        }
        Ok(result)
    }

    /// Takes a record in under today's settings and catalog. It leaves the list only once it is stored;
    /// if it is still of no use, it stays with the new reason.
    pub async fn reingest(&self, caller: &Caller, id: i64) -> Result<Receipt> {
        caller.require(Scope::Admin)?;
        let Self { store, config, catalog, .. } = self;
        let record = store
            .whole_record(Table::Rejected, id)
            .await?
            .ok_or_else(|| Error::not_found("rejected record"))?;
        catalog.sync().await?;
        let stored = async {
            let events = vec![records::admit(config, &record).map_err(|error| error.to_string())?];
            catalog.check(&events).await.map_err(|(_, violation)| violation.to_string())?;
            Ok::<_, String>(self.ingest.submit(events, Transport::Kafka, None).await)
        };
        let reason = match stored.await {
            Ok(Ok(receipt)) if receipt.conflicts > 0 => CONFLICT.to_owned(),
            Ok(Ok(receipt)) => {
                return Ok(store.forget_rejected(caller.actor(), id).await.map(|()| receipt)?);
            }
            Ok(Err(
                error @ (IngestError::Unavailable | IngestError::Unmatchable(_) | IngestError::ShortOfMemory),
            )) => {
                return Err(error.into());
            }
            Ok(Err(error)) => error.to_string(),
            Err(reason) => reason,
        };
        store.restate_rejection(id, &reason).await?;
        Err(Error::invalid("", format!("the record is still rejected: {reason}")))
    }
}
