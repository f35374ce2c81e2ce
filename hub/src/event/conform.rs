//! Repairs attributes on their way out, so that a strict reader takes every event that the hub took.
//!
//! Ingest is more lenient than the CloudEvents SDKs, and a receiver that cannot parse an event refuses it
//! on every retry. The stored event is never changed: duplicates, filters and plugins see it as it came.
//! Nor are `id`, `source` and `type`, by which receivers route events and drop duplicates.

use std::{borrow::Cow, sync::LazyLock};

use chrono::{DateTime, Datelike, SecondsFormat, Timelike};
use fluent_uri::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use regex::Regex;

use super::{
    Attributes,
    content_type::{DataForm, declared_form},
    packed::{Packed, Value},
};

/// The ASCII characters that no part of a URI may hold.
const NEVER_IN_URI: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'<')
    .add(b'>')
    .add(b'\\')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// Java's limit. RFC 3339 allows up to 23:59.
const MAX_OFFSET_SECONDS: i32 = 18 * 3600;

/// RFC 9110, section 8.3.1, in ASCII, with the spaces that RFC 2045 allows.
static MEDIA_TYPE: LazyLock<Regex> = LazyLock::new(|| {
    let (token, quoted) = (r"[-!#$%&'*+.^_`|~0-9A-Za-z]+", r#""(?:[ !#-\[\]-~]|\\[ -~])*""#);
    let pattern = format!("^{token}/{token}(?: *; *{token} *= *(?:{token}|{quoted}))* *;?$");
    Regex::new(&pattern).expect("a valid pattern")
});

enum Repair {
    /// The same value, spelled as every reader expects.
    Respell(String),
    /// Another value, or none. What came moves to the extension `raw<name>`.
    Replace(Option<String>),
}

/// The attributes as they are sent. They are borrowed if nothing needs repair, as with most events.
pub(super) fn outgoing(attributes: &Packed) -> Cow<'_, Packed> {
    let texts = attributes.iter().filter_map(|(name, text)| {
        let repair = match name {
            "time" => time(text),
            "subject" => text.trim().is_empty().then_some(Repair::Replace(None)),
            "dataschema" => dataschema(text),
            "datacontenttype" => content_type(text),
            _ => None,
        };
        Some((name, text, repair?))
    });
    let literals = attributes.values().filter_map(|(name, value)| match value {
        Value::Literal(text) => Some((name, text, literal(text)?)),
        Value::Text(_) => None,
    });

    let mut outgoing = None;
    for (name, text, repair) in texts.chain(literals) {
        let repaired = outgoing.get_or_insert_with(|| Attributes::unpack(attributes));
        let value = match repair {
            Repair::Respell(value) => Some(value),
            Repair::Replace(value) => {
                let mut raw = format!("raw{name}");
                while attributes.get(&raw).is_some() {
                    raw.insert_str(0, "raw");
                }
                repaired.set_unchecked(&raw, text);
                value
            }
        };
        match value {
            Some(value) => repaired.set_unchecked(name, &value),
            None => repaired.remove(name),
        }
    }
    outgoing.map_or(Cow::Borrowed(attributes), |repaired| Cow::Owned(repaired.pack()))
}

/// The SDKs variously refuse a space or a lower-case letter, a leap second, more than nine decimals, a
/// large offset and the year 0.
fn time(text: &str) -> Option<Repair> {
    let Ok(time) = DateTime::parse_from_rfc3339(text) else { return Some(Repair::Replace(None)) };
    let is_far = time.offset().local_minus_utc().abs() > MAX_OFFSET_SECONDS;
    let time = if is_far { time.to_utc().fixed_offset() } else { time };
    if !(1..=9999).contains(&time.year()) {
        return Some(Repair::Replace(None));
    }
    let write = |time: DateTime<_>| time.to_rfc3339_opts(SecondsFormat::AutoSi, true);
    // After `2026-12-01T09:00:00.`
    let decimals = text.bytes().skip(20).take_while(u8::is_ascii_digit).count();
    // chrono holds a leap second as nanoseconds past 10^9.
    if decimals > 9 || time.nanosecond() > 999_999_999 {
        return Some(Repair::Replace(time.with_nanosecond(time.nanosecond().min(999_999_999)).map(write)));
    }
    if is_far {
        return Some(Repair::Respell(write(time)));
    }
    let is_odd = text.contains([' ', 't', 'z', '\u{2212}']);
    is_odd.then(|| Repair::Respell(text.to_ascii_uppercase().replace(' ', "T").replace('\u{2212}', "-")))
}

/// Must be an absolute URI. Some readers parse it as RFC 3986 does, and some as a browser does.
fn dataschema(text: &str) -> Option<Repair> {
    let is_valid = |text: &str| Uri::parse(text).is_ok() && url::Url::parse(text).is_ok();
    let encoded = || utf8_percent_encode(text.trim(), NEVER_IN_URI).to_string();
    (!is_valid(text)).then(|| Repair::Replace(Some(encoded()).filter(|text| is_valid(text))))
}

fn content_type(text: &str) -> Option<Repair> {
    if text == "application/json" {
        return None;
    }
    let (form, trimmed) = (declared_form(Some(text)), text.trim_matches(' '));
    let (essence, parameters) = trimmed.split_at(trimmed.find(';').unwrap_or(trimmed.len()));
    let essence = match form {
        // Some readers know JSON only by its name in lower case, and would expect the data to be a string.
        DataForm::Json => essence.trim_end_matches(' ').to_ascii_lowercase(),
        _ => essence.to_owned(),
    };
    let whole = format!("{essence}{parameters}");
    if MEDIA_TYPE.is_match(&whole) {
        return (whole != text).then_some(Repair::Respell(whole));
    }
    // The stand-in must promise the same form of data, since that decides how the data is embedded.
    let stand_in = match form {
        _ if MEDIA_TYPE.is_match(essence.trim_end()) => essence.trim_end(),
        DataForm::Json => "application/json",
        DataForm::Text => "text/plain",
        DataForm::Binary => "application/octet-stream",
    };
    Some(Repair::Replace(Some(format!("{stand_in}{}", readable_parameters(parameters)))))
}

/// Keeps each parameter that is valid or that quoting makes so. A reader may need a charset or a boundary.
fn readable_parameters(parameters: &str) -> String {
    static PARAMETER: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#";([^;=]*)= *("(?:[^"\\]|\\.)*"|[^;]*)"#).expect("a valid pattern"));
    let readable = PARAMETER.captures_iter(parameters).filter_map(|found| {
        let (name, value) = (found[1].trim(), found[2].trim());
        let quoted = format!("\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\""));
        let spellings = [value, &quoted].map(|value| format!("; {name}={value}"));
        spellings.into_iter().find(|parameter| MEDIA_TYPE.is_match(&format!("a/b{parameter}")))
    });
    readable.collect()
}

/// The only numbers that CloudEvents has are 32-bit integers. Any other goes as a string of its digits.
fn literal(text: &str) -> Option<Repair> {
    let is_valid = matches!(text, "true" | "false") || (text != "-0" && text.parse::<i32>().is_ok());
    (!is_valid).then(|| Repair::Respell(text.into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::{Value, json};

    use crate::{
        event::{Event, testing::seeded},
        tenant::TenantId,
    };

    /// The attributes that leave, from those that any release stored.
    fn sent(stored: &str) -> Value {
        let event = Event::from_stored(TenantId::stored("a"), stored, None).unwrap();
        assert_eq!(event.attributes_json(), stored);
        serde_json::from_slice(&event.to_structured()).unwrap()
    }

    #[test]
    fn what_is_valid_leaves_as_it_came() {
        for (name, value) in [
            ("time", json!("2026-12-01T09:00:00.123456780-03:00")),
            ("time", json!("0001-01-01T00:00:00+00:00")),
            ("dataschema", json!("urn:ledger:v1#/a")),
            ("datacontenttype", json!(r#"Text/Plain;charset="utf-8"; a=b"#)),
            ("source", json!("São Paulo")),
            ("count", json!(i32::MIN)),
            ("flag", json!(false)),
        ] {
            let stored = json!({name: value});
            assert_eq!(sent(&stored.to_string()), stored);
        }
    }

    #[test]
    fn another_spelling_of_the_same_value_leaves_no_trace() {
        for (name, stored, expected) in [
            ("time", r#""2026-12-01 10:00:00Z""#, "2026-12-01T10:00:00Z"),
            ("time", r#""2026-12-01t10:00:00.50z""#, "2026-12-01T10:00:00.50Z"),
            ("time", "\"2026-12-01T10:00:00\u{2212}03:00\"", "2026-12-01T10:00:00-03:00"),
            ("time", r#""2026-12-01T23:00:00+23:00""#, "2026-12-01T00:00:00Z"),
            ("datacontenttype", r#"" Application/JSON ; a=B""#, "application/json; a=B"),
            ("amount", "10.50", "10.50"),
            ("lsn", "73786976294838206465", "73786976294838206465"),
        ] {
            assert_eq!(sent(&format!(r#"{{"{name}":{stored}}}"#)), json!({name: expected}));
        }
    }

    #[test]
    fn a_value_that_must_change_is_kept_beside_its_replacement() {
        for (name, stored, replacement) in [
            ("time", "2016-12-31T23:59:60Z", Some("2016-12-31T23:59:59.999999999Z")),
            ("time", "2026-12-01T10:00:00.1234567891Z", Some("2026-12-01T10:00:00.123456789Z")),
            ("time", "0000-01-01T00:00:00Z", None),
            ("subject", " ", None),
            ("dataschema", "https://example.com/a b", Some("https://example.com/a%20b")),
            ("dataschema", "/schemas/a", None),
            ("datacontenttype", "text/csv; name=é", Some("text/csv")),
            (
                "datacontenttype",
                "multipart/mixed; boundary=--=_1",
                Some(r#"multipart/mixed; boundary="--=_1""#),
            ),
            ("datacontenttype", r#"text/csv; a="x;y"; header; b=c"#, Some(r#"text/csv; a="x;y"; b=c"#)),
            ("datacontenttype", "é+json", Some("application/json")),
            ("datacontenttype", "avro", Some("application/octet-stream")),
        ] {
            let mut expected = json!({format!("raw{name}"): stored});
            if let Some(replacement) = replacement {
                expected[name] = replacement.into();
            }
            assert_eq!(sent(&json!({name: stored}).to_string()), expected);
        }
        let taken = sent(r#"{"dataschema":"a","rawdataschema":"b"}"#);
        assert_eq!(taken, json!({"rawdataschema": "b", "rawrawdataschema": "a"}));
    }

    proptest! {
        #![proptest_config(seeded(512))]

        /// One hub may feed another, and a pulled event may be published again.
        #[test]
        fn what_was_repaired_needs_no_more_repair(
            time in "(0000|0001|2026|9999)-(01-01|12-31)[Tt ](00|23):59:(59|60)(\\.[0-9]{1,12})?([Zz]|[-+\u{2212}][012][0389]:[03]0)",
            schema in "(https://|urn:| |)[a:/%#é \\[|]{0,6}",
            kind in "( |text/|Application/|)(JSON|a\\+json|xml|é)[;= \"\\\\aé]{0,6}",
        ) {
            let once = sent(&json!({"time": time, "dataschema": schema, "datacontenttype": kind}).to_string());
            prop_assert_eq!(sent(&once.to_string()), once);
        }
    }
}
