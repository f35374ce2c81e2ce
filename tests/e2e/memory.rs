//! A replica whose budgets add up to more than its memory.

use hub_tests::*;
use tokio::{io::AsyncWriteExt, net::TcpStream};

const LIMIT_MIB: usize = 400;

fn peak_mebibytes(hub: &Hub) -> usize {
    let status = std::fs::read_to_string(format!("/proc/{}/status", hub.process.pid())).unwrap();
    status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse::<usize>().unwrap() >> 10
}

#[tokio::test]
async fn it_stays_within_its_limit_says_so_and_loses_nothing() {
    let setup = Setup::new().await.with("MEMORY_LIMIT_BYTES", LIMIT_MIB << 20);
    let hub = setup.with("HTTP_BUFFER_BYTES", 4_u64 << 30).start().await;
    let mut is_first = true;
    let receiver =
        Receiver::that(
            move |_| if std::mem::take(&mut is_first) { Answer::Hold } else { Answer::Status(204) },
        )
        .await;
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"retry_schedule": []}})).await;
    hub.publish([event(1)]).await;
    until("it is on its way", async || receiver.count() == 1).await;

    // Each sends most of a batch, and never the rest. The hub may hang up at any point.
    let head = format!(
        "POST /v1/events HTTP/1.1\r\nhost: hub\r\nauthorization: Bearer {}\r\n\
         content-type: application/cloudevents-batch+json\r\ncontent-length: {}\r\n\r\n",
        hub.key,
        16 << 20
    );
    let (request, mut stalled) = ([head.as_bytes(), &vec![b' '; 15 << 20]].concat(), Vec::new());
    for _ in 0..50 {
        let mut connection = TcpStream::connect(hub.url.trim_start_matches("http://")).await.unwrap();
        let _ = connection.write_all(&request).await;
        stalled.push(connection);
    }
    drop(stalled);

    assert!(peak_mebibytes(&hub) < LIMIT_MIB, "{} MiB", peak_mebibytes(&hub));
    hub.process.printed("MEMORY_LIMIT_BYTES").await;
    hub.publish_until_accepted([event(2)]).await;
    // The request that was dropped was no attempt, or the job would have failed.
    for delivery in hub.settled(&subscription, "delivered", 2).await {
        assert_eq!(delivery["attempts"].as_array().unwrap().len(), 1);
    }
}

#[tokio::test]
async fn lanes_with_large_documents_take_turns() {
    const LANES: usize = 400;
    let (hub, receiver) = (
        Setup::new().await.with("MEMORY_LIMIT_BYTES", LIMIT_MIB << 20).start().await,
        Receiver::start().await,
    );
    hub.put_wasm("/admin/plugins/json-filter", &plugins::bundled("json-filter")).await.expect(200);
    let filter =
        json!({"plugin": "json-filter", "config": {"not": {"pointer": "/x", "eq": "a".repeat(240_000)}}});
    for _ in 0..LANES {
        hub.subscribe(&receiver.url, json!({"match": [filter]})).await;
    }
    hub.publish([event(1)]).await;
    until("each has sent it", async || receiver.count() == LANES).await;
    assert!(peak_mebibytes(&hub) < LIMIT_MIB);
}
