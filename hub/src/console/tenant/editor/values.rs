//! Between one control's text and one member's JSON.

use serde_json::{Map, Value, json};

use super::fields::Input;
use crate::console::ui::form::{self, duration, list, show_list};

impl Input {
    pub fn show(self, value: &Value) -> String {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), String::from);
        match (self, value) {
            (_, Value::Null | Value::Bool(false))
            | (Self::Secret | Self::SecretLines | Self::SecretPairs, _) => String::new(),
            (_, Value::Bool(true)) => "on".into(),
            (Self::MaybeEmpty, _) if value == "" => value.to_string(),
            (Self::Durations, Value::Array(items)) => Vec::from_iter(items.iter().map(text)).join(", "),
            (_, Value::Array(items)) => show_list(items.iter().filter_map(Value::as_str)),
            (_, Value::Object(pairs)) => {
                Vec::from_iter(pairs.iter().map(|(name, value)| format!("{name}: {}", text(value))))
                    .join("\n")
            }
            _ => text(value),
        }
    }

    /// The member for a patch, in which null removes it. `saved` is what it replaces.
    pub fn read(self, exact: &str, saved: &Value) -> Result<Value, String> {
        let text = exact.trim();
        Ok(match self {
            Self::Tick => json!(!text.is_empty()),
            Self::List => json!(list(text)),
            Self::Durations => {
                json!(list(text).iter().map(|item| duration(item)).collect::<Result<Vec<_>, _>>()?)
            }
            Self::Pairs => pairs(text, saved.as_object())?,
            Self::Exact if !exact.is_empty() => json!(exact),
            _ if text.is_empty() => Value::Null,
            Self::SecretPairs => pairs(text, None)?,
            Self::MaybeEmpty if text == r#""""# => json!(""),
            Self::Number => json!(text.parse::<u64>().map_err(|_| "must be a whole number")?),
            Self::Duration => json!(duration(text)?),
            _ => json!(text),
        })
    }
}

/// A name with no value is removed, and so is each of `replaced` that is not given.
fn pairs(text: &str, replaced: Option<&Map<String, Value>>) -> Result<Value, String> {
    let mut pairs =
        Map::from_iter(replaced.into_iter().flatten().map(|(name, _)| (name.clone(), Value::Null)));
    for (name, value) in form::pairs(text)? {
        pairs.retain(|known, value| !(value.is_null() && known.eq_ignore_ascii_case(name)));
        pairs.insert(name.into(), json!(Some(value).filter(|value| !value.is_empty())));
    }
    Ok(pairs.into())
}
