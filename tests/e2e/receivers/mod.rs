//! Receivers that cannot be changed: their signatures, certificates, tokens and URLs, and Kafka.

pub mod certificates;
mod kafka;
mod moving;
mod oauth2;
mod picky;
mod secret_urls;
mod signatures;

use hub_tests::*;

use crate::tenants::{assert_lacks, dump};

fn no_retries() -> Value {
    json!({"retry_schedule": []})
}

fn script(name: &str) -> std::process::Command {
    let mut command = python_tool("python");
    command.arg(repository().join("tests/receivers").join(name));
    command
}

/// Nothing that the tenant, the operator or a reader of the database can see has any of these.
async fn assert_hidden(hub: &Hub, tenant: &Client, secrets: &[&str]) {
    let listed = tenant.list("/v1/subscriptions?").await;
    let (mut seen, browser) = (json!(listed).to_string(), Browser::signed_in(tenant).await);
    for subscription in listed {
        let path = format!("/subscriptions/{}", subscription["id"].as_str().unwrap());
        for tail in ["/health", "/deliveries"] {
            seen += &tenant.get(&format!("/v1{path}{tail}")).await.text;
        }
        for tail in ["", "/edit"] {
            seen += &browser.get(&format!("/console{path}{tail}")).await.text;
        }
    }
    seen += &hub.get("/admin/subscriptions").await.text;
    for (text, place) in [
        (seen, "a response"),
        (hub.process.output(), "the log"),
        (dump(&hub.setup.database).await, "the dump"),
    ] {
        secrets.iter().for_each(|secret| assert_lacks(&text, secret, place));
    }
}
