//! One try at a job, as it is stored and shown.

use std::ops::Range;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::{
    store::{Error, Result},
    subscription::LaneId,
    tenant::vault::Vault,
};

/// What an attempt meant for its job. The numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, sqlx::Type)]
#[repr(i16)]
pub enum Outcome {
    Retry = 0,
    Delivered = 1,
    Skipped = 2,
    Failed = 3,
    Expired = 4,
}

#[derive(Clone, Debug, Default, sqlx::FromRow, Serialize, utoipa::ToSchema)]
pub struct Attempt {
    pub at: DateTime<Utc>,
    pub status_code: Option<i16>,
    pub duration_ms: i32,
    pub error: Option<String>,
    #[serde(serialize_with = "as_text")]
    #[schema(value_type = Option<String>)]
    pub response: Option<Vec<u8>>,
    #[serde(serialize_with = "as_text", skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub log: Option<Vec<u8>>,
    /// Which of the subscription's documents it used. They are numbered from 1.
    #[serde(rename = "revision")]
    pub edition: Option<i32>,
    /// In hex. Null if the sink was given nothing, or the event is erased or withheld.
    #[serde(serialize_with = "as_hex")]
    #[schema(value_type = Option<String>)]
    pub body_sha256: Option<[u8; 32]>,
    /// A webhook's. A secret one shows only its origin, and a `read` key gets none of the values of a query.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[sqlx(skip)]
    pub url: Option<String>,
    /// Only if a `request` plugin ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[sqlx(skip)]
    pub method: Option<String>,
    /// The method and the path that a `request` plugin chose, with a space between them.
    #[serde(skip)]
    #[sqlx(skip)]
    pub request: Option<String>,
    /// That of its converters, if any ran.
    #[serde(skip)]
    pub converters_revision: Option<i64>,
    /// It had a hash, which its tenant may no longer have.
    #[serde(skip)]
    #[sqlx(skip)]
    pub is_withheld: bool,
    /// The `revision` of the operator's rules that it obeyed.
    #[serde(skip)]
    pub rules_revision: Option<i64>,
    /// The time that its plugins were given.
    #[serde(skip)]
    pub clock: Option<DateTime<Utc>>,
    /// The sequences among which other jobs have the same response.
    #[serde(skip)]
    #[sqlx(skip)]
    pub batch: Option<Range<i64>>,
}

impl Attempt {
    /// Leaves out all that may quote the event, or let it be guessed.
    pub fn hide_event(&mut self) {
        (self.response, self.log, self.body_sha256, self.request) = (None, None, None, None);
        self.error = self.error.take().map(without_plugin_message);
    }
}

/// The parts of an attempt that may quote its event.
#[derive(Clone, Copy)]
pub(in crate::store) enum Part {
    Error,
    Response,
    Log,
    Request,
}

impl Part {
    fn owner(self, lane: LaneId, sequence: i64) -> String {
        format!("{} {sequence} {}", lane.0, ["error", "response", "log", "request"][self as usize])
    }

    pub fn seal(self, vault: &Vault, lane: LaneId, sequence: i64, plain: &[u8]) -> Vec<u8> {
        vault.seal_content(&["attempt", &self.owner(lane, sequence)], plain)
    }
}

/// A row of `delivery_attempts`.
#[derive(sqlx::FromRow)]
pub(in crate::store) struct AttemptRow {
    lane: LaneId,
    pub sequence: i64,
    pub outcome: Outcome,
    #[sqlx(flatten)]
    attempt: Attempt,
    sealed_error: Option<Vec<u8>>,
    sealed_response: Option<Vec<u8>>,
    sealed_log: Option<Vec<u8>>,
    sealed_request: Option<Vec<u8>>,
}

impl AttemptRow {
    pub fn open(self, vault: &Vault) -> Result<Attempt> {
        let open = |part: Part, sealed: Option<Vec<u8>>| {
            let owner = ["attempt", &part.owner(self.lane, self.sequence)];
            let opened = sealed.map(|sealed| vault.open_content(&owner, &sealed).ok_or(()));
            opened.transpose().map_err(|()| Error::Corrupt("an attempt".into()))
        };

        let error = open(Part::Error, self.sealed_error)?.and_then(|bytes| String::from_utf8(bytes).ok());
        Ok(Attempt {
            error: error.or(self.attempt.error),
            response: open(Part::Response, self.sealed_response)?.or(self.attempt.response),
            log: open(Part::Log, self.sealed_log)?.or(self.attempt.log),
            request: open(Part::Request, self.sealed_request)?
                .and_then(|bytes| String::from_utf8(bytes).ok()),
            ..self.attempt
        })
    }
}

/// The part of an error that cannot quote an event. It ends where a plugin's own words begin.
pub fn readable_part(error: &str) -> &str {
    const FAILED: &str = "` failed";
    &error[..error.find(FAILED).map_or(error.len(), |at| at + FAILED.len())]
}

/// The whole error, if it has more than its [`readable_part`] and so must be sealed.
pub(in crate::store) fn to_be_sealed(error: &str) -> Option<&[u8]> {
    (readable_part(error) != error).then_some(error.as_bytes())
}

/// An error as it was before it was split into those two.
pub(in crate::store) fn whole_error(
    vault: &Vault,
    owner: &[&str],
    readable: Option<String>,
    sealed: Option<&[u8]>,
) -> Option<String> {
    sealed.and_then(|sealed| String::from_utf8(vault.open_content(owner, sealed)?).ok()).or(readable)
}

/// As the SQL function of this name.
pub fn without_plugin_message(error: String) -> String {
    readable_part(&error).to_owned()
}

fn as_text<S: serde::Serializer>(
    bytes: &Option<Vec<u8>>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    bytes.as_deref().map(String::from_utf8_lossy).serialize(serializer)
}

fn as_hex<S: serde::Serializer>(
    bytes: &Option<[u8; 32]>,
    serializer: S,
) -> std::result::Result<S::Ok, S::Error> {
    bytes.map(hex::encode).serialize(serializer)
}
