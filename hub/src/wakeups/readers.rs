//! Wakes long polls: at once for what this replica stores, and by one shared query for the rest.

use std::{collections::HashMap, time::Duration};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};

use crate::{
    store::{Store, Watermark, bounded},
    subscription::LaneId,
};

const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Readers {
    lanes: Mutex<HashMap<LaneId, watch::Sender<Watermark>>>,
    joined: Notify,
}

impl Readers {
    pub fn watch(&self, lane: LaneId) -> watch::Receiver<Watermark> {
        let nothing = || watch::Sender::new(Watermark { lane, tail: 0, generation: 0 });
        let receiver = self.lanes.lock().entry(lane).or_insert_with(nothing).subscribe();
        self.joined.notify_one();
        receiver
    }

    pub fn wake(&self, mark: Watermark) {
        if let Some(sender) = self.lanes.lock().get(&mark.lane) {
            sender.send_if_modified(|known| {
                let has_risen = mark.tail > known.tail || mark.generation > known.generation;
                (known.tail, known.generation) =
                    (known.tail.max(mark.tail), known.generation.max(mark.generation));
                has_risen
            });
        }
    }

    /// Runs for ever, and asks nothing of Postgres while nobody waits.
    pub async fn poll(&self, store: &Store) {
        loop {
            tokio::time::sleep(POLL).await;
            let lanes: Vec<LaneId> = {
                let mut lanes = self.lanes.lock();
                lanes.retain(|_, sender| sender.receiver_count() > 0);
                lanes.keys().copied().collect()
            };
            if lanes.is_empty() {
                self.joined.notified().await;
            } else {
                bounded(store.tails(&lanes)).await.into_iter().flatten().for_each(|mark| self.wake(mark));
            }
        }
    }
}
