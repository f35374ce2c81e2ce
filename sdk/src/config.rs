//! A plugin's config.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Deserializer};

use crate::Result;

/// Reads a config exactly as the exported hooks do. Use it to test what a config accepts.
///
/// An error names the field, as in `limits[1].minimum: expected a decimal number`.
pub fn parse_config<C: DeserializeOwned>(json: &str) -> Result<C> {
    crate::json::parse(json)
}

/// The config of a plugin that takes none. Any field is refused.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct NoConfig;

impl<'de> Deserialize<'de> for NoConfig {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields, expecting = "no config")]
        struct Empty {}

        Empty::deserialize(deserializer).map(|_| NoConfig)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Decimal;

    #[derive(Debug, Deserialize)]
    struct Config {
        limits: Vec<Decimal>,
    }

    fn refusal<C: DeserializeOwned>(json: &str) -> String {
        parse_config::<C>(json).err().expect("refused").to_string()
    }

    #[test]
    fn errors_name_the_field() -> Result<()> {
        assert_eq!(parse_config::<Config>(r#"{"limits": [1, "2"]}"#)?.limits.len(), 2);
        assert_eq!(
            refusal::<Config>(r#"{"limits": [1, "lots"]}"#),
            r#"limits[1]: expected a decimal number, such as "1000.00""#
        );
        assert_eq!(refusal::<Config>("{}"), "missing field `limits`");
        assert!(refusal::<Config>(r#"{"limits": []} x"#).starts_with("not valid JSON"));
        let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
        parse_config::<serde_json::Value>(&nested(127))?;
        assert!(refusal::<serde_json::Value>(&nested(128)).contains("127 levels at most"));
        Ok(())
    }

    #[test]
    fn no_config_refuses_any_field() -> Result<()> {
        assert_eq!(parse_config::<NoConfig>("{}")?, NoConfig);
        assert_eq!(refusal::<NoConfig>(r#"{"x": 1}"#), "x: unknown field, there are no fields");
        Ok(())
    }
}
