//! How `listen` shows an event.

use serde_json::value::RawValue;

use crate::{cli::remote::printable, event::indent};

/// In JSON a line break can only stand between tokens.
pub fn one_line(event: &RawValue) -> String {
    event.get().replace(['\r', '\n'], " ")
}

pub fn readable(event: &RawValue) -> String {
    let members: std::collections::BTreeMap<String, &RawValue> =
        serde_json::from_str(event.get()).unwrap_or_default();
    let text = |name| members.get(name).and_then(|raw| serde_json::from_str::<String>(raw.get()).ok());
    let about =
        ["source", "id", "subject"].into_iter().filter_map(|name| Some(format!("  {name}={}", text(name)?)));
    let data = ["data", "data_base64"].into_iter().find_map(|name| indent(members.get(name)?.get()));
    let (time, kind) = (chrono::Local::now().format("%H:%M:%S"), text("type").unwrap_or_default());
    printable(&format!("{time}  {kind}{}\n{}\n", String::from_iter(about), data.unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_terminal_gets_the_data_indented_and_no_control_character() {
        let event = "{\"type\":\"t\",\"source\":\"s\",\"id\":\"\\u001b[2J\",\"data\":{\"n\":1.10,\n\"s\":\"\u{9b}\"}}";
        let event = RawValue::from_string(event.into()).unwrap();
        assert_eq!(
            &readable(&event)[8..],
            "  t  source=s  id=\u{fffd}[2J\n{\n  \"n\": 1.10,\n  \"s\": \"\u{fffd}\"\n}\n"
        );
        assert!(!one_line(&event).contains('\n'));
    }
}
