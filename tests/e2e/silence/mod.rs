//! Whatever is dropped, held or sent to nobody shows under a name, and no signal says that all is well meanwhile.

mod holds;
mod locks;
mod refusals;
mod requests;
mod strays;

use hub_tests::*;

/// Waits for this state, and returns the health.
async fn state_is(tenant: &Client, subscription: &Subscription, state: &str) -> Value {
    eventually(&format!("the subscription is {state}"), async || {
        Some(tenant.health(subscription).await).filter(|health| health["state"] == state)
    })
    .await
}

/// Waits for a notice of this type among those of a pull subscription, and returns its data.
async fn notice(tenant: &Client, notices: &Subscription, kind: &str) -> Value {
    eventually(&format!("`{kind}` is published"), async || {
        let page = tenant.pull(notices, "after=0").await.expect(200);
        let found = page["items"].as_array().unwrap().iter().find(|item| item["event"]["type"] == kind);
        found.map(|item| item["event"]["data"].clone())
    })
    .await
}
