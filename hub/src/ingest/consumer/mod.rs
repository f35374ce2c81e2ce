//! A Kafka consumer on a thread of its own. An offset is committed only after its record is in Postgres.
//!
//! `worker` polls a batch and stores it. `assignment` then moves each partition's `position` past the stored
//! records, and `committer` writes the positions to Postgres and to the group.

mod assignment;
mod committer;
mod context;
mod deferred;
mod position;
mod shared;
mod status;
mod topic_ids;
mod watcher;
mod worker;

use std::sync::Arc;

use parking_lot::Mutex;
use rdkafka::error::KafkaResult;
use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::CancellationToken;

use self::shared::ConsumerShared;
pub use self::{shared::ConsumerKind, status::Status};
use crate::{ingest::Ingest, parts::Parts};

pub struct Consumer {
    stop: CancellationToken,
    stopped: oneshot::Receiver<()>,
    /// Dropping this lets the thread close the client.
    close: oneshot::Sender<()>,
    closed: oneshot::Receiver<()>,
}

impl Consumer {
    pub fn start(
        parts: &Parts,
        ingest: &Ingest,
        kind: ConsumerKind,
        status: &Arc<Mutex<Status>>,
    ) -> KafkaResult<Self> {
        let stop = parts.store.replaced().child_token();
        let group = match kind {
            ConsumerKind::Events => parts.config.events_group(),
            ConsumerKind::DeadLetters => parts.config.dead_letters_group(),
        };
        let (parts, ingest, status) = (parts.clone(), ingest.clone(), status.clone());
        let runtime = Handle::current();
        let shared = Arc::new(ConsumerShared {
            parts,
            ingest,
            kind,
            group,
            first_seen: Default::default(),
            status,
            stop,
            runtime,
        });
        let (first, stop) = (worker::connect(&shared)?, shared.stop.clone());
        let ((tell_stopped, stopped), (close, may_close), (tell_closed, closed)) =
            (oneshot::channel(), oneshot::channel::<()>(), oneshot::channel());
        std::thread::spawn(move || {
            let client = worker::run(&shared, first);
            let _ = tell_stopped.send(());
            let _ = may_close.blocking_recv();
            drop(client);
            let _ = tell_closed.send(());
        });
        Ok(Self { stop, stopped, close, closed })
    }

    /// Finishes the current batch, commits and leaves the group.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        let _ = (&mut self.stopped).await;
    }

    pub async fn close(self) {
        drop(self.close);
        let _ = self.closed.await;
    }
}
