//! Checks that the model's [`Tables`] follow the same rules as the SQL. Seeded writes go to both, and after
//! each one the same reads must give the same answers.

#[allow(clippy::duplicate_mod, reason = "the file stands alone, and `dispatch` may not import `dev`")]
#[path = "../../../dev/postgres.rs"]
mod postgres;

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, time::Duration};

use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use tokio::time::Instant;
use uuid::Uuid;

use self::postgres::Postgres;
use super::tables::Tables;
use crate::{
    config::{Env, Keks, Limits, read_with_database},
    event::testing::event,
    store::{
        Attempt, BreakerState, CachedConnection, Claim, Fence, Job, LogRead, Outcome, Probe, Progress,
        ReadLimit, Retry, Store, Timing, Wait, Write, events::inbox::Incoming, postgres::schema,
    },
    subscription::{Document, LaneId, Ordering, Subscription},
    tenant::{TenantId, vault::Key},
};

/// Delays are whole hours, so the seconds that the test takes change no answer.
const HOUR: Duration = Duration::from_secs(3600);

const ORDERINGS: [Ordering; 3] = [Ordering::None, Ordering::Subject, Ordering::All];

/// Lets the test move the clock that chooses partitions.
const CLOCK: &str = "
    CREATE TABLE clock AS SELECT 0 AS weeks;
    CREATE OR REPLACE FUNCTION hub_now() RETURNS timestamptz LANGUAGE sql STABLE
        RETURN now() + make_interval(weeks => (SELECT weeks FROM clock))";

/// One lane, in Postgres and in the model.
struct Lane<'a> {
    random: fastrand::Rng,
    store: &'a Store,
    db: &'a mut PgConnection,
    tables: Tables,
    now: Instant,
    subscription: Subscription,
    replica: Uuid,
    fence: Fence,
    serial: i64,
    /// The kinds of answer that the reads have given.
    seen: &'a mut BTreeSet<&'static str>,
}

impl Lane<'_> {
    async fn execute(&mut self, sql: &str) {
        sqlx::raw_sql(AssertSqlSafe(sql)).execute(&mut *self.db).await.unwrap();
    }

    async fn ingest(&mut self) {
        let incoming = |id: usize| {
            let subject = ["", "hot", "hot", "a", "b"][self.random.usize(..5)];
            let id = format!("{} {}", self.fence.lane.0, self.tables.jobs.len() + id);
            let event = Arc::new(event(&[("id", &id), ("subject", subject)]));
            let mut incoming = Incoming::new(self.store.vault(), event);
            incoming.lanes.push(self.fence.lane);
            incoming
        };
        let batch = Vec::from_iter((0..6).map(incoming));
        let committed =
            self.store.append(&mut CachedConnection::default(), &Vec::from_iter(&batch), None).await.unwrap();
        self.tables.jobs.extend(committed.ok().unwrap().lanes.remove(0).jobs);
    }

    /// Settles, retries or parks some of the jobs that are not settled, and moves the cursor as far as it may.
    fn draw_progress(&mut self) -> Progress {
        let (random, tables, mut progress) = (&mut self.random, &self.tables, Progress::default());
        for job in tables.jobs.iter().filter(|job| !tables.settled.contains_key(&job.row.sequence)) {
            let (spent, tried, delay) = (random.u32(..3), random.bool(), HOUR * random.u32(..3));
            // No two are the same, since the earliest is the next probe.
            let not_before = random.bool().then_some(Duration::from_nanos(1000 * job.row.sequence as u64));
            let timing = Timing { not_before, was_early: random.bool(), was_answered: random.bool() };
            let retry = |delay: Option<Duration>| {
                let timing = if delay.is_some() { timing } else { Timing::default() };
                Some(Retry { job: job.row, delay, spent, tried, hold: None, timing })
            };
            let ends = [Outcome::Delivered, Outcome::Skipped, Outcome::Failed, Outcome::Expired];
            let (outcome, retry) = match random.u8(..12) {
                0 => (random.choice(ends), None),
                1 => (Some(Outcome::Retry), retry(Some(delay))),
                2 => (None, retry(None)),
                _ => continue,
            };
            progress.attempts.extend(outcome.map(|outcome| (job.row, outcome, Attempt::default())));
            progress.retries.insert(job.row.sequence, (job.subject, retry));
        }
        let may_pass = |at: &i64| {
            tables.settled.contains_key(at)
                || tables.retries.contains_key(at)
                || progress.retries.contains_key(at)
        };
        progress.cursor = random.i64(0..=(1..).take_while(may_pass).count() as i64);
        if random.bool() {
            progress.breaker = BreakerState { failures: 1, open: random.bool(), ..BreakerState::default() };
        }
        let wait = Wait { length: HOUR * random.u32(1..3), reset_generation: random.i64(0..9), reason: None };
        progress.wait = (random.u8(..4) == 0).then_some(wait);
        progress.probe =
            (random.u8(..3) == 0).then(|| Probe { within: Duration::ZERO, is_serial: random.bool() });
        progress
    }

    /// The model has one owner and no repeats, so Postgres must drop the writes that the model is not given.
    async fn record(&mut self) {
        self.serial += 1;
        let (fence, serial) = (self.fence, self.serial);
        let write = Write { fence, serial, progress: self.draw_progress() };
        let stale = Write { fence: self.stale_fence(), serial: serial + 1, progress: self.draw_progress() };
        let repeat = Write { fence, serial, progress: self.draw_progress() };
        assert_eq!(
            self.store.record(&mut CachedConnection::default(), &[&stale, &write]).await.unwrap(),
            [fence].into()
        );
        assert_eq!(
            self.store.record(&mut CachedConnection::default(), &[&repeat]).await.unwrap(),
            [fence].into()
        );
        self.tables.record(write.progress, self.now);
    }

    fn stale_fence(&self) -> Fence {
        Fence { epoch: self.fence.epoch - 1, ..self.fence }
    }

    async fn make_retries_due(&mut self) {
        let (ordering, request) = (ORDERINGS[self.random.usize(..3)], self.tables.done_retry_generation + 1);
        let is_stale = self.random.u8(..3) == 0;
        let (fence, mut after) = (if is_stale { self.stale_fence() } else { self.fence }, 0);
        while let Some(last) = self.store.make_retries_due(fence, ordering, request, after).await.unwrap() {
            after = last;
        }
        if !is_stale {
            self.tables.make_retries_due(ordering, request, self.now);
        }
    }

    async fn pass_an_hour(&mut self) {
        self.now += HOUR;
        self.execute("UPDATE delivery_retries SET due = due - interval '1 hour', scheduled_at = scheduled_at - interval '1 hour', not_before = not_before - interval '1 hour'").await;
        self.execute("UPDATE lanes SET wait_until = wait_until - interval '1 hour'").await;
    }

    async fn drop_an_event(&mut self) {
        let row = self.tables.jobs[self.random.usize(..self.tables.jobs.len())].row;
        self.tables.dropped.insert(row.sequence);
        self.execute(&format!("DELETE FROM event_inbox WHERE key = '{}'", row.event_key)).await;
    }

    /// Starts a new epoch, and compares what the new owner is told.
    async fn claim(&mut self) {
        let Claim { fence, saved, .. } =
            self.store.claim(self.replica, &[self.fence.lane]).await.unwrap().remove(0);
        (self.fence, self.serial) = (fence, 0);
        let wait = self.tables.wait.filter(|(until, _)| *until > self.now);
        assert_eq!(
            saved.wait().map(|wait| (hours(wait.length), wait.reset_generation)),
            wait.map(|(until, reset_generation)| (hours(until - self.now), reset_generation))
        );
        assert_eq!(
            (saved.cursor, saved.done_retry_generation, saved.breaker.unwrap_or_default()),
            (self.tables.cursor, self.tables.done_retry_generation, self.tables.breaker.clone())
        );
    }

    async fn compare_reads(&mut self, ordering: Ordering) {
        self.subscription.document.delivery.ordering = ordering;
        let (random, tables) = (&mut self.random, &self.tables);
        let limit =
            ReadLimit { jobs: [2, 1000][random.usize(..2)], bytes: [500, 1 << 20][random.usize(..2)] };

        let after = random.i64(tables.cursor..=tables.jobs.len() as i64);
        // Reads that share their statements must not mix, even beside one of a lane that is gone.
        let gone = Subscription { lane: LaneId(-1), ..self.subscription.clone() };
        let reads = [(&self.subscription, tables.cursor), (&gone, 0), (&self.subscription, after)];
        let reads = reads.map(|(of, after)| LogRead::new(of, after, limit));
        let [first, none, last] = self.store.read_logs(&reads).await.unwrap().try_into().unwrap();
        assert!(none.is_none());
        let [_, log] = [(first, tables.cursor), (last, after)].map(|(real, after)| {
            let [log, expected] = [real.unwrap(), tables.read_log(ordering, after, limit)]
                .map(|page| ((page.upto, page.tail, page.largest), describe(&page.jobs), page.jobs));
            assert_eq!((&log.0, &log.1), (&expected.0, &expected.1), "jobs after {after}, within {limit:?}");
            log
        });

        let batch = self.subscription.document.sink.batch();
        let buffered = Vec::from_iter(tables.retries.keys().copied().filter(|_| random.u8(..5) == 0));
        let real = self.store.read_retries(&self.subscription, &buffered, limit).await.unwrap();
        let is_parked = |job: &Job| tables.retries[&job.row.sequence].due.is_none();
        let has_followers = ordering == Ordering::Subject && real.jobs.iter().any(is_parked);
        let [due, expected] = [real, tables.read_retries(ordering, batch, &buffered, limit, self.now)]
            .map(|page| (page.next.map(hours), page.largest, describe(&page.jobs)));
        assert_eq!(due, expected, "retries except {buffered:?}, within {limit:?}");

        let kinds = [
            ("blocked", log.2.iter().any(|job| job.blocked)),
            ("dropped", log.2.iter().any(|job| job.event.is_none())),
            ("due", due.2.len() > 1),
            ("early", due.2.iter().any(|job| job.ends_with("early=true"))),
            ("followers", has_followers),
            ("later", due.0 > Some(0)),
            ("parked", tables.retries.values().any(|row| row.due.is_none())),
        ];
        self.seen.extend(kinds.into_iter().filter_map(|(kind, is_seen)| is_seen.then_some(kind)));
    }

    async fn run(mut self) {
        self.execute("UPDATE clock SET weeks = 0").await;
        self.claim().await;
        self.ingest().await;
        for _ in 0..40 {
            match self.random.u8(..16) {
                0..=2 => self.ingest().await,
                3 | 4 => self.make_retries_due().await,
                5 => self.pass_an_hour().await,
                6 => self.drop_an_event().await,
                7 => self.execute("UPDATE clock SET weeks = least(weeks + 1, 2)").await,
                8 | 9 => self.claim().await,
                _ => self.record().await,
            }
            // Postgres' clock moves between statements too, and retries are read in the order of their times.
            self.now += Duration::from_millis(1);
            for ordering in ORDERINGS {
                self.compare_reads(ordering).await;
            }
        }
        self.claim().await;
    }
}

fn hours(duration: Duration) -> u64 {
    duration.div_duration_f64(HOUR).round() as u64
}

fn describe(jobs: &[Job]) -> Vec<String> {
    let describe = |job @ Job { row, event, spent, tried, blocked, is_early, .. }: &Job| {
        let (key, subject) = (event.as_ref().map(|event| event.key()), job.subject);
        format!(
            "{row:?} event={key:?} subject={subject:?} spent={spent} tried={tried} blocked={blocked} early={is_early}"
        )
    };
    jobs.iter().map(describe).collect()
}

/// A folder that is removed however the test ends.
struct Scratch(PathBuf);

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = std::fs::remove_dir_all(&self.0);
    }
}

#[tokio::test]
async fn the_model_and_postgres_give_the_same_answers() {
    let folder = Scratch(format!("/tmp/hub-test-{}", Uuid::new_v4()).into());
    let postgres = Postgres::start(&folder.0, "password", None, &["fsync=off"]).unwrap();
    let env = Env::new([("STREAMING_HUB_POSTGRES_DSN".to_owned(), postgres.dsn("postgres"))]);
    let (database, limits) = read_with_database(env, |env| Some(Limits::read(env))).unwrap();
    schema::migrate(&database, 2, None).await.unwrap();
    let mut db = PgConnection::connect(&postgres.dsn("postgres")).await.unwrap();
    sqlx::raw_sql(CLOCK).execute(&mut db).await.unwrap();

    let keks = Keks { current: Key::new(&[0; 32]).unwrap(), previous: None };
    let (store, replica) =
        (Store::open(&database).await.unwrap().unlock(&keks).await.unwrap(), Uuid::new_v4());
    store.register_replica(replica, HOUR).await.unwrap();
    let tenant = TenantId::stored("a");
    let mut seen = BTreeSet::new();
    for seed in 0..10 {
        println!("seed {seed}");
        let format = ["structured", "batch"][seed as usize % 2];
        let sink = json!({"kind": "webhook", "url": "http://localhost", "format": format});
        let Ok(document) = Document::parse(json!({"types": ["*"], "sink": sink}).to_string().as_bytes())
        else {
            panic!()
        };
        let secrets = crate::subscription::Secrets::new(document.sink.signature(), None).unwrap();
        let created =
            store.create_subscription("test", &limits, &tenant, Uuid::new_v4(), (&document, &secrets)).await;
        let subscription = created.unwrap().ok().unwrap();
        let lane = Lane {
            random: fastrand::Rng::with_seed(seed),
            store: &store,
            db: &mut db,
            tables: Tables::default(),
            now: Instant::now(),
            replica,
            fence: Fence { lane: subscription.lane, epoch: 0 },
            subscription,
            serial: 0,
            seen: &mut seen,
        };
        lane.run().await;
    }
    assert_eq!(
        Vec::from_iter(seen),
        ["blocked", "dropped", "due", "early", "followers", "later", "parked"],
        "the runs were too tame"
    );
}
