//! The time that each stage of a shutdown gets, and the ceiling over them all.

use std::time::Duration;

use tokio::{
    signal::unix::{SignalKind, signal},
    time::{Instant, timeout_at},
};

use crate::config::Service;

/// The longest that a send can take, and a little for recording it.
const LONGEST_SEND: Duration = Duration::from_secs(55);

/// The time for all the stages after the last send.
const CLOSING: Duration = Duration::from_secs(15);

/// The time for each of the five stages in `CLOSING`. Together they leave some of it to spare.
pub const CLOSING_STAGE: Duration = Duration::from_millis(2500);

#[derive(Clone, Copy)]
pub struct Plan {
    pub pre_stop: Duration,
    /// For HTTP and the consumer together.
    pub intake: Duration,
    pub sends: Duration,
}

impl Plan {
    pub fn new(service: &Service) -> Self {
        let timeout = service.shutdown_timeout;
        Self { pre_stop: service.pre_stop, intake: timeout, sends: timeout.min(LONGEST_SEND) }
    }

    pub fn ceiling(&self) -> Duration {
        self.pre_stop + self.intake + self.sends + CLOSING
    }

    /// Ends the process at the ceiling, whatever hangs.
    pub fn enforce(&self) {
        let ceiling = self.ceiling() - Duration::from_millis(500);
        std::thread::spawn(move || {
            std::thread::sleep(ceiling);
            std::process::exit(1);
        });
    }
}

/// Runs one stage, and goes on without it if it is not done by `deadline`.
pub async fn stage(name: &str, deadline: Instant, work: impl Future<Output: Sized>) {
    match timeout_at(deadline, work).await {
        Ok(_) => tracing::info!(stage = name, "stopped"),
        Err(_) => tracing::warn!(stage = name, "did not stop in time"),
    }
}

/// Listens from now on, and completes on SIGTERM or SIGINT.
pub fn stop_signal() -> std::io::Result<impl Future<Output = ()>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
