//! The case of a receiver that is down for a while.

use std::time::{Duration, Instant};

use hub_tests::{Answer, Receiver, event, json};
use tokio::time::{sleep, timeout};

use crate::{
    Bench,
    rig::{Plan, Rig},
};

const OUTAGE: Duration = Duration::from_secs(12);
const EVENTS: usize = 10;

impl Bench {
    /// The subscription has the default ordering and retries, and its events have one subject.
    pub async fn outage(&mut self) {
        let (rig, receiver) =
            (Rig::start(Plan::default()).await, Receiver::that(|_| Answer::Status(503)).await);
        rig.hub.subscribe(&receiver.url, json!({"delivery": {"ordering": "subject"}})).await;
        let of_account = |id| {
            let mut event = event(id);
            event["subject"] = "account".into();
            event
        };
        rig.hub.publish((0..EVENTS).map(of_account)).await;
        sleep(OUTAGE).await;

        receiver.behave(|_| Answer::Status(204));
        let (back, requests) = (Instant::now(), receiver.count());
        match timeout(2 * OUTAGE, receiver.events(EVENTS)).await {
            Ok(_) => {
                let (took, beside) =
                    (back.elapsed().as_secs_f64(), format!("{requests} requests during the outage"));
                self.report.at_most(
                    "outage: all have arrived after",
                    took,
                    OUTAGE.as_secs_f64(),
                    "s",
                    beside,
                );
            }
            Err(_) => self.report.missed("outage: all have arrived after", format!("over {:?}", 2 * OUTAGE)),
        }
    }
}
