//! What is found wrong with a manifest, and what becomes of it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// More findings than this are not reported.
pub const MAX_FINDINGS: usize = 200;

const LONGEST_TEXT: usize = 1024;

/// Text from a producer or a plugin, made short and safe to store, log and show.
pub fn one_line(text: &str) -> String {
    text.chars().take(LONGEST_TEXT).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Finding {
    pub severity: Severity,
    /// A JSON pointer into the manifest.
    pub pointer: String,
    pub message: String,
}

impl Finding {
    pub fn error(pointer: impl AsRef<str>, message: impl AsRef<str>) -> Self {
        Self {
            severity: Severity::Error,
            pointer: one_line(pointer.as_ref()),
            message: one_line(message.as_ref()),
        }
    }

    pub fn warning(pointer: impl AsRef<str>, message: impl AsRef<str>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(pointer, message) }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// A finding, and who made it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Reported {
    #[serde(flatten)]
    pub finding: Finding,
    /// `fetch`, `structure`, `source`, `schemas`, `examples`, `converters`, `operator:NAME`,
    /// `producer:NAME`, or `producer` for its validator named `default`.
    pub check: String,
}

impl Reported {
    pub fn all(check: &str, findings: Vec<Finding>) -> impl Iterator<Item = Self> {
        findings.into_iter().map(move |finding| Self { finding, check: check.into() })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
#[schema(as = ManifestStatus)]
pub enum Outcome {
    Accepted,
    Refused,
    /// A polled manifest could not be fetched.
    Unreachable,
}

impl Outcome {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Accepted => "accepted",
            Self::Refused => "refused",
            Self::Unreachable => "unreachable",
        }
    }
}

pub struct Verdict {
    pub outcome: Outcome,
    /// Errors first.
    pub findings: Vec<Reported>,
}

impl Verdict {
    pub fn of(mut findings: Vec<Reported>) -> Self {
        findings.sort_by_key(|reported| !reported.finding.is_error());
        findings.truncate(MAX_FINDINGS);
        let is_refused = findings.first().is_some_and(|first| first.finding.is_error());
        Self { outcome: if is_refused { Outcome::Refused } else { Outcome::Accepted }, findings }
    }

    pub fn refusal(check: &str, pointer: &str, message: impl AsRef<str>) -> Self {
        Self::of(Reported::all(check, vec![Finding::error(pointer, message)]).collect())
    }

    /// The first error, if there is one.
    pub fn reason(&self) -> Option<&Finding> {
        self.findings.first().map(|first| &first.finding).filter(|first| first.is_error())
    }
}
