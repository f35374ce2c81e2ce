//! The records that producers and consumers gave up on.

use super::{RecordView, prelude::*};
pub use crate::store::events::dead_letters::Filter as DeadLetterFilter;
use crate::{
    ingest::dead_letters::{attribute, detail},
    store::events::{
        dead_letters::{DeadLetter, Labels},
        records::Table,
    },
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

pub struct DeadLetters {
    store: Store,
}

impl DeadLetters {
    pub fn new(Parts { store, .. }: Parts) -> Self {
        Self { store }
    }

    pub async fn value(&self, caller: &Caller, id: i64) -> Result<Vec<u8>> {
        caller.require(Scope::Admin)?;
        let value = self.store.whole_record(Table::DeadLetters, id).await?.and_then(|record| record.value);
        value.map(Vec::from).ok_or_else(|| Error::not_found("dead letter with a value"))
    }

    pub async fn delete(&self, caller: &Caller, id: i64) -> Result<()> {
        caller.require(Scope::Manage)?;
        let was_there = self.store.erase_record(caller.actor(), Table::DeadLetters, id).await?;
        was_there.then_some(()).ok_or_else(|| Error::not_found("dead letter"))
    }

    /// Of every tenant, newest first.
    pub async fn list(
        &self,
        caller: &Caller,
        filter: &DeadLetterFilter,
        page: Paging<i64>,
    ) -> Result<Page<DeadLetterView>> {
        caller.require(Scope::Admin)?;
        let rows = self.store.dead_letters(filter, page.cursor.unwrap_or(i64::MAX), page.limit + 1).await?;
        Ok(Page::of(rows, page.limit, |row| row.id, DeadLetterView::from))
    }
}
