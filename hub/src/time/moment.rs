//! Times as people write them: RFC 3339, or a date, which means its start in UTC.

use std::str::FromStr;

use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use serde::Deserialize;

/// RFC 3339, or a date, which means its start in UTC.
#[derive(Clone, Copy, Debug, Deserialize, utoipa::ToSchema)]
#[schema(as = Time)]
#[serde(try_from = "String")]
pub struct Moment(pub DateTime<Utc>);

impl FromStr for Moment {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim();
        let midnight = || NaiveDate::parse_from_str(text, "%Y-%m-%d").ok().filter(|_| text.len() == 10);
        let moment = DateTime::parse_from_rfc3339(text).map(|moment| moment.to_utc()).ok();
        let moment = moment.or_else(|| Some(midnight()?.and_time(NaiveTime::MIN).and_utc()));
        moment.map(Self).ok_or("must be RFC 3339 with a time zone, like 2026-12-01T09:00:00Z, or a date")
    }
}

impl TryFrom<String> for Moment {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}
