//! A Kafka consumer on a thread of its own. An offset is committed only after its record is in Postgres.

mod assignment;
mod committer;
mod context;
mod following;
mod offsets;
mod position;
mod status;
mod watcher;
mod worker;

use std::{sync::Arc, time::Duration};

use rdkafka::error::KafkaResult;
use tokio::{runtime::Handle, sync::oneshot};
use tokio_util::sync::CancellationToken;

use self::worker::Worker;
pub use self::{
    following::{Following, Kind},
    status::Status,
};
use crate::{event::kafka::Record, ingest::Parts};

/// For one question to the broker.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Consumer {
    stop: CancellationToken,
    stopped: oneshot::Receiver<()>,
    /// Dropping this lets the thread close the client.
    close: oneshot::Sender<()>,
    closed: oneshot::Receiver<()>,
}

impl Consumer {
    /// `store` must return only once the records are committed. It returns the record at which each
    /// partition that must wait has stopped.
    pub fn start(
        parts: &Parts,
        following: Following,
        store: impl AsyncFn(&[Record]) -> Vec<&Record> + Send + 'static,
    ) -> KafkaResult<Self> {
        let stop = parts.store.replaced().child_token();
        let worker = Worker {
            parts: parts.clone(),
            following: Arc::new(following),
            stop: stop.clone(),
            runtime: Handle::current(),
        };
        let first = worker.connect()?;
        let ((tell_stopped, stopped), (close, may_close), (tell_closed, closed)) =
            (oneshot::channel(), oneshot::channel::<()>(), oneshot::channel());
        std::thread::spawn(move || {
            let client = worker.run(first, &store);
            let _ = tell_stopped.send(());
            let _ = may_close.blocking_recv();
            drop(client);
            let _ = tell_closed.send(());
        });
        Ok(Self { stop, stopped, close, closed })
    }

    /// Finishes the batch in hand, commits and leaves the group.
    pub async fn stop(&mut self) {
        self.stop.cancel();
        let _ = (&mut self.stopped).await;
    }

    pub async fn close(self) {
        drop(self.close);
        let _ = self.closed.await;
    }
}
