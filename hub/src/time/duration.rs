//! Durations as people write them: `500ms`, `15s`, `1h30m`, or bare seconds.

use std::{fmt, str::FromStr, time::Duration};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// Far beyond any use, and far below what overflows a clock.
const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Such as `500ms`, `15s` or `1h30m`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, utoipa::ToSchema)]
#[schema(as = Duration, value_type = String, example = "15s")]
pub struct Span(pub Duration);

impl Span {
    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Lower case first: to the parser `M` is a month, and to people `5M` is five minutes.
        let text = text.trim().to_lowercase();
        let duration = match text.parse::<f64>() {
            Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
            Err(_) => humantime::parse_duration(&text).ok(),
        };
        let duration = duration.filter(|duration| *duration <= LONGEST);
        duration.map(Self).ok_or_else(|| "must be a duration such as 500ms, 15s or 1h30m".to_owned())
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0.as_millis();
        if rest == 0 {
            return f.write_str("0s");
        }
        for (unit, millis) in [("h", 3_600_000), ("m", 60_000), ("s", 1_000), ("ms", 1)] {
            if rest >= millis {
                write!(f, "{}{unit}", rest / millis)?;
                rest %= millis;
            }
        }
        Ok(())
    }
}

impl Serialize for Span {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Span {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match serde_json::Value::deserialize(deserializer)? {
            serde_json::Value::String(text) => text,
            other => other.to_string(),
        };
        text.parse().map_err(de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_what_people_type_and_writes_one_form() {
        for (typed, clean) in [
            ("90", "1m30s"),
            (" 1H30M\n", "1h30m"),
            ("1.5h", "1h30m"),
            ("500ms", "500ms"),
            ("30d", "720h"),
            ("0", "0s"),
        ] {
            assert_eq!(typed.parse::<Span>().unwrap().to_string(), clean);
        }
        for bad in ["", "soon", "-5s", "-5", "1e300", "nan", "999999y"] {
            assert!(bad.parse::<Span>().is_err(), "{bad}");
        }
    }
}
