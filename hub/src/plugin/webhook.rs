//! What the `request` and `response` hooks take and return.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::subscription::keyword;

/// What is about to be sent.
#[derive(Serialize)]
pub struct Outgoing {
    pub id: String,
    /// In seconds since 1970.
    pub timestamp: i64,
    #[serde(skip)]
    pub body: Bytes,
}

/// A receiver's answer, as a `response` plugin gets it.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct ReceiverAnswer {
    #[schema(minimum = 100, maximum = 599)]
    pub status: u16,
    #[serde(default)]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub body: String,
}

impl ReceiverAnswer {
    /// Names are put in lower case, and the values of a repeated header are joined.
    pub fn new(status: u16, all: impl IntoIterator<Item = (String, String)>, body: String) -> Self {
        let mut headers = BTreeMap::<String, String>::new();
        for (name, value) in all {
            let joined = headers.entry(name.to_ascii_lowercase()).or_default();
            *joined = if joined.is_empty() { value } else { format!("{joined}, {value}") };
        }
        Self { status, headers, body }
    }

    /// One that a person wrote, as the hub would have read it.
    pub fn normalized(self) -> Self {
        Self::new(self.status, self.headers, self.body)
    }
}

keyword!(
    /// What a `response` plugin says that an answer means.
    Ruling { Delivered = "delivered", Retry = "retry", Failed = "failed" }
);
