use serde_json::{Value, json};

use super::*;

fn document() -> Document {
    let sink = json!({"kind": "Webhook", "url": " https://example.com/a\n", "headers": {"X-Team": "risk", "A": "1"}});
    Document::parse(json!({"types": ["*"], "sink": sink}).to_string().as_bytes()).unwrap()
}

fn webhook(patch: Value) -> Webhook {
    let Sink::Webhook(webhook) = patched(patch).unwrap().sink else { panic!("not a webhook") };
    webhook
}

fn patched(patch: Value) -> Result<Document, InputError> {
    document().patched(patch.to_string().as_bytes())
}

#[test]
fn ordinary_urls_are_accepted() {
    for (typed, clean) in [
        ("https://example.com:8443/hook?team=a&b=%20", "https://example.com:8443/hook?team=a&b=%20"),
        ("https://my_service.example.com/a_b/", "https://my_service.example.com/a_b/"),
        ("https://[2606:4700::1111]:444/x", "https://[2606:4700::1111]:444/x"),
        ("HTTPS://Example.COM/Hook#top", "https://example.com/Hook"),
        ("https://bücher.example", "https://xn--bcher-kva.example/"),
    ] {
        assert_eq!(webhook(json!({"sink": {"url": typed}})).url.as_str(), clean);
    }
}

#[test]
fn errors_name_the_field_and_never_quote_a_credential() {
    for (patch, expected) in [
        (json!({"typs": ["a"]}), "typs: unknown field"),
        (json!({"typs": null}), "typs: unknown field"),
        (json!({"types": null}), "types: is required"),
        (json!({"types": []}), "types: needs at least one"),
        (json!({"types": ["a", "b*"]}), "types[1]: `*` stands alone"),
        (json!({"sink": {"url": null}}), "sink.url: is required"),
        (json!({"sink": {"kind": null}}), "sink.kind: is required"),
        (json!({"sink": {"kind": "pigeon"}}), "sink.kind: must be one of: webhook, pull"),
        (json!({"sink": {"kind": "pull", "url": "https://example.com"}}), "sink.url: unknown field"),
        (
            json!({"sink": {"kind": "pull", "expires_after_idle": "0s"}}),
            "sink.expires_after_idle: must be 1s at least",
        ),
        (
            json!({"sink": {"kind": "pull"}, "delivery": {"rate_limit": 5}}),
            "delivery.rate_limit: does not apply",
        ),
        (json!({"delivery": {"rate_limit": 0}}), "delivery.rate_limit: must be from 1"),
        (json!({"delivery": {"rate_limit": 0.5}}), "delivery.rate_limit: must be a whole number"),
        (json!({"sink": {"url": "example.com"}}), "sink.url: is not a URL"),
        (json!({"sink": {"url": "https://u:hunter2@example.com"}}), "sink.url: may not hold credentials"),
        (json!({"sink": {"format": "xml"}}), "sink.format: must be one of: structured, binary"),
        (json!({"sink": {"headers": "Bearer hunter2"}}), "sink.headers: must be a map"),
        (
            json!({"sink": {"headers": {"a": "hunter2\r\nb: c"}}}),
            "sink.headers.a: may not contain a line break",
        ),
        (json!({"sink": {"headers": {"Host": "x"}}}), "sink.headers.Host: is set by the hub"),
        (json!({"delivery": {"timeout": "51s"}}), "delivery.timeout: must be from 1ms to 50s"),
        (json!({"delivery": {"max_in_flight": 0}}), "delivery.max_in_flight: must be from 1 to 1024"),
        (json!({"delivery": {"retry_schedule": ["soon"]}}), "delivery.retry_schedule[0]: must be a duration"),
    ] {
        let error = patched(patch).err().unwrap().to_string();
        assert!(error.starts_with(expected) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn an_error_says_the_field_once_and_names_the_limit_on_nesting() {
    let deep = "[".repeat(200) + &"]".repeat(200);
    let too_deep = "is nested too deeply: JSON may have 127 levels at most";
    for (members, name, problem) in [
        (r#""colour": 1"#.to_owned(), "colour", "unknown field, expected one of `name`, `types`"),
        (r#""delivery": {"retries": 1}"#.into(), "retries", "unknown field, expected one of `ordering`"),
        (r#""match": [{"plugin": "a", "args": 1}]"#.into(), "args", "unknown field, expected one of"),
        (r#""sink": {"kind": "pull", "ttl": 1}"#.into(), "ttl", "unknown field, expected `expires"),
        (format!(r#""sink": {{"kind": "pull", "ttl": {deep}}}"#), "sink", too_deep),
    ] {
        let created = Document::parse(format!("{{{members}}}").as_bytes());
        for result in [created, document().patched(format!("{{{members}}}").as_bytes())] {
            let error = result.err().unwrap().to_string();
            assert!(error.contains(problem) && error.matches(name).count() == 1, "{error}");
        }
    }
}

#[test]
fn a_patch_merges_headers_in_any_case_and_ignores_read_only_fields() {
    let patch =
        json!({"id": 1, "status": "x", "sink": {"header_names": [], "headers": {"X-TEAM": null, "b": "2"}}});
    assert_eq!(json!(webhook(patch).headers), json!({"A": "1", "b": "2"}));
}

#[test]
fn headers_do_not_follow_a_sink_to_another_origin() {
    let headers = |sink| json!(webhook(json!({ "sink": sink })).headers);
    assert_eq!(headers(json!({"url": "https://EXAMPLE.com:443/b"})), json!({"A": "1", "X-Team": "risk"}));
    assert_eq!(headers(json!({"url": "https://example.com:8443/a"})), json!({}));
    assert_eq!(headers(json!({"url": "https://example.org", "headers": {"c": "3"}})), json!({"c": "3"}));
}
