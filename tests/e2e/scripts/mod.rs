//! Plugins in JavaScript, in the real engine.

mod authoring;
mod hooks;
mod like_node;
mod limits;
mod validators;

use hub_tests::*;

/// What a preview makes of `event` with this script as its one `hook`.
async fn tried(client: &Client, hook: &str, script: &str, event: Value) -> Value {
    let request = json!({"subscription": {hook: [{"script": script}]}, "event": event});
    client.post("/v1/subscriptions/preview", request).await.expect(200)["items"][0].take()
}
