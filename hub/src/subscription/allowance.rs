//! How much a tenant may send, and for how long its events are kept.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;
use utoipa::ToSchema;

use super::InputError;
use crate::time::duration::Span;

const SHORTEST_RETENTION: Span = Span::seconds(3600);

/// Such as `72h`, and `1h` at least. `none` keeps events for as long as the hub keeps their week.
#[derive(Clone, Copy, PartialEq, ToSchema)]
#[schema(value_type = String, example = "72h")]
pub struct Retention(Option<Span>);

impl Retention {
    /// Infinite for `none`.
    pub fn seconds(self) -> f64 {
        self.0.map_or(f64::INFINITY, |span| span.0.as_secs_f64())
    }
}

impl Serialize for Retention {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.0.map_or("none".into(), |span| span.to_string()).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Retention {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let value = Value::deserialize(deserializer)?;
        if value.as_str().is_some_and(|text| text.trim().eq_ignore_ascii_case("none")) {
            return Ok(Self(None));
        }

        let span = Span::deserialize(value).ok().filter(|span| *span >= SHORTEST_RETENTION);
        span.map(|span| Self(Some(span))).ok_or_else(|| {
            Error::custom(format!(
                "must be a duration of {SHORTEST_RETENTION} or more, such as 72h, or `none`"
            ))
        })
    }
}

/// Each limit that it does not state comes from the defaults.
#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields, expecting = "an object")]
pub struct TenantLimits {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub events_per_second: Option<i64>,
    /// In a day in UTC. An event counts with its attributes and data, and each job with 300 bytes.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 1)]
    pub bytes_per_day: Option<i64>,
    /// In place of `MAX_SUBSCRIPTIONS`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(minimum = 0)]
    pub subscriptions: Option<i64>,
}

impl TenantLimits {
    pub(super) fn check(self) -> Result<(), InputError> {
        for (name, limit, least) in [
            ("events_per_second", self.events_per_second, 1),
            ("bytes_per_day", self.bytes_per_day, 1),
            ("subscriptions", self.subscriptions, 0),
        ] {
            if limit.is_some_and(|limit| limit < least) {
                return Err(InputError::invalid(
                    format!("limits.{name}"),
                    format!("must be {least} at least"),
                ));
            }
        }
        Ok(())
    }

    /// The limits that hold for a tenant with `own`.
    pub fn over(own: Option<Self>, defaults: Option<Self>) -> Option<Self> {
        let (Some(own), Some(defaults)) = (own, defaults) else { return own.or(defaults) };
        Some(Self {
            events_per_second: own.events_per_second.or(defaults.events_per_second),
            bytes_per_day: own.bytes_per_day.or(defaults.bytes_per_day),
            subscriptions: own.subscriptions.or(defaults.subscriptions),
        })
    }
}
