//! The weekly partitions of the three logs.

use chrono::NaiveDate;
use sqlx::PgConnection;

use super::schema::CREATE_WEEKS;
use crate::store::{Result, Store};

const WEEKS: &str = r#"
    SELECT monday, (monday - week_of(hub_now())) / 7
    FROM pg_inherits i JOIN pg_class c ON c.oid = i.inhrelid, to_date(right(c.relname, 7), 'IYYY"w"IW') monday
    WHERE i.inhparent = 'event_inbox'::regclass AND c.relname ~ '_\d{4}w\d\d$' ORDER BY monday"#;

impl Store {
    /// Makes sure of the current week and `future` more.
    pub async fn create_weeks(&self, future: u32) -> Result<()> {
        self.execute(sqlx::query(CREATE_WEEKS).bind(future as i32)).await.map(drop)
    }

    pub(in crate::store) async fn create_week(&self, monday: NaiveDate) -> Result<()> {
        self.execute(sqlx::query("SELECT create_week($1)").bind(monday)).await.map(drop)
    }
}

/// The Monday of each week that has a partition, and how many weeks it lies after the current one.
pub(in crate::store) async fn weeks(db: &mut PgConnection) -> Result<Vec<(NaiveDate, i32)>> {
    Ok(sqlx::query_as(WEEKS).fetch_all(db).await?)
}

/// How many weeks in a row are ready, counting the current one.
pub(in crate::store) async fn weeks_ready(db: &mut PgConnection) -> Result<u32> {
    let ahead = weeks(db).await?.into_iter().map(|(_, ahead)| ahead).filter(|ahead| *ahead >= 0);
    Ok(ahead.zip(0..).take_while(|(ahead, expected)| ahead == expected).count() as u32)
}
