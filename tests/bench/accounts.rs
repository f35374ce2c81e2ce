//! The cases of what is kept: an event's size on disk, a tenant's retention, and the usage of many tenants.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, stream};
use hub_tests::{Record, Value, json, patiently_until, samples};

use crate::{
    Bench,
    event::FIRST_ASIDE,
    platform::{SLOWEST_MS, timed},
    rig::{Plan, Rig},
};

/// Three fifths of the 1,617 bytes that an event took when it was stored as it came.
const MOST_BYTES: f64 = 970.0;
/// Seven tenths of the 1,756 that it wrote then.
const MOST_WAL: f64 = 1229.0;

const BYTES_ON_DISK: &str = "
    SELECT sum(pg_total_relation_size(inhrelid))::float8 FROM pg_inherits WHERE inhparent = 'event_inbox'::regclass";

const USAGE: &str = "
    INSERT INTO usage (tenant, day, is_withheld, stored, bytes, jobs, delivered)
    SELECT 'tenant-' || n, current_date - ago, is_withheld, n, 1000 * n, n, n
    FROM generate_series(0, 29) ago, generate_series(1, COUNT) n, unnest('{false,true}'::bool[]) is_withheld";

const RETENTION_RATE: usize = 2000;

/// The record as a structured event, about a new subject and with a new id.
fn fresh(record: &Record, random: &mut fastrand::Rng) -> Value {
    let mut uuid = || {
        let hex = format!("{:032x}", random.u128(..));
        [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
    };
    let (headers, subject) = (&record.0["headers"], uuid());
    let mut event = json!({});
    for (name, value) in headers.as_object().unwrap() {
        name.strip_prefix("ce-").into_iter().for_each(|name| event[name] = value.clone());
    }

    let data = record.0["value"].as_str().unwrap().replace(headers["ce-subject"].as_str().unwrap(), &subject);
    (event["id"], event["subject"], event["data"]) = (uuid().into(), subject.into(), data.parse().unwrap());
    event.as_object_mut().unwrap().remove("tenantid");
    event
}

impl Bench {
    pub async fn size(&mut self) {
        let (rig, records) = (Rig::start(Plan::default()).await, samples("ledger-records.jsonl"));
        let (batches, before) = (self.sized(10_000), rig.used().await.wal);
        let publish = async |number: usize| {
            let mut random = fastrand::Rng::with_seed(number as u64);
            rig.hub
                .publish((0..10).map(|at| fresh(&records[(number * 10 + at) % records.len()], &mut random)))
                .await
        };
        stream::iter(0..batches).map(publish).buffer_unordered(4).count().await;

        let events = (batches * 10) as f64;
        self.report.at_most(
            "size: WAL",
            (rig.used().await.wal - before) / events,
            MOST_WAL,
            "bytes",
            String::new(),
        );
        self.report.at_most(
            "size",
            rig.number(BYTES_ON_DISK).await / events,
            MOST_BYTES,
            "bytes",
            String::new(),
        );
    }

    pub async fn usage(&mut self) {
        let rig = Rig::start(Plan::default()).await;
        rig.hub.setup.database.execute(&USAGE.replace("COUNT", &self.sized(10_000).to_string())).await;
        let admin = rig.key("admin").await;

        let (mut slowest, mut cursor) = (0.0_f64, String::new());
        for _ in 0..60 {
            let (page, time) = timed(&admin, &format!("/admin/usage?limit=200&cursor={cursor}")).await;
            slowest = slowest.max(time);
            cursor = page["next_cursor"].as_str().unwrap_or_default().into();
        }
        let long_ago = (chrono::Utc::now() - chrono::Days::new(29)).date_naive();
        for query in ["tenant=tenant-77".into(), format!("until={long_ago}"), "tenant=nobody".into()] {
            slowest = slowest.max(timed(&admin, &format!("/admin/usage?limit=200&{query}")).await.1);
        }
        self.report.at_most("usage", slowest, SLOWEST_MS, "ms", String::new());
    }

    /// A tenant publishes and is sent 2,000 events a second. Then a minute's worth of them falls due at once.
    pub async fn retention(&mut self) {
        let load = self.steady_load(300);
        let rig = Rig::serving(&load).await;
        let (busy, database) = (rig.hub.tenant("busy").await, &rig.hub.setup.database);
        let subscription = busy.subscribe(&rig.receiver.url("aside"), json!({})).await;
        rig.key("manage").await.put("/admin/tenants/busy", &json!({"retention": "1h"})).await.expect(200);

        let (mut sample, next) = (load.sample.clone(), Cell::new(FIRST_ASIDE));
        sample.attributes["tenantid"] = "busy".into();
        let publish = async |count| {
            let numbers = next.replace(next.get() + count)..next.get();
            busy.publish(numbers.map(|number| sample.clone().with("subject", number).numbered(number))).await
        };
        let count = self.sized(60 * RETENTION_RATE);
        for _ in 0..count / 200 {
            publish(200).await;
        }
        patiently_until("they are delivered", async || busy.health(&subscription).await["backlog"] == 0)
            .await;
        database.execute("CHECKPOINT").await;

        let steady_publishing = async {
            let mut ticks = tokio::time::interval(Duration::from_secs(20) / RETENTION_RATE as u32);
            loop {
                ticks.tick().await;
                publish(20).await;
            }
        };
        let last = database.text("SELECT max(received_at) FROM event_inbox WHERE tenant = 'busy'").await;
        let measure = async {
            let alone = self.steady(&rig, &load).await;
            database.execute("CREATE OR REPLACE FUNCTION hub_now() RETURNS timestamptz LANGUAGE sql STABLE RETURN now() + interval '61 minutes'").await;
            let (started, done) = (Instant::now(), format!("retention_progress WHERE events_at >= '{last}'"));
            let erasing = async {
                patiently_until("they are erased", async || database.count(&done).await == 1).await;
                started.elapsed().as_secs_f64()
            };
            (alone, tokio::join!(rig.run(&load), erasing))
        };
        let (alone, (beside, seconds)) = tokio::select! {
            measured = measure => measured,
            () = steady_publishing => unreachable!("it publishes for ever"),
        };

        self.report.at_least(
            "retention: rate",
            count as f64 / seconds,
            RETENTION_RATE as f64,
            "events/s",
            format!("{count} in {seconds:.0} s"),
        );
        self.report.latency("retention: a neighbour", &beside, ("before it began", &alone), 2.0 * alone.p99);
    }
}
