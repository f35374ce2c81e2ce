use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::Sink;
use crate::subscription::{Document, InputError};

const QUEUE: &str = "https://sqs.sa-east-1.amazonaws.com/123456789012/events";
const ROLE: &str = "arn:aws:iam::123456789012:role/team/events";

fn parse(sink: &Value) -> Result<Document, InputError> {
    Document::parse(json!({"types": ["*"], "sink": sink}).to_string().as_bytes())
}

/// With its credentials.
fn patched(sink: &Value, patch: Value) -> Result<Value, String> {
    let document = parse(sink).unwrap().patched(json!({"sink": patch}).to_string().as_bytes());
    document.map(|document| json!(document.sink)).map_err(|error| error.to_string())
}

fn sqs() -> Value {
    json!({"kind": "sqs", "queue_url": QUEUE, "region": "sa-east-1", "access_key_id": "AKIA1", "secret_access_key": "hunter2"})
}

fn bus() -> Value {
    json!({"kind": "eventbridge", "event_bus": "default", "region": "sa-east-1", "role_arn": ROLE})
}

fn rabbit() -> Value {
    json!({"kind": "rabbitmq", "url": "amqps://hub:hunter2@mq.example.com/prod", "exchange": "events", "routing_key": "k"})
}

#[test]
fn input_works_as_people_type_it() {
    let typed = json!({"kind": " SQS", "queue_url": " HTTPS://SQS.sa-east-1.amazonaws.com/123456789012/events/\n",
        "region": "SA-East-1 ", "role_arn": "", "access_key_id": " AKIA1", "secret_access_key": "hunter2\n"});
    assert_eq!(json!(parse(&typed).unwrap().sink), sqs());
    for region in ["us-gov-west-1", "cn-northwest-1", "eusc-de-east-1", "ap-southeast-7"] {
        assert_eq!(patched(&bus(), json!({"region": region})).unwrap()["region"], region);
    }
    for (url, host, port, vhost) in [
        (" AMQP://u:p@MQ.Example.com\n", "mq.example.com", 5672, "/"),
        ("amqps://u:p@bücher.example/", "xn--bcher-kva.example", 5671, "/"),
        ("amqp://u:p@[::1]:1/%2f", "[::1]", 1, "/"),
        ("amqp://u:p@0x7f.1/a%20b/", "127.0.0.1", 5672, "a b"),
    ] {
        let document = parse(&json!({"kind": "RabbitMQ", "url": url, "exchange": "x"})).unwrap();
        let Sink::RabbitMq(sink) = document.sink else { panic!("not RabbitMQ") };
        assert_eq!((sink.url.host_str().unwrap(), sink.port(), &*sink.vhost()), (host, port, vhost));
    }
}

#[test]
fn errors_name_the_field_and_never_quote_a_credential() {
    let regions =
        ["", "s3", "s3-us-west-2", "us-east-1.example.com", "example.com/", "us-east-1#", "compute-1"];
    let regions = regions.map(|region| (bus(), json!({"region": region}), "sink.region: must be a code"));
    for (sink, patch, expected) in regions.into_iter().chain([
        (sqs(), json!({"endpoint": "https://example.com"}), "sink.endpoint: unknown field"),
        (sqs(), json!({"queue_url": "events"}), "sink.queue_url: must be a queue's URL"),
        (sqs(), json!({"queue_url": QUEUE.replace("//", "//a:hunter2@")}), "sink.queue_url: must be"),
        (sqs(), json!({"queue_url": format!("{QUEUE}?a=b")}), "sink.queue_url: must be"),
        (sqs(), json!({"region": "us-east-1", "role_arn": ROLE}), "sink.region: must be sa-east-1"),
        (sqs(), json!({"secret_access_key": ["hunter2"]}), "sink.secret_access_key: must be a string"),
        (sqs(), json!({"access_key_id": "AKIA2"}), "sink.secret_access_key: is required"),
        (
            sqs(),
            json!({"access_key_id": "ASIA2", "secret_access_key": "hunter2"}),
            "sink.access_key_id: is a temp",
        ),
        (sqs(), json!({"role_arn": ROLE, "secret_access_key": "hunter2"}), "sink.role_arn: cannot stand"),
        (sqs(), json!({"queue_url": QUEUE.replace("123", "999")}), "sink.role_arn: is required"),
        (bus(), json!({"role_arn": null}), "sink.role_arn: is required"),
        (bus(), json!({"role_arn": "arn:aws:iam::123456789012:user/hunter2"}), "sink.role_arn: must be"),
        (bus(), json!({"event_bus": "a b"}), "sink.event_bus: must be"),
        (
            bus(),
            json!({"event_bus": "arn:aws:events:us-east-1:123456789012:event-bus/a"}),
            "sink.region: must be us",
        ),
        (rabbit(), json!({"url": "https://hub:hunter2@mq"}), "sink.url: must begin with amqps://"),
        (rabbit(), json!({"url": "amqp://hub:hunter2/x@mq"}), "sink.url: is not a URL"),
        (rabbit(), json!({"url": "amqp://hub:a@b/hunter2@mq"}), "sink.url: takes nothing after"),
        (rabbit(), json!({"url": "amqp://hub:1#hunter2@mq"}), "sink.url: takes nothing after"),
        (rabbit(), json!({"url": "amqp:hunter2"}), "sink.url: is not a URL"),
        (rabbit(), json!({"url": "amqps://other.example.com/prod"}), "sink.url: needs a user"),
        (rabbit(), json!({"url": "amqp://mq.example.com:5671/prod"}), "sink.url: needs a user"),
        (rabbit(), json!({"exchange": "x".repeat(256)}), "sink.exchange: may be 255 bytes"),
        (rabbit(), json!({"exchange": "", "routing_key": null}), "sink.routing_key: must name a queue"),
    ]) {
        let error = patched(&sink, patch.clone()).unwrap_err();
        assert!(error.starts_with(expected) && !error.contains("hunter2"), "{patch}: {error}");
    }
}

#[test]
fn what_is_shown_has_no_credentials_and_keeps_them_when_sent_back() {
    for typed in [sqs(), bus(), rabbit()] {
        let mut sink = parse(&typed).unwrap().sink;
        let credentials = sink.take_credentials();
        let shown = json!(sink);
        assert!(["hunter2", "AKIA1", "hub:"].iter().all(|secret| !shown.to_string().contains(secret)));
        assert_eq!(patched(&typed, shown.clone()).unwrap(), typed);
        let mut stored: Sink = serde_json::from_value(shown).unwrap();
        stored.restore_credentials(credentials);
        assert_eq!(json!(stored), typed);
    }
}

#[test]
fn keys_and_a_role_replace_each_other() {
    let with_role = patched(&sqs(), json!({"role_arn": ROLE})).unwrap();
    assert_eq!(
        with_role,
        json!({"kind": "sqs", "queue_url": QUEUE, "region": "sa-east-1", "role_arn": ROLE})
    );
    let keys = json!({"access_key_id": "AKIA1", "secret_access_key": "hunter2"});
    assert_eq!(patched(&with_role, keys).unwrap(), sqs());
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_password_typed_without_escapes_is_kept_whole_or_refused(password in "zq[ -$&-~é]{0,6}zq") {
        let sink = json!({"kind": "rabbitmq", "url": format!("amqp://hub:{password}@mq/v"), "exchange": "x"});
        match parse(&sink).map(|document| document.sink) {
            Ok(Sink::RabbitMq(mut sink)) => {
                let credentials = sink.take_credentials();
                prop_assert_eq!(sink.url.as_str(), "amqp://mq/v");
                sink.restore_credentials(credentials);
                prop_assert_eq!(sink.login(), ("hub".to_owned(), password));
            }
            other => prop_assert!(other.is_err_and(|error| !error.to_string().contains("zq"))),
        }
    }
}
