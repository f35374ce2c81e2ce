//! Between one control's text and one member's JSON.

use serde_json::{Map, Value, json};

use super::fields::Input;
use crate::console::ui::form::duration;

/// Items are on lines of their own or between commas. A line in quotes is one item, whatever it holds.
pub fn list(text: &str) -> Vec<String> {
    let items = |line: &str| match serde_json::from_str::<String>(line) {
        Ok(quoted) => vec![quoted],
        Err(_) => line.split(',').map(|item| item.trim().to_owned()).collect(),
    };
    text.lines().flat_map(items).filter(|item| !item.is_empty()).collect()
}

pub fn show_list<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let quoted =
        |item: &str| if item.contains([',', '"']) { json!(item).to_string() } else { item.to_owned() };
    Vec::from_iter(items.into_iter().map(quoted)).join("\n")
}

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
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let (name, value) = line.split_once(':').ok_or("needs `Name: value` on each line")?;
        pairs.retain(|known, value| !(value.is_null() && known.eq_ignore_ascii_case(name.trim())));
        pairs.insert(name.trim().into(), json!(Some(value.trim()).filter(|value| !value.is_empty())));
    }
    Ok(pairs.into())
}
