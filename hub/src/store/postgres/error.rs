//! How a call to the store fails, and how long it may take.

use std::time::Duration;

use crate::time::Backoff;

/// The client's bound on a call. The server gives up on a statement sooner.
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("Postgres: {0}")]
    Postgres(sqlx::Error),
    #[error("Postgres did not answer in time")]
    Timeout,
    #[error(
        "Postgres has restarted, failed over, been restored or turned read-only, or its connections have died"
    )]
    Replaced,
    #[error("stored data cannot be read: {0}")]
    Corrupt(String),
    #[error("this tenant has been deleted")]
    TenantDeleted,
    #[error(
        "the database has been migrated to a schema that this hub cannot use: replace it with the new release"
    )]
    Outdated,
}

impl From<sqlx::Error> for Error {
    fn from(error: sqlx::Error) -> Self {
        match error {
            sqlx::Error::PoolTimedOut => Self::Timeout,
            error => Self::Postgres(error),
        }
    }
}

pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// The SQLSTATE, and whether a named constraint was broken.
    pub(in crate::store) fn state(&self) -> Option<(String, bool)> {
        let Self::Postgres(sqlx::Error::Database(error)) = self else { return None };
        Some((error.code()?.into_owned(), error.constraint().is_some()))
    }

    /// Postgres is up and will never take one of the values. Anything else is worth trying again.
    pub fn is_refusal(&self) -> bool {
        self.state().is_some_and(|(code, named)| {
            code.starts_with("22") || code.starts_with("54") || (code.starts_with("23") && named)
        })
    }

    /// Postgres refused one of the rows: by a refusal, a constraint or a trigger. Other rows may well be taken.
    pub fn blames_a_row(&self) -> bool {
        self.is_refusal() || self.state().is_some_and(|(code, _)| ["23", "P0"].contains(&&code[..2]))
    }

    pub fn is_lock_timeout(&self) -> bool {
        self.state().is_some_and(|(code, _)| code == "55P03")
    }

    /// A full disk, or a failure of the disk.
    pub(in crate::store) fn is_storage_fault(&self) -> bool {
        self.state().is_some_and(|(code, _)| code == "53100" || ["58", "XX"].contains(&&code[..2]))
    }

    /// The row's week has no partition yet, or no longer.
    pub(in crate::store) fn is_missing_partition(&self) -> bool {
        self.state().is_some_and(|(code, named)| code == "23514" && !named)
    }
}

/// Bounds a call to the store. Every background worker wraps its calls in this.
pub async fn bounded<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(CALL_TIMEOUT, call).await.unwrap_or(Err(Error::Timeout))
}

/// Repeats a call until it succeeds, and so waits out an outage. In the log, `action` follows "could not".
pub async fn until_ok<T, F: Future<Output = Result<T>>>(action: &str, call: impl Fn() -> F) -> T {
    let mut backoff = Backoff::default();
    loop {
        match call().await {
            Ok(value) => return value,
            Err(error) if backoff.is_worth_logging() => {
                tracing::warn!(%error, "could not {action}; trying again")
            }
            Err(_) => {}
        }
        backoff.pause().await;
    }
}
