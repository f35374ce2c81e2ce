//! How far this database has got in each Kafka partition, and what Kafka deleted before it got there.

use std::{
    collections::{BTreeMap, HashMap},
    time::Duration,
};

use uuid::Uuid;

use super::{Result, Store, column};
use crate::event::kafka::Partition;

/// For how long after the last loss in a partition its lost records are reported.
const LOSS_SHOWN_FOR: Duration = Duration::from_secs(24 * 3600);

pub struct OffsetRow {
    pub partition: Partition,
    pub next: i64,
    /// Records found to have been deleted unread since the row was last written.
    pub lost: i64,
}

impl Store {
    pub async fn database_id(&self) -> Result<Uuid> {
        Ok(sqlx::query_scalar("SELECT id FROM database_id").fetch_one(&mut *self.connect().await?).await?)
    }

    pub async fn offsets(&self, group: &str) -> Result<HashMap<Partition, i64>> {
        let query = sqlx::query_as(
            "SELECT topic, partition, next_offset FROM kafka_offsets WHERE consumer_group = $1",
        );
        let rows: Vec<(String, i32, i64)> = query.bind(group).fetch_all(&mut *self.connect().await?).await?;
        Ok(rows.into_iter().map(|(topic, number, next)| (Partition { topic, number }, next)).collect())
    }

    /// Overwrites a higher offset too, since a group can be rewound and a topic can be made again.
    pub async fn save_offsets(&self, group: &str, rows: &[OffsetRow]) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO kafka_offsets AS kept (consumer_group, topic, partition, next_offset, lost, lost_at)
             SELECT $1, topic, partition, next_offset, lost, CASE WHEN lost > 0 THEN hub_now() END
             FROM unnest($2::text[], $3::int[], $4::bigint[], $5::bigint[]) given (topic, partition, next_offset, lost)
             ORDER BY topic, partition
             ON CONFLICT (consumer_group, topic, partition) DO UPDATE
             SET next_offset = excluded.next_offset, lost_at = coalesce(excluded.lost_at, kept.lost_at),
                 lost = excluded.lost
                     + CASE WHEN kept.lost_at > hub_now() - make_interval(secs => $6) THEN kept.lost ELSE 0 END",
        );
        let query = query.bind(group).bind(column(rows, |row| row.partition.topic.as_str()));
        let query = query.bind(column(rows, |row| row.partition.number)).bind(column(rows, |row| row.next));
        let query = query.bind(column(rows, |row| row.lost)).bind(LOSS_SHOWN_FOR.as_secs_f64());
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
