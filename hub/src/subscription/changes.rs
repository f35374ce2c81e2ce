//! What differs between two documents, as the audit trail shows it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use utoipa::ToSchema;

use super::{Credentials, Document, Members, Rules, SECRET, Secrets, SecretsByPlace, Status};

/// A secret shows `[secret]` in place of each value.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct FieldChange {
    /// With dots between the names of nested members, as in `sink.url`.
    pub field: String,
    #[schema(value_type = Value)]
    pub old: Box<RawValue>,
    #[schema(value_type = Value)]
    pub new: Box<RawValue>,
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("string keys always serialize")
}

/// Compares two objects member by member. `null` is one that has none. A list is one value, and is compared as text,
/// since a plugin's config may have numbers that no type holds.
pub fn differences(old: &impl Serialize, new: &impl Serialize) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    compare("", raw(old), raw(new), &mut changes);
    changes
}

fn compare(field: &str, old: Box<RawValue>, new: Box<RawValue>, changes: &mut Vec<FieldChange>) {
    let members = |value: &RawValue| {
        serde_json::from_str::<Option<Members>>(value.get()).map(Option::unwrap_or_default)
    };
    match (members(&old), members(&new)) {
        _ if old.get() == new.get() => {}
        (Ok(mut old), Ok(mut new)) => {
            for name in BTreeSet::from_iter(old.keys().chain(new.keys()).cloned()) {
                let [old, new] =
                    [&mut old, &mut new].map(|members| members.remove(&name).unwrap_or_default());
                compare(format!("{field}.{name}").trim_start_matches('.'), old, new, changes);
            }
        }
        _ => changes.push(FieldChange { field: field.into(), old, new }),
    }
}

/// All of a subscription that a change can touch.
#[derive(Clone, Copy)]
pub struct Snapshot<'a> {
    pub status: Status,
    pub disabled_reason: Option<&'a str>,
    pub document: &'a Document,
    pub secrets: &'a Secrets,
}

#[derive(Serialize)]
struct Shown<'a> {
    status: Status,
    disabled_reason: Option<&'a str>,
    #[serde(flatten)]
    document: Document,
}

impl<'a> Snapshot<'a> {
    /// What may be shown, and the secrets by their fields.
    fn split(self) -> (Shown<'a>, Credentials) {
        let mut document = self.document.clone();
        let credentials =
            document.sink.take_credentials().into_iter().chain(document.sink.take_query_values());
        let field = |name: &str| match name {
            ":client_key" => "sink.tls.client_key".into(),
            ":client_secret" | ":token_url" => format!("sink.oauth2.{}", &name[1..]),
            ":password" if document.sink.kind() == super::Kind::Kafka => "sink.sasl.password".into(),
            _ => name.strip_prefix(':').map_or(format!("sink.headers.{name}"), |name| format!("sink.{name}")),
        };

        let mut secrets = Credentials::from_iter(credentials.map(|(name, value)| (field(&name), value)));
        secrets.extend(by_field(document.plugin_secrets()));
        secrets.insert("secret".into(), raw(self.secrets).get().into());
        (Shown { status: self.status, disabled_reason: self.disabled_reason, document }, secrets)
    }

    /// `None` is a subscription that does not exist yet, or no longer.
    pub fn differences(old: Option<Self>, new: Option<Self>) -> Vec<FieldChange> {
        let [(old, old_secrets), (new, new_secrets)] =
            [old, new].map(|snapshot| snapshot.map(Self::split).unzip());
        let [old_secrets, new_secrets] = [old_secrets, new_secrets].map(Option::unwrap_or_default);
        with_secrets(differences(&old, &new), &old_secrets, &new_secrets)
    }
}

impl Rules {
    pub fn differences(&self, new: &Self) -> Vec<FieldChange> {
        let [old_secrets, new_secrets] = [self, new].map(|rules| by_field(rules.plugin_secrets()));
        with_secrets(differences(self, new), &old_secrets, &new_secrets)
    }
}

fn by_field(secrets: SecretsByPlace) -> Credentials {
    let of_entry = |(place, secrets): (String, Credentials)| {
        secrets.into_iter().map(move |(name, value)| (format!("{place}.secrets.{name}"), value))
    };
    secrets.into_iter().flat_map(of_entry).collect()
}

fn with_secrets(mut changes: Vec<FieldChange>, old: &Credentials, new: &Credentials) -> Vec<FieldChange> {
    for field in BTreeSet::from_iter(old.keys().chain(new.keys())) {
        let (old, new) = (old.get(field), new.get(field));
        // A URL may have changed both in what is shown of it and in what is not.
        if old != new && !changes.iter().any(|change| change.field == *field) {
            let [old, new] = [old, new].map(|value| raw(&value.map(|_| SECRET)));
            changes.push(FieldChange { field: field.clone(), old, new });
        }
    }
    changes
}

#[test]
fn objects_are_compared_by_member_and_lists_whole() {
    let json = |text: &str| RawValue::from_string(text.into()).unwrap();
    let old = json(r#"{"same":1,"list":[{"n":1e999}],"sink":{"url":"a","gone":true}}"#);
    let new = json(r#"{"same":1,"list":[],"sink":{"url":"b"},"more":{"deep":0}}"#);
    let shown = differences(&old, &new).into_iter().map(|it| format!("{} {} {}", it.field, it.old, it.new));
    assert_eq!(
        Vec::from_iter(shown),
        [r#"list [{"n":1e999}] []"#, "more.deep null 0", "sink.gone true null", r#"sink.url "a" "b""#]
    );
}
