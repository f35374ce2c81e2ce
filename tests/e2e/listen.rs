use std::process::Command;

use hub_tests::*;
use nix::sys::signal::Signal;

pub fn listen(hub: &Client, arguments: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.args(["listen", "--hub", &format!(" {}/", hub.url)]).args(arguments);
    command.env_clear().env("STREAMING_HUB_API_KEY", format!("{}\n", hub.key));
    command
}

#[tokio::test]
async fn it_prints_json_lines_forwards_them_signed_and_cleans_up() {
    let (hub, receiver) = (Hub::start().await, Receiver::start().await);
    let arguments =
        ["--types", "transaction.*, other", "--filter", "id <> 'no'", "--forward", &receiver.url[7..]];
    let mut listener = Process::start(listen(&hub, &arguments));
    let secret = listener.printed("signed with").await;
    listener.printed("Listening").await;
    let data = "{\"amount\":\n 12345678901234567890.10}";
    let body =
        format!(r#"{{"specversion": "1.0", "id": "yes", "source": "s", "type": "other", "data": {data}}}"#);
    hub.publish([event("no")]).await;
    hub.send(reqwest::Method::POST, "/v1/events", "application/cloudevents+json", body).await.expect(202);

    let forwarded = receiver.events(1).await.remove(0);
    assert!(forwarded.id() == "yes" && forwarded.is_signed_by(&secret));
    assert_contains(str::from_utf8(&forwarded.body).unwrap(), data);
    assert_contains(listener.printed(r#"{"id":"yes""#).await, &data.replace('\n', " "));
    listener.printed("forwarded: 204").await;
    listener.signal(Signal::SIGINT);
    assert!(listener.exit().await.success());
    assert!(hub.list("/v1/subscriptions?").await.is_empty());
}

#[tokio::test]
async fn it_outlasts_an_outage_and_its_subscription_goes_after_a_crash() {
    let hub = Hub::start().await;
    let relay = Relay::to(hub.url.trim_start_matches("http://")).await;
    let listener = Process::start(listen(
        &Client::new(&format!("http://{}", relay.address), &hub.key),
        &["--types", "*"],
    ));
    listener.printed("Listening").await;
    relay.set(Link::Cut);
    listener.printed("trying again").await;
    hub.publish([event("meanwhile")]).await;
    relay.set(Link::Open);
    listener.printed("meanwhile").await;
    listener.signal(Signal::SIGKILL);
    patiently_until("the subscription expires", async || hub.list("/v1/subscriptions?").await.is_empty())
        .await;
}

#[tokio::test]
async fn a_mistake_is_named() {
    let hub = Hub::start().await;
    for (client, types, cause) in [
        (hub.with_key(""), "*", "STREAMING_HUB_API_KEY"),
        (hub.with_key("shk_wrong"), "*", "the key is unknown"),
        (hub.client.clone(), "bal*", "`*` stands alone"),
        (Client::new(&refusing(), "shk_any"), "*", "cannot be reached"),
    ] {
        assert_contains(run(listen(&client, &["--types", types])).await.unwrap_err(), cause);
    }
}

#[tokio::test]
async fn it_says_why_nothing_comes_and_goes_on_afterwards() {
    let hub = Hub::start().await;
    let listener = Process::start(listen(&hub, &["--types", "*"]));
    listener.printed("Listening").await;
    let own = hub.list("/v1/subscriptions?").await.remove(0);
    let path = format!("/v1/subscriptions/{}", own["id"].as_str().unwrap());
    hub.post(&format!("{path}/pause"), json!({})).await.expect(200);
    hub.publish([event("held")]).await;
    listener.printed("Waiting: the subscription is paused").await;
    hub.post(&format!("{path}/resume"), json!({})).await.expect(200);
    listener.printed(r#""held""#).await;
}
