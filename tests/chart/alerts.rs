//! The alert rules, evaluated by promtool.

use std::{fs, path::Path};

use hub_tests::*;

use crate::{command, release::file};

pub const RULES: &str = "charts/streaming-hub-helm/files/alerts.yaml";

/// A series without its prefix, and its samples a minute apart: when all is well, and when it is not.
type Series = (&'static str, &'static str, &'static str);

const CASES: &[(&str, &[Series])] = &[
    ("Absent", &[(r#"readiness{check="postgres"}"#, "0x90", "0x30")]),
    ("PostgresDown", &[(r#"readiness{check="postgres"}"#, "0x88 2 2", "2x90")]),
    ("ConsumerDown", &[(r#"readiness{check="consumer"}"#, "0x90", "2x90")]),
    ("PartitionsRunningOut", &[(r#"readiness{check="partitions"}"#, "0x90", "1x90")]),
    ("Degraded", &[(r#"readiness{check="topics"}"#, "0x80 1x9", "1x90")]),
    ("StuckDraining", &[(r#"readiness{check="shutdown"}"#, "_x86 3 3", "3x90")]),
    ("LagGrowing", &[(r#"consumer_lag_records{topic="a"}"#, "900000-1000x90", "20000x90")]),
    (
        "RecordsRejected",
        &[(r#"ingest_events_total{outcome="rejected"}"#, "4x73 stale stale stale 4x13", "_x85 1x5")],
    ),
    ("RecordsRejected", &[(r#"ingest_events_total{outcome="rejected"}"#, "_x30 4x60", "4x85 5x4")]),
    ("PartitionStalled", &[(r#"consumer_stalled_partitions{topic="a"}"#, "0x87 1x2", "0x80 1x9")]),
    (
        "RecordsLost",
        &[(r#"consumer_lost_records_total{topic="a"}"#, "7x28 stale stale stale 7x58", "_x85 7x5")],
    ),
    ("RecordsLost", &[(r#"consumer_lost_records_total{topic="a"}"#, "_x10 7x80", "7x85 9x4")]),
    (
        "CommitsSlow",
        &[
            (r#"ingest_commit_seconds_bucket{le="1"}"#, "0+100x90", "0+90x90"),
            (r#"ingest_commit_seconds_bucket{le="5"}"#, "0+100x90", "0+100x90"),
            (r#"ingest_commit_seconds_bucket{le="+Inf"}"#, "0+100x90", "0+100x90"),
        ],
    ),
    (
        "PoolExhausted",
        &[
            (r#"pool_connections{state="used"}"#, "7x90", "8x90"),
            (r#"pool_connections{state="max"}"#, "8x90", "8x90"),
        ],
    ),
    ("BacklogGrowing", &[("backlog_jobs", "900000-1000x90", "0+5000x90")]),
    (
        "DeliverySlow",
        &[
            (r#"delivery_latency_seconds_bucket{le="60"}"#, "0+90x90", "0+10x90"),
            (r#"delivery_latency_seconds_bucket{le="600"}"#, "0+100x90", "0+100x90"),
            (r#"delivery_latency_seconds_bucket{le="+Inf"}"#, "0+100x90", "0+100x90"),
        ],
    ),
    (
        "AttemptsFailing",
        &[
            (r#"delivery_attempts_total{outcome="retry"}"#, "0+5x90", "0+500x90"),
            (r#"delivery_attempts_total{outcome="delivered"}"#, "0+100x90", "0+100x90"),
        ],
    ),
    (
        "JobsGivenUp",
        &[(r#"delivery_attempts_total{outcome="failed"}"#, "2x73 stale stale stale 2x13", "_x85 1x5")],
    ),
    ("RecordsDeletedUnread", &[(r#"drift_retention_breaches{status="passed"}"#, "0x90", "0x70 1 0x19")]),
    ("RetentionNearing", &[(r#"drift_retention_breaches{status="nearing"}"#, "0x90", "0x85 1x5")]),
    ("PluginsNotLoading", &[("plugin_load_failures_total", "0x80 3x9", "0+6x90")]),
    ("BrokerUnreachable", &[(r#"readiness{check="consumer"}"#, "0x88 1 1", "1x90")]),
    ("EventsConflict", &[(r#"ingest_events_total{outcome="conflict"}"#, "4x90", "_x85 1x5")]),
    ("DeadLetters", &[("dead_letters_total", "4x90", "_x85 1x5")]),
    ("DeadLetters", &[("dead_letters_total", "4x90", "4x85 5x4")]),
    ("TopicReplaced", &[(r#"consumer_restarts_total{topic="a"}"#, "1x90", "_x85 1x5")]),
    ("JobsHeld", &[(r#"stopped_subscriptions{cause="held"}"#, "0x80 1x9", "1x90")]),
    ("SubscriptionsDisabled", &[(r#"stopped_subscriptions{cause="disabled"}"#, "0x80 1x9", "1x90")]),
    ("TenantsUnserved", &[("drift_unserved_tenants", "0x90", "0x85 1x5")]),
    ("TopicsUnread", &[("drift_unread_topics", "0x80 1x9", "1x90")]),
    ("BreakersOpen", &[("open_breakers", "0x80 1x9", "1x90")]),
    (
        "PluginsFailing",
        &[
            (r#"plugin_calls_total{hook="match",outcome="error"}"#, "0+1x90", "0+50x90"),
            (r#"plugin_calls_total{hook="match",outcome="ok"}"#, "0+100x90", "0+100x90"),
        ],
    ),
];

fn rules() -> String {
    fs::read_to_string(repository().join(RULES)).unwrap()
}

#[tokio::test]
async fn each_alert_fires_on_its_trouble_and_not_without() {
    for alert in rules().lines().filter_map(|line| line.trim().strip_prefix("- alert: StreamingHub")) {
        assert!(CASES.iter().any(|(name, _)| *name == alert), "{alert} has no case");
    }
    let test = |alert: &str, series: &[Series], fires: bool| {
        let series = series.iter().map(|(name, well, unwell)| {
            json!({"series": format!("streaming_hub_{name}"), "values": if fires { unwell } else { well }})
        });
        let firing = format!(r#"count(ALERTS{{alertname="StreamingHub{alert}",alertstate="firing"}})"#);
        let samples = if fires { json!([{"labels": "{}", "value": 1}]) } else { json!([]) };
        json!({
            "interval": "1m", "input_series": series.collect::<Value>(),
            "promql_expr_test": [{"expr": firing, "eval_time": "90m", "exp_samples": samples}],
        })
    };
    let tests =
        CASES.iter().flat_map(|(alert, series)| [false, true].map(|fires| test(alert, series, fires)));
    let rules = repository().join(RULES);
    let tests = file(&json!({"rule_files": [rules], "tests": tests.collect::<Value>()}));
    for (action, file) in [("check", rules.as_path()), ("test", tests.path())] {
        let mut promtool = command("promtool");
        promtool.args([action, "rules"]).arg(file);
        run(promtool).await.unwrap_or_else(|error| panic!("{error}"));
    }
}

fn source(dir: &Path) -> String {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths
        .map(|path| if path.is_dir() { source(&path) } else { fs::read_to_string(path).unwrap_or_default() })
        .collect()
}

#[test]
fn every_metric_label_and_value_is_one_that_the_hub_has() {
    let (rules, source) = (rules(), source(&repository().join("hub/src")));
    let is_word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    for (at, _) in rules.match_indices("streaming_hub_") {
        let (name, rest) = rules[at..].split_at(rules[at..].find(|c| !is_word(c)).unwrap());
        let labels = rest.strip_prefix('{').map_or("", |rest| rest.split_once('}').unwrap().0);
        let words = labels.split(|c| !is_word(c)).filter(|word| !word.is_empty());
        for word in words.chain([name.trim_end_matches("_bucket")]) {
            assert!(source.contains(&format!("\"{word}\"")), "the hub has no {word}, which {name} needs");
        }
    }
}
