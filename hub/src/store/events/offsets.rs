//! How far this database has got in each Kafka partition, and what Kafka deleted before it got there.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use uuid::Uuid;

use crate::{
    event::kafka::Partition,
    store::{Result, Store, column},
};

/// For how long after the last loss in a partition its lost records are reported.
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);

/// This database has every record from `began` up to `next` of the topic with this id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct StoredOffset {
    pub next: i64,
    pub began: i64,
    pub topic_id: Option<Uuid>,
}

pub struct OffsetRow {
    pub partition: Partition,
    pub offset: StoredOffset,
    /// Records found to have been deleted unread since the row was last written.
    pub lost: i64,
}

impl Store {
    pub async fn database_id(&self) -> Result<Uuid> {
        Ok(sqlx::query_scalar("SELECT id FROM database_id").fetch_one(&mut *self.connect().await?).await?)
    }

    pub async fn offsets(&self, group: &str) -> Result<HashMap<Partition, StoredOffset>> {
        let query = sqlx::query_as(
            "SELECT topic, partition, next_offset, coalesce(began, next_offset), topic_id FROM kafka_offsets
             WHERE consumer_group = $1",
        );
        let rows = query.bind(group).fetch_all(&mut *self.connect().await?).await?;
        let entry = |(topic, number, next, began, topic_id)| {
            (Partition { topic, number }, StoredOffset { next, began, topic_id })
        };
        Ok(rows.into_iter().map(entry).collect())
    }

    /// Overwrites a higher offset too, since a group can be rewound and a topic can be made again.
    pub async fn save_offsets(&self, group: &str, rows: &[OffsetRow]) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO kafka_offsets AS kept (consumer_group, topic, partition, next_offset, began, topic_id, lost, lost_at)
             SELECT $1, topic, partition, next_offset, began, topic_id, lost, CASE WHEN lost > 0 THEN hub_now() END
             FROM unnest($2::text[], $3::int[], $4::bigint[], $5::bigint[], $7::bigint[], $8::uuid[])
                 given (topic, partition, next_offset, lost, began, topic_id)
             ORDER BY topic, partition
             ON CONFLICT (consumer_group, topic, partition) DO UPDATE
             SET next_offset = excluded.next_offset, began = excluded.began, topic_id = excluded.topic_id,
                 lost_at = coalesce(excluded.lost_at, kept.lost_at),
                 lost = excluded.lost
                     + CASE WHEN kept.lost_at > hub_now() - make_interval(secs => $6) THEN kept.lost ELSE 0 END",
        );
        let query = query.bind(group).bind(column(rows, |row| row.partition.topic.as_str()));
        let query =
            query.bind(column(rows, |row| row.partition.number)).bind(column(rows, |row| row.offset.next));
        let query = query.bind(column(rows, |row| row.lost)).bind(LOSS_SHOWN_FOR.as_secs_f64());
        let query =
            query.bind(column(rows, |row| row.offset.began)).bind(column(rows, |row| row.offset.topic_id));
        self.execute(query).await.map(drop)
    }

    /// The records that were lately found to have been deleted unread, by topic.
    pub async fn lost_records(&self, groups: &[String]) -> Result<BTreeMap<String, i64>> {
        let query = sqlx::query_as(
            "SELECT topic, sum(lost)::bigint FROM kafka_offsets
             WHERE consumer_group = ANY ($1) AND lost_at > hub_now() - make_interval(secs => $2) GROUP BY topic",
        );
        let query = query.bind(groups).bind(LOSS_SHOWN_FOR.as_secs_f64());
        Ok(query.fetch_all(&mut *self.connect().await?).await?.into_iter().collect())
    }
}
