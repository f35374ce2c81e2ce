use std::fmt::Write;

use super::*;

/// Names are given without the prefix, over the least that a production hub needs.
fn read(variables: &[(&str, &str)]) -> Result<Config, Problems> {
    Config::read(env(variables))
}

fn env(variables: &[(&str, &str)]) -> Env {
    let key = "ab".repeat(32);
    let least = [
        ("POSTGRES_DSN", "postgres://hub@db/hub"),
        ("KEK_REF", "STREAMING_HUB_MY_KEK"),
        ("MY_KEK", &key),
        ("KAFKA_BROKERS", "broker:9093"),
        ("KAFKA_TLS_ENABLED", "true"),
    ];
    let mut all: std::collections::BTreeMap<_, _> = least.into_iter().collect();
    all.extend(variables.iter().copied());
    Env::new(all.into_iter().map(|(name, value)| (format!("{PREFIX}{name}"), value.to_owned())))
}

#[test]
fn values_work_as_people_type_them() {
    let config = read(&[
        ("ROLE", " Delivery\n"),
        ("SHUTDOWN_TIMEOUT", "45"),
        ("HTTP_LISTEN_ADDR", "9000"),
        ("SINK_ALLOW_CIDRS", "10.0.0.0/8, 192.168.1.7,"),
        ("DISPATCH_WORKERS", ""),
        ("ALLOW_PRIVATE_SINKS", "FALSE"),
    ])
    .unwrap();
    assert_eq!(config.service.role, Role::Delivery);
    assert_eq!(config.service.shutdown_timeout, Duration::from_secs(45));
    assert_eq!(config.service.listen.to_string(), "0.0.0.0:9000");
    assert_eq!(format!("{:?}", config.sinks.allow), "[10.0.0.0/8, 192.168.1.7/32]");
    assert_eq!(config.dispatch.workers, 8);
    assert_eq!(config.warnings, Vec::<String>::new());
}

#[test]
fn every_bad_setting_is_reported_at_once_without_its_value() {
    let bad = [
        ("POSTGRES_DSN", "hunter2"),
        ("KEK_REF", "hunter2"),
        ("ROLE", "hunter2"),
        ("DISPATCH_WORKERS", "0"),
        ("KAFKA_OPTIONS", "enable.auto.commit=hunter2"),
        ("KAFKA_TOPICS", "^("),
        ("KAFKA_CA_CERT", "hunter2"),
        ("KAFKA_TLS_ENABLED", "false"),
        ("DEV_KEK", "hunter2"),
        ("ALLOW_PRIVATE_SINKS", "true"),
        ("PARTITION_RETENTION_HORIZON", "24h"),
    ];
    let report =
        read(&[&bad[..], &[("PARTITION_RETENTION_ENABLED", "true")]].concat()).err().unwrap().to_string();
    for (name, _) in bad {
        assert!(report.contains(&format!("{PREFIX}{name}: ")), "{name} is not in {report}");
    }
    assert!(!report.contains("hunter2"), "{report}");
}

#[test]
fn lerians_other_variables_work_or_are_named() {
    let with = |variables: &[(&str, &str)]| {
        let mut env = env(&[("SHUTDOWN_TIMEOUT", "20s")]);
        variables.iter().for_each(|(name, value)| env.set(name, *value));
        Config::read(env)
    };
    let Config { service, warnings, .. } = with(&[
        ("SHUTDOWN_DRAIN_DELAY", "15s"),
        ("SHUTDOWN_TIMEOUT", "9s"),
        ("MULTI_TENANT_ENABLED", "true"),
    ])
    .unwrap();
    assert_eq!([service.pre_stop.as_secs(), service.shutdown_timeout.as_secs()], [15, 20]);
    assert_eq!(warnings, Vec::<String>::new());
    assert!(
        with(&[("AUTH_CACHE_TTL", "1h")]).err().unwrap().to_string().contains(" AUTH_CACHE_TTL: must be")
    );
    for name in [
        "LICENSE_KEY",
        "HEALTH_PORT",
        "POSTGRES_HOST",
        "RELAXED_RATE_LIMIT_MAX",
        "MULTI_TENANT_TIMEOUT",
        "AUTH_JWT_ISSUER",
        "AUTH_RETRY_MAX",
        "OTEL_INSECURE_EXPORTER",
    ] {
        let [warning] = &with(&[(name, "hunter2")]).unwrap().warnings[..] else { panic!("{name}") };
        assert!(warning.starts_with(&format!("{name} has no effect: ")) && !warning.contains("hunter2"));
    }
}

#[test]
fn only_a_replica_that_ingests_needs_brokers() {
    assert!(read(&[("KAFKA_BROKERS", "")]).is_err());
    assert!(read(&[("KAFKA_BROKERS", ""), ("ROLE", "delivery")]).is_ok());
    assert!(read(&[("KAFKA_BROKERS", ""), ("KAFKA_ENABLED", "false")]).is_ok());
}

#[test]
fn unknown_variables_are_named_but_service_links_are_not() {
    let config = read(&[
        ("KAFKA_BROKER", "x"),
        ("SERVICE_HOST", "10.0.0.1"),
        ("HELM_INGEST_SERVICE_PORT_HTTP", "8080"),
        ("PORT", "tcp://10.0.0.1:8080"),
        ("PORT_8080_TCP_ADDR", "10.0.0.1"),
        ("TENANT_ID", "acme"),
    ])
    .unwrap();
    let [unknown, tenant] = &config.warnings[..] else { panic!("{:?}", config.warnings) };
    assert!(unknown.ends_with("did you mean STREAMING_HUB_KAFKA_BROKERS?"), "{unknown}");
    assert!(tenant.contains("events must carry that tenant, or nothing is delivered"), "{tenant}");
}

#[test]
fn scram_over_tls_configures_the_client() {
    let scram = [
        ("KAFKA_SCRAM_MECHANISM", "sha-512"),
        ("KAFKA_SCRAM_USERNAME", "hub"),
        ("KAFKA_SCRAM_PASSWORD", "pw"),
    ];
    let client = read(&scram).unwrap().kafka_client(&[]);
    let values =
        ["security.protocol", "sasl.mechanism", "sasl.username", "sasl.password"].map(|key| client.get(key));
    assert_eq!(values, [Some("sasl_ssl"), Some("SCRAM-SHA-512"), Some("hub"), Some("pw")]);
    assert!(read(&scram[..2]).err().unwrap().to_string().contains("SCRAM_PASSWORD: is required"));
}

#[test]
fn half_a_kafka_login_is_refused_by_name() {
    let oauth = "SASL_MECHANISM=oauthbearer OAUTH_CLIENT_ID=hub OAUTH_CLIENT_SECRET=hunter2";
    for (given, problem) in [
        ("SASL_MECHANISM=plain", "SASL_USERNAME: is required"),
        ("SASL_MECHANISM=GSSAPI", "SASL_MECHANISM: must be one of SCRAM-SHA-256"),
        ("SASL_USERNAME=hub SASL_PASSWORD=hunter2", "SASL_MECHANISM: is required"),
        ("OAUTH_SCOPE=kafka", "OAUTH_SCOPE: has no use"),
        (oauth, "OAUTH_TOKEN_URL: is required"),
        (&format!("{oauth} OAUTH_TOKEN_URL=http://login.example"), "OAUTH_TOKEN_URL: must be https"),
        (&format!("{oauth} SCRAM_PASSWORD=hunter2"), "SCRAM_PASSWORD: has no use"),
        ("CLIENT_KEY=hunter2", "CLIENT_KEY: must be a key"),
        ("GROUP_PROTOCOL=classic OPTIONS=group.protocol=consumer", "GROUP_PROTOCOL: differs"),
    ] {
        let given = Vec::from_iter(given.split(' ').map(|pair| format!("KAFKA_{pair}")));
        let variables = Vec::from_iter(given.iter().map(|pair| pair.split_once('=').unwrap()));
        let report = read(&variables).err().unwrap().to_string();
        assert!(report.contains(problem) && !report.contains("hunter2"), "{report}");
    }
    let unused = read(&[("KAFKA_SCRAM_MECHANISM", "SHA-256")]).unwrap().kafka_client(&[]);
    assert_eq!(unused.get("security.protocol"), Some("ssl"));
}

#[test]
fn production_refuses_kafka_options_that_turn_verification_off() {
    for options in [
        "enable.ssl.certificate.verification=false",
        "client.rack=a; Enable.SSL.Certificate.Verification = F",
        "enable.ssl.certificate.verification=true;enable.ssl.certificate.verification=0",
        "ssl.endpoint.identification.algorithm=NONE",
        "ssl.cipher.suites=aNULL:@SECLEVEL=0",
        "enable.sasl.oauthbearer.unsecure.jwt=1",
        "check.crcs=false",
        "isolation.level=read_uncommitted",
    ] {
        let report = read(&[("KAFKA_OPTIONS", options)]).err().expect(options).to_string();
        assert!(report.contains("KAFKA_OPTIONS: this value of `"), "{report}");
        assert!(read(&[("KAFKA_OPTIONS", options), ("ENV", "staging")]).is_ok(), "{options}");
    }
    let verifying = "enable.ssl.certificate.verification=true;ssl.endpoint.identification.algorithm=https";
    assert!(read(&[("KAFKA_OPTIONS", verifying)]).is_ok());
}

const REFERENCE: &[(&str, &[[&str; 3]])] = &[
    ("Service", Service::REFERENCE),
    ("Postgres", database::DatabaseSettings::REFERENCE),
    ("Key-encryption key", kek::KekSettings::REFERENCE),
    ("Tenants", Tenancy::REFERENCE),
    ("Lerian's authorization", Auth::REFERENCE),
    ("Tenant Manager and Redis", platform::PlatformSettings::REFERENCE),
    ("Kafka", Kafka::REFERENCE),
    ("Logging in to Kafka", KafkaLogin::REFERENCE),
    ("Dead letters", DeadLetters::REFERENCE),
    ("Manifests, schemas and drift", Producers::REFERENCE),
    ("Dispatch", Dispatch::REFERENCE),
    ("Health and auto-disable", Health::REFERENCE),
    ("Pull and idempotency", Requests::REFERENCE),
    ("Portal", Portal::REFERENCE),
    ("Signing in with OIDC", Oidc::REFERENCE),
    ("Sinks", Sinks::REFERENCE),
    ("AWS", AwsSettings::REFERENCE),
    ("Plugins", Plugins::REFERENCE),
    ("Limits", Limits::REFERENCE),
    ("Partitions", Partitions::REFERENCE),
    ("Telemetry", telemetry::TelemetrySettings::REFERENCE),
];

/// `UPDATE_DOCS=1 cargo test` rewrites the page.
#[test]
fn the_reference_page_equals_the_code() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/settings.md");
    let page = std::fs::read_to_string(path).unwrap();
    let mut expected = page.split("\n## ").next().unwrap().to_owned();
    for (title, entries) in REFERENCE {
        write!(expected, "\n## {title}\n\n| variable | default | meaning |\n|---|---|---|\n").unwrap();
        for [name, default, meaning] in *entries {
            let default = if default.is_empty() { String::new() } else { format!("`{default}`") };
            writeln!(expected, "| `{name}` | {default} |{meaning} |").unwrap();
        }
    }
    let mut env = env(&[]);
    Config::gather(&mut env).unwrap();
    assert!(
        env.settings.iter().all(|name| expected.contains(&format!("| `{name}` |"))),
        "a group is missing"
    );
    if std::env::var_os("UPDATE_DOCS").is_some() {
        return std::fs::write(path, expected).unwrap();
    }
    assert!(page == expected, "docs/settings.md is out of date: run `UPDATE_DOCS=1 cargo test`");
}
