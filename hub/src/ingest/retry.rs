//! Waits out an outage of Postgres.

use crate::{store, time::Backoff};

/// Repeats a call to the store until it succeeds. In the log, `action` follows "could not".
pub async fn until_ok<T, F: Future<Output = store::Result<T>>>(action: &str, call: impl Fn() -> F) -> T {
    let mut backoff = Backoff::default();
    loop {
        match store::bounded(call()).await {
            Ok(value) => return value,
            Err(error) if backoff.is_worth_logging() => {
                tracing::warn!(%error, "could not {action}; trying again")
            }
            Err(_) => {}
        }
        backoff.pause().await;
    }
}
