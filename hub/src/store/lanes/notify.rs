//! Wake-ups between replicas, over `NOTIFY`. One that is lost costs only time.

use std::time::Duration;

use sqlx::{Executor, PgConnection, postgres::PgListener};
use tokio::time::timeout;

use crate::{
    store::{Result, Store},
    subscription::LaneId,
};

const CHANNEL: &str = "streaming_hub_lanes";

/// Three 19-digit numbers each stay under a payload's 8,000 bytes.
const PER_PAYLOAD: usize = 128;

/// A listener that hears nothing for this long asks Postgres for an answer, and gives it as long again.
const SILENCE: Duration = Duration::from_secs(3);

/// Where a lane's tail and generation stood after a commit. Both only go up.
#[derive(Clone, Copy, Debug, sqlx::FromRow)]
pub struct Watermark {
    pub lane: LaneId,
    pub tail: i64,
    /// Goes up whenever the lane must reload its subscription and its retries.
    pub generation: i64,
}

pub struct Listener(PgListener);

/// Wakes these lanes on every replica, this one included. In a transaction, that happens when it commits.
async fn notify(db: &mut PgConnection, marks: &[Watermark]) -> Result<()> {
    let line = |mark: &Watermark| format!("{} {} {}\n", mark.lane.0, mark.tail, mark.generation);
    let payloads: Vec<String> =
        marks.chunks(PER_PAYLOAD).map(|chunk| chunk.iter().map(line).collect()).collect();
    let query = sqlx::query("SELECT pg_notify($1, payload) FROM unnest($2::text[]) payload");
    query.bind(CHANNEL).bind(payloads).execute(db).await?;
    Ok(())
}

#[derive(PartialEq)]
pub(in crate::store) enum Reload {
    Only,
    AndRetryAll,
}

/// Raises these lanes' generations. The tails are locked in the order that ingest uses, to avoid a deadlock.
pub(in crate::store) async fn reload_lanes(
    db: &mut PgConnection,
    lanes: &[LaneId],
    reload: Reload,
) -> Result<()> {
    let query = sqlx::query_as(
        "WITH locked AS MATERIALIZED (SELECT lane FROM lane_tails WHERE lane = ANY ($1) ORDER BY lane FOR UPDATE)
         UPDATE lane_tails SET generation = generation + 1, ready = true,
             retry_generation = CASE WHEN $2 THEN generation + 1 ELSE retry_generation END
         WHERE lane = ANY (array(TABLE locked)) RETURNING lane, tail, generation",
    );
    let marks = query.bind(lanes).bind(reload == Reload::AndRetryAll).fetch_all(&mut *db).await?;
    notify(db, &marks).await
}

impl Store {
    pub async fn notify(&self, marks: &[Watermark]) -> Result<()> {
        notify(&mut *self.connect().await?, marks).await
    }

    /// Takes a connection out of the pool for as long as the listener lives.
    pub async fn listen(&self) -> Result<Listener> {
        let mut listener = PgListener::connect_with(&self.pool).await?;
        listener.listen(CHANNEL).await?;
        Ok(Listener(listener))
    }
}

impl Listener {
    /// `None` once the connection is lost, or has stopped answering.
    pub async fn next(&mut self) -> Option<Vec<Watermark>> {
        let parse = |line: &str| {
            let mut numbers = line.split(' ').map(|number| number.parse().ok());
            let (lane, tail, generation) = (numbers.next()??, numbers.next()??, numbers.next()??);
            Some(Watermark { lane: LaneId(lane), tail, generation })
        };
        loop {
            match timeout(SILENCE, self.0.try_recv()).await {
                Ok(heard) => return Some(heard.ok()??.payload().lines().filter_map(parse).collect()),
                Err(_) => _ = timeout(SILENCE, self.0.execute("SELECT")).await.ok()?.ok()?,
            }
        }
    }
}
