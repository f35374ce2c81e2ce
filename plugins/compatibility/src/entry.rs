//! Compares two declarations of the same event and major.

use semver::Version;
use serde_json::Value;
use streaming_hub_sdk::{Entry, Finding};

use crate::schema;

pub fn compare(old: &Entry, new: &Entry) -> Vec<Finding> {
    let mut findings = Vec::new();
    match (version(old), version(new)) {
        (Some(before), Some(after)) if after.cmp_precedence(&before).is_lt() => {
            findings.push(lowered(old, new));
        }
        (None, _) | (_, None) if old.schema_version != new.schema_version => {
            let message =
                format!("cannot tell whether version {} follows {}", new.schema_version, old.schema_version);
            findings.push(Finding::warning(&new.pointer, message));
        }
        _ => {}
    }
    if is_offered(old) && !is_offered(new) && !old.deprecated {
        let message = "it became a command or a system event, which subscribers do not get";
        findings.push(Finding::error(&new.pointer, message));
    }
    let (before, after) = (media_type(old), media_type(new));
    if !before.eq_ignore_ascii_case(after) {
        let message = format!("the content type changed from {before} to {after}");
        findings.push(Finding::error(&new.pointer, message));
    }
    findings.extend(schemas(old, new));
    findings
}

pub fn lowered(old: &Entry, new: &Entry) -> Finding {
    let message = format!("the version was lowered from {} to {}", old.schema_version, new.schema_version);
    Finding::error(format!("{}/schemaVersion", new.pointer), message)
}

/// Reads `1`, `v1.2` and `1.2.3-rc.1` alike.
pub fn version(entry: &Entry) -> Option<Version> {
    let text = entry.schema_version.trim_start_matches(['v', 'V']);
    let (numbers, suffix) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let padding = ".0".repeat(2_usize.saturating_sub(numbers.matches('.').count()));
    Version::parse(&format!("{numbers}{padding}{suffix}")).ok()
}

fn is_offered(entry: &Entry) -> bool {
    entry.class != "command" && !entry.system_event
}

fn media_type(entry: &Entry) -> &str {
    let declared = entry.data_content_type.as_deref().and_then(|text| text.split(';').next());
    declared.map(str::trim).filter(|text| !text.is_empty()).unwrap_or("application/json")
}

fn schemas(old: &Entry, new: &Entry) -> Vec<Finding> {
    let unsure = |reason: &str| {
        let message = format!("cannot tell whether the schema is compatible: {reason}");
        vec![Finding::warning(&new.pointer, message)]
    };
    match (&old.schema, &new.schema) {
        (Some(before), Some(after)) if before == after => Vec::new(),
        (Some(_), Some(_)) => match (old.schema_json::<Value>(), new.schema_json::<Value>()) {
            (Ok(Some(before)), Ok(Some(after))) => {
                schema::compare(&before, &after, &format!("{}/schema", new.pointer))
            }
            _ => unsure("it cannot be read"),
        },
        (Some(_), None) if new.data_schema.is_some() => unsure("it moved to `dataSchema`"),
        (Some(_), None) => vec![Finding::error(&new.pointer, "the schema was removed")],
        (None, _) if old.data_schema.is_some() && old.data_schema != new.data_schema => {
            unsure("`dataSchema` changed")
        }
        (None, _) => Vec::new(),
    }
}
