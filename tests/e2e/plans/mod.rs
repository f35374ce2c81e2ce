//! What the hub's statements read when the tables are large. Postgres' `auto_explain` logs the plan of every
//! statement that the real hub sends, with the rows and pages that each step read.

mod tails;

use std::collections::{BTreeMap, BTreeSet};

use hub_tests::*;

/// The hot statements, each with a piece of its text. The test fails unless the hub sends them all.
const HOT: [(&str, &str); 36] = [
    ("looking up a key", "FROM api_keys WHERE hash"),
    ("storing events", "INSERT INTO event_inbox"),
    ("advancing the tails", "SET tail = t.tail +"),
    ("comparing duplicates", "sha256("),
    ("sweeping", "FROM lane_tails WHERE ready"),
    ("checking a tenant's limits", "FROM subscription_totals"),
    ("claiming lanes", "SET owner = $1"),
    ("releasing a lane", "SET owner = NULL"),
    ("reading lanes' logs", "SELECT place, tail, generation, array("),
    ("reading jobs for a pull", "SELECT * FROM jobs_of($1, $2 + 1"),
    ("reading their events", "e.attributes, e.sealed, e.data"),
    ("finding a subject's first retry", "AND subject = s ORDER BY"),
    ("reading the retries that are due", "ORDER BY due, sequence"),
    ("reading parked jobs for a batch", "AS is_parked"),
    ("reading the first retry", "LIMIT least($3, 1)"),
    ("recording attempts", "SET last_serial ="),
    ("recording retries", "INSERT INTO delivery_retries"),
    ("releasing parked jobs", "head.due IS NULL"),
    ("planning a probe", "SELECT due FROM delivery_retries WHERE lane = of_lane AND due IS NOT NULL"),
    ("bringing retries forward", "returns = returns + 1"),
    ("writing a subscription", "INSERT INTO subscriptions"),
    ("finding a reader's position", "AS acknowledged"),
    ("waiting for a pull", LONG_POLL),
    ("noting a pull's answer", "SET answered_through ="),
    ("acknowledging", "SET cursor = through"),
    ("folding the counts", "DELETE FROM count_deltas"),
    ("health", "AS oldest_age_ms"),
    ("listing deliveries", "SELECT generate_series(least(tail"),
    ("describing deliveries", "j.event_at, j.event_key"),
    ("looking up a tenant", "LEFT JOIN tenants"),
    ("finding events by id", "AND key BETWEEN $7"),
    ("finding events by subject", "subject_key($1, btrim(wanted))"),
    ("finding an event's deliveries", "jobs_of_event(s.lane"),
    ("listing deliveries by subject", "subject_key($6, btrim(wanted))"),
    ("listing deliveries by time", "sequence + 0 < $2"),
    ("erasing events", "SET sealed = NULL, data = NULL"),
];

const LONG_POLL: &str = "LEFT JOIN tail_of(";

/// The gauge of the whole backlog adds up every lane by design, and a deletion counts the jobs that it cancels.
const EXEMPT: [&str; 2] = ["FROM lanes l, backlog_of(l.lane)", "backlog_of(old.lane)"];

/// What one scan may read: rows in all, and pages each time that it runs, beyond one for each row that it
/// returns. Health rightly reads a month of hourly counts. A lane has 5,000 jobs, and a table 10,000 rows or more.
const MAX_ROWS: f64 = 1000.0;
const MAX_PAGES: f64 = 12.0;

/// A connection plans a prepared statement once. So the plans that were made while the tables were empty
/// must still be good when they are large, and so must those that are made once there are statistics.
#[tokio::test]
async fn no_statement_reads_much_of_a_large_table() {
    let cluster = Cluster::start(&[
        "fsync=off",
        "autovacuum=off",
        "shared_preload_libraries=auto_explain",
        "auto_explain.log_format=json",
        "auto_explain.log_analyze=on",
        "auto_explain.log_buffers=on",
        "auto_explain.log_timing=off",
        "auto_explain.log_nested_statements=on",
    ]);
    let database = cluster.database().await;
    let setup = Setup::on(database.clone()).migrated().await;
    // Creating a partition discards the plans that use its table, so this comes before they are made.
    database.execute("SELECT create_week(week_of(now()) - 7)").await;
    // Only the hub's sessions log their plans. With few connections, each plan is used again.
    let dsn = format!("{}?options=-c%20auto_explain.log_min_duration%3D0", database.dsn);
    let setup = setup.with("POSTGRES_DSN", dsn).with("POSTGRES_MAX_OPEN_CONNS", 4).with("AUTH_CACHE_TTL", 0);
    let hub = setup.start().await;
    use_the_hub(&hub, &cluster, "empty", None).await;

    for (round, sql) in [("grown", include_str!("fill.sql")), ("analyzed", "ANALYZE")] {
        database.execute(sql).await;
        let statements = use_the_hub(&hub, &cluster, round, Some(include_str!("history.sql"))).await;
        let unseen = HOT.iter().filter(|(_, text)| !statements.iter().any(|(sql, _)| sql.contains(text)));
        assert_eq!(Vec::from_iter(unseen), [] as [&(&str, &str); 0], "these were not sent");

        let checked = statements.iter().filter(|(sql, _)| !EXEMPT.iter().any(|text| sql.contains(text)));
        let costly =
            checked.flat_map(|(sql, plan)| costly_scans(plan).into_iter().map(move |scan| (sql, scan)));
        let report = BTreeMap::from_iter(costly).into_iter().map(|(sql, scan)| format!("{scan} in: {sql}"));
        let report = Vec::from_iter(report).join("\n\n");
        assert!(report.is_empty(), "on {round} tables:\n{report}");
    }
}

/// Takes the hub through its hot paths with new subscriptions, to which `history` gives a past. Returns the
/// text and the plan of each statement that it sent meanwhile.
async fn use_the_hub(
    hub: &Hub,
    cluster: &Cluster,
    round: &str,
    history: Option<&str>,
) -> Vec<(String, Value)> {
    let start = cluster.log().len();
    // Each event's first attempt fails, so there are retries, and the second event is parked behind the first.
    let mut tried = BTreeSet::new();
    let fails_once =
        move |got: &Received| Answer::Status(if tried.insert(got.body.clone()) { 503 } else { 200 });
    let (flaky, patient) = (Receiver::that(fails_once.clone()).await, Receiver::that(fails_once).await);
    let by_subject = json!({"ordering": "subject", "retry_schedule": ["10ms"]});
    let healthy = hub.subscribe(&flaky.url, json!({ "delivery": by_subject })).await;
    let batched = json!({"name": "retrying", "sink": {"format": "batch"}, "delivery": by_subject});
    let retrying = hub.subscribe(&patient.url, batched).await;
    let stuck =
        hub.subscribe(&refusing(), json!({"name": "retrying", "delivery": {"ordering": "all"}})).await;
    let pull = hub.subscribe_pull(json!({})).await;
    if let Some(history) = history {
        hub.setup.database.execute(history).await;
    }

    let events = [1, 2].map(|number| {
        let mut event = about("account");
        event["id"] = format!("{round}-{number}").into();
        event
    });
    hub.publish(events.clone()).await;
    assert_eq!(hub.publish(events).await["duplicates"], 2);
    flaky.events(2).await;
    until("a batch is retried", async || patient.requests().iter().any(|got| got.accepted)).await;
    until("the outcomes are recorded", async || hub.health(&healthy).await["backlog"] == 0).await;

    let next = hub.pull(&pull, "").await.expect(200)["next"].clone();
    hub.post(&format!("{}/ack", pull.path), json!({ "sequence": next })).await.expect(200);
    until("a long poll asks for the tails", async || {
        hub.pull(&pull, "wait=200ms").await.expect(200);
        cluster.log()[start..].contains(LONG_POLL)
    })
    .await;

    let statuses = ["pending", "retrying", "delivered", "skipped", "failed", "expired"];
    let filters = statuses.map(|status| format!("status={status}"));
    let others =
        [String::new(), format!("event_id={round}-1"), "subject=account".into(), "since=2000-01-01".into()];
    for filter in filters.into_iter().chain(others) {
        for subscription in [&healthy, &retrying, &pull] {
            hub.get(&format!("{}/deliveries?limit=5&{filter}", subscription.path)).await.expect(200);
        }
    }

    for query in [format!("id={round}-1"), "subject=account".into(), "source=ledger".into()] {
        let found = hub.get(&format!("/v1/stored-events?limit=1&{query}")).await.expect(200);
        hub.get(&format!("/v1/stored-events/{}", found["items"][0]["ref"].as_str().unwrap()))
            .await
            .expect(200);
    }
    let manage = hub.with_key(&hub.setup.key(&["--scope", "manage"]).await);
    manage.post("/admin/tenants/default/erasures", json!({"subject": "account"})).await.expect(202);
    until("the erasure is done", async || {
        hub.setup.database.count("erasures WHERE finished_at IS NULL").await == 0
    })
    .await;

    for subscription in [&healthy, &retrying, &stuck, &pull] {
        hub.act(subscription, "pause").await;
        hub.lane_rests(subscription).await;
        hub.delete(&subscription.path).await.expect(204);
    }
    statements(&cluster.log()[start..])
}

/// The entries of `auto_explain` in a log. The last one may still be incomplete.
fn statements(log: &str) -> Vec<(String, Value)> {
    let parse = |entry| serde_json::Deserializer::from_str(entry).into_iter::<Value>().next().unwrap();
    let entries = log.split("plan:\n").skip(1).map(parse);
    let complete = entries.filter(|entry| !entry.as_ref().is_err_and(serde_json::Error::is_eof));
    let statement = |mut entry: Value| {
        let words = Vec::from_iter(entry["Query Text"].as_str().unwrap().split_whitespace());
        (words.join(" "), entry["Plan"].take())
    };
    complete.map(Result::unwrap).map(statement).collect()
}

/// Describes each scan in this plan that read too much.
fn costly_scans(step: &Value) -> Vec<String> {
    let sum = |step: &Value, names: &[&str]| names.iter().filter_map(|name| step[name].as_f64()).sum::<f64>();
    let pages = |step: &Value| sum(step, &["Shared Hit Blocks", "Shared Read Blocks"]);
    let children = step["Plans"].as_array().map_or(&[][..], Vec::as_slice);
    let mut costly = Vec::from_iter(children.iter().flat_map(costly_scans));

    let (kind, runs) = (step["Node Type"].as_str().unwrap(), sum(step, &["Actual Loops"]));
    let source = step["Index Name"].as_str().or(step["Relation Name"].as_str());
    if let Some(source) = source.filter(|source| kind.ends_with("Scan") && !source.starts_with("pg_")) {
        let rows =
            runs * sum(step, &["Actual Rows", "Rows Removed by Filter", "Rows Removed by Index Recheck"]);
        // A step's pages include its children's.
        let own_pages = pages(step) - children.iter().map(pages).sum::<f64>();
        // They also include those of a subquery that makes its array, whose own steps are checked elsewhere.
        let makes_array = kind == "Tid Scan"
            || (kind == "Bitmap Index Scan" || source == "lanes_pkey")
                && step["Index Cond"].to_string().contains("ANY (");
        if rows > MAX_ROWS || (!makes_array && own_pages > runs * (MAX_PAGES + sum(step, &["Actual Rows"]))) {
            costly.push(format!("{kind} of {source} read {rows} rows and {own_pages} pages: {step}"));
        }
    }
    costly
}
