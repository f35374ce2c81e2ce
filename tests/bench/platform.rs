//! The cases of a platform with many customers: finding an event, watching the tenants, and erasing a subject.

use std::time::Instant;

use hub_tests::{Client, Value, json, patiently_until};

use crate::{
    Bench, event,
    load::Load,
    report::median,
    rig::{Plan, Rig},
    week::fill,
};

pub const SLOWEST_MS: f64 = 1000.0;

/// `COUNT` events of the tenant `other` that all have one subject and 1 KB of data, each with a delivered job in its one lane.
const HISTORY: &str = r#"
    WITH events AS (
        INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes, data)
        SELECT gen_random_uuid(), now() - n * interval '1 microsecond', week_of(now()), n, 'other',
            '{"id":"' || n || '","source":"ledger","specversion":"1.0","subject":"person","type":"t"}', repeat('x', 1024)::bytea
        FROM generate_series(1, COUNT) n RETURNING key, received_at, week, ordinal),
    lane AS (SELECT lane FROM subscriptions WHERE tenant = 'other'),
    jobs AS (INSERT INTO delivery_jobs SELECT lane, ordinal, received_at, key, week, 2000 FROM events, lane),
    attempts AS (
        INSERT INTO delivery_attempts (lane, sequence, at, week, duration_ms, outcome, response)
        SELECT lane, ordinal, now(), week, 1, 1, 'ok' FROM events, lane),
    tail AS (UPDATE lane_tails SET tail = COUNT WHERE lane = (TABLE lane))
    UPDATE lanes SET cursor = COUNT WHERE lane = (TABLE lane)"#;

/// Each tenant has a document, a key and three subscriptions. One lane in ten is behind, and owes ten retries.
const TENANTS: &str = "
    WITH names AS (SELECT 'tenant-' || n AS tenant, n FROM generate_series(1, COUNT) n),
    documents AS (INSERT INTO tenants (tenant) SELECT tenant FROM names),
    keys AS (INSERT INTO api_keys (id, hash, tenant, scopes) SELECT n, sha256(tenant::bytea), tenant, '{tenant}' FROM names),
    created AS (
        INSERT INTO subscriptions (id, tenant, revision, status, document, secrets, selector_bytes)
        SELECT gen_random_uuid(), tenant, -n, 'paused', '{}', '', 0 FROM names, generate_series(1, 3) RETURNING lane),
    tails AS (INSERT INTO lane_tails (lane, tail, wanted) SELECT lane, 10 + (lane % 10 = 0)::int * lane, false FROM created),
    retries AS (
        INSERT INTO delivery_retries
        SELECT lane, n, now(), gen_random_uuid(), week_of(now()), 100, NULL, now() + '1 day', 1, true
        FROM created, generate_series(1, 10) n WHERE lane % 10 = 0)
    INSERT INTO lanes (lane, cursor, recent_attempts) SELECT lane, 10, CASE WHEN lane % 10 = 0 THEN '---' ELSE '+' END FROM created";

/// The answer, and the milliseconds of the slowest of five requests.
pub async fn timed(client: &Client, path: &str) -> (Value, f64) {
    let (mut answer, mut slowest) = (Value::Null, 0.0_f64);
    for _ in 0..5 {
        let started = Instant::now();
        answer = client.get(path).await.expect(200);
        slowest = slowest.max(started.elapsed().as_secs_f64() * 1e3);
    }
    (answer, slowest)
}

impl Rig {
    pub async fn key(&self, scope: &str) -> Client {
        self.hub.with_new_key(&["--scope", scope]).await
    }
}

impl Bench {
    pub async fn search(&mut self) {
        let usual = self.load(1);
        let load = Load { sample: usual.sample.clone().with("subject", event::id(0)), ..usual };
        let (without, with) = (Rig::serving(&load).await, Rig::serving(&load).await);
        without.hub.setup.database.execute("DROP INDEX event_subjects").await;
        let [without, runs] =
            self.take_turns(async || [without.run(&load).await, with.run(&load).await]).await;
        self.report.cpu("search: ingest", &runs, ("without the index", &without), 1.1);
        let rates = [&runs, &without].map(|runs| median(runs, |run| run.rate()));
        self.report.note(format!("{:.0}/s and {:.0}/s", rates[0], rates[1]));

        fill(&with.hub.setup.database, self.sized(5_000_000)).await;
        let support = with.key("read").await;
        for attribute in ["id", "subject"] {
            let (found, finding) =
                timed(&support, &format!("/v1/stored-events?{attribute}={}", event::id(0))).await;
            let path =
                format!("/v1/stored-events/{}", found["items"][0]["ref"].as_str().expect("it is found"));
            let (story, reading) = timed(&support, &path).await;
            assert_eq!(story["deliveries"][0]["status"], "delivered");
            self.report.at_most(
                &format!("search: by {attribute}"),
                finding + reading,
                SLOWEST_MS,
                "ms",
                String::new(),
            );
        }
        let (_, walking) = timed(&support, "/v1/stored-events?type=never").await;
        self.report.at_most("search: a page with no match", walking, SLOWEST_MS, "ms", String::new());
    }

    pub async fn watch(&mut self) {
        let rig = Rig::start(Plan::default()).await;
        rig.hub.setup.database.execute(&TENANTS.replace("COUNT", &self.sized(10_000).to_string())).await;
        let (page, ranking) = timed(&rig.key("admin").await, "/admin/tenants?sort=backlog&limit=200").await;
        assert!(
            page["items"][0]["backlog"].as_i64() > Some(0) && page["items"][0]["failing"].as_i64() > Some(0)
        );
        self.report.at_most("watch", ranking, SLOWEST_MS, "ms", String::new());
    }

    pub async fn erase(&mut self) {
        let load = self.steady_load(300);
        let rig = Rig::serving(&load).await;
        rig.hub.tenant("other").await.subscribe_pull(json!({})).await;
        let count = self.sized(60_000);
        rig.hub.setup.database.execute(&HISTORY.replace("COUNT", &count.to_string())).await;
        rig.hub.setup.database.execute("CHECKPOINT").await;
        let (alone, manage) = (self.steady(&rig, &load).await, rig.key("manage").await);

        let started = Instant::now();
        let erasure =
            manage.post("/admin/tenants/other/erasures", json!({"subject": "person"})).await.expect(202);
        let path = format!("/admin/tenants/other/erasures/{}", erasure["id"].as_str().unwrap());
        let beside = rig.run(&load).await;
        assert_eq!(manage.get(&path).await.body["status"], "running", "the erasure ended before the load");
        patiently_until("it is done", async || manage.get(&path).await.body["status"] == "done").await;
        assert_eq!(manage.get(&path).await.body["erased"], count);
        self.report.latency("erase", &beside, ("alone", &alone), 2.0 * alone.p99);
        self.report.note(format!("{count} events in {:.0} s", started.elapsed().as_secs_f64()));
    }
}
