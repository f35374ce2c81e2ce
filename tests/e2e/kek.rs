//! The key-encryption key: a wrong one, and a rotation.

use hub_tests::*;

const NEW_KEK: &str = "YW5vdGhlci1rZWstZm9yLXRlc3RzLTMyLWJ5dGVzISE=";

#[tokio::test]
async fn a_rotation_rolls_without_downtime_and_a_wrong_kek_stops_start_up() {
    let (old, receiver) = (Setup::new().await, Receiver::start().await);
    let new = old.clone().with_plain("HUB_KEK", NEW_KEK);
    let both = new.clone().with("KEK_PREVIOUS_REF", "OLD_KEK").with_plain("OLD_KEK", KEK);
    let mut first = old.start().await;
    let subscription =
        first.subscribe(&receiver.url, json!({"sink": {"headers": {"X-Token": "hush"}}})).await;
    let wrapped = async || old.database.text("SELECT wrapped FROM data_keys").await;
    let before = wrapped().await;

    for command in [&["serve"][..], &["kek", "rotate"]] {
        let error = new.run(command).await.unwrap_err();
        assert_contains(&error, "the KEK does not open this database's data key");
        assert!(!error.contains(NEW_KEK), "{error}");
    }
    let mut second = both.start().await;
    assert_eq!(wrapped().await, before);

    // Replicas that run with either KEK go on through it, and it is safe to repeat.
    for _ in 0..2 {
        assert_contains(both.run(&["kek", "rotate"]).await.unwrap(), "under the current KEK: 1");
    }
    let later = first.subscribe(&receiver.url, json!({"types": ["never"]})).await;
    first.publish([event(1)]).await;
    second.publish([event(2)]).await;
    receiver.events(2).await;
    assert_contains(old.run(&["serve"]).await.unwrap_err(), "the KEK does not open");

    let third = new.start().await;
    first.stop().await;
    second.stop().await;
    third.publish([event(3)]).await;
    for got in receiver.events(3).await {
        assert!(got.is_signed_by(&subscription.secret) && got.header("x-token") == "hush");
    }
    third.act(&later, "ping").await;
    assert!(receiver.requests()[3].is_signed_by(&later.secret));
}
