//! How long requests take, when they are made at a steady rate whatever became of the last.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use futures_util::future::join_all;
use hub_tests::{Client, Database, Reply};
use tokio::time::{Instant, sleep_until, timeout};

use crate::{
    event::{DATA_BYTES, FIRST_ASIDE, Sample},
    load::GRACE,
};

/// The milliseconds from when each request was due until it succeeded. One that did not counts as [`GRACE`].
pub async fn at_rate(rate: usize, count: usize, request: impl AsyncFn(usize) -> bool) -> Vec<f64> {
    let (start, request) = (Instant::now(), &request);
    let timed = async |number: usize| {
        let due = start + Duration::from_secs(number as u64) / rate as u32;
        sleep_until(due).await;
        let took = if timeout(GRACE, request(number)).await == Ok(true) { due.elapsed() } else { GRACE };
        took.as_secs_f64() * 1e3
    };
    // `join_all` polls only the futures that were woken, once there are more than a few.
    join_all((0..count).map(timed)).await
}

pub fn p99(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() * 99 / 100]
}

/// The p99 of publishing so many events that no subscription selects, one at a time and 50 a second.
pub async fn publish_p99(client: &Client, count: usize) -> f64 {
    static NEXT: AtomicUsize = AtomicUsize::new(FIRST_ASIDE);
    let mut sample = Sample::of_size(DATA_BYTES).of_type("unselected");
    sample.attributes.as_object_mut().unwrap().remove("tenantid");
    let publish = async |_| {
        let event = sample.numbered(NEXT.fetch_add(1, Relaxed));
        Reply::try_to(client.batch([event])).await.is_ok_and(|reply| reply.status == 202)
    };
    p99(at_rate(50, count, publish).await)
}

/// The same for one connection that commits a row straight to Postgres. No hub could answer sooner.
pub async fn bare_insert_p99(database: &Database, count: usize) -> f64 {
    database.execute("CREATE TABLE bare (n integer)").await;
    let db = tokio::sync::Mutex::new(database.connect().await);
    let insert =
        async |_| sqlx::query("INSERT INTO bare VALUES (1)").execute(&mut *db.lock().await).await.is_ok();
    p99(at_rate(50, count, insert).await)
}
