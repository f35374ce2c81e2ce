//! Reading JSON that people wrote, with errors that name the field.

use std::collections::HashSet;

use serde::de::{DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

/// [`nested`] puts this around a field's path in an error's message, where [`from_json`] finds it.
const WITHIN: char = '\u{1f}';

/// How deep a body is searched for repeated members. No document may be deeper than this.
const CHECKED_LEVELS: usize = 72;

#[derive(Debug, thiserror::Error)]
pub enum InputError {
    #[error("malformed JSON: {0}")]
    Malformed(String),
    #[error("{}{}{problem}", .field, if .field.is_empty() { "" } else { ": " })]
    Invalid { field: String, problem: String },
}

impl InputError {
    pub fn invalid(field: impl Into<String>, problem: impl Into<String>) -> Self {
        Self::Invalid { field: field.into(), problem: problem.into() }
    }
}

pub fn from_json<T: DeserializeOwned>(body: &[u8]) -> Result<T, InputError> {
    // Syntax first, so that a broken document is never blamed on one of its fields.
    let body = crate::event::json::without_bom(body);
    let raw: &RawValue =
        serde_json::from_slice(body).map_err(|error| InputError::Malformed(error.to_string()))?;
    if !raw.get().starts_with('{') {
        return Err(InputError::invalid("", "the body must be a JSON object"));
    }
    if let Some(path) = repeated_member(raw, CHECKED_LEVELS) {
        return Err(InputError::invalid(&path[1..], "is given twice"));
    }
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(raw.get())).map_err(|error| {
        let message = error.inner().to_string();
        let mut problem = message.rsplit_once(" at line ").map_or(&*message, |(problem, _)| problem);
        let mut field = error.path().to_string().trim_start_matches('.').to_owned();
        if let Some((path, rest)) = problem.strip_prefix(WITHIN).and_then(|rest| rest.split_once(WITHIN)) {
            (field, problem) = (format!("{field}.{path}").trim_matches('.').to_owned(), rest);
        }
        if let Some(missing) = problem.strip_prefix("missing field `") {
            field = format!("{field}.{}", missing.trim_end_matches('`')).trim_start_matches('.').to_owned();
            return InputError::invalid(field, "is required");
        }
        // The path names the field already.
        if problem.starts_with("unknown field `") {
            let known = problem.rsplit_once("`, expected ").map(|(_, known)| format!(", expected {known}"));
            return InputError::invalid(field, format!("unknown field{}", known.unwrap_or_default()));
        }
        if let Some(problem) = too_deep(error.inner()) {
            return InputError::invalid(field, problem);
        }
        // A type error quotes the value, which may be a credential in the wrong place.
        match problem.starts_with("invalid type").then(|| problem.rsplit_once(", expected ")).flatten() {
            Some((_, "u64" | "i64")) => InputError::invalid(field, "must be a whole number"),
            Some((_, "a sequence")) => InputError::invalid(field, "must be a list"),
            Some((_, expected)) => InputError::invalid(field, format!("must be {expected}")),
            None => InputError::invalid(field, problem),
        }
    })
}

/// The path of a member that is given twice. A map would keep only the last, and the first may hold a redaction.
/// What is in an event or in a config is not the hub's to judge.
fn repeated_member(value: &RawValue, depth: usize) -> Option<String> {
    struct Members;

    impl<'de> Visitor<'de> for Members {
        type Value = Vec<(String, &'de RawValue)>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| members.next_entry().transpose()).collect()
        }
    }

    let depth = depth.checked_sub(1)?;
    if let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(value.get()) {
        let mut items = items.into_iter().enumerate();
        return items.find_map(|(at, item)| Some(format!("[{at}]{}", repeated_member(item, depth)?)));
    }
    let mut seen = HashSet::new();
    value.deserialize_map(Members).ok()?.into_iter().find_map(|(name, member)| {
        if !seen.insert(name.clone()) {
            return Some(format!(".{name}"));
        }
        let is_opaque = ["config", "data", "event"].contains(&name.as_str());
        Some(format!(".{name}{}", repeated_member(Some(member).filter(|_| !is_opaque)?, depth)?))
    })
}

/// Names serde_json's limit, if that is the error. Its own message gives no number.
pub fn too_deep(error: &serde_json::Error) -> Option<&'static str> {
    let is_too_deep = error.to_string().starts_with("recursion limit exceeded");
    is_too_deep.then_some("is nested too deeply: JSON may have 127 levels at most")
}

/// Reads a value that had to be buffered, so that [`from_json`] can still name a field inside it.
pub fn nested<T: DeserializeOwned, E: serde::de::Error>(value: serde_json::Value) -> Result<T, E> {
    serde_path_to_error::deserialize(value)
        .map_err(|error| E::custom(format!("{WITHIN}{}{WITHIN}{}", error.path(), error.inner())))
}

/// The members of an object. They stay raw, so their numbers never pass through a float.
pub type Members = std::collections::BTreeMap<String, Box<serde_json::value::RawValue>>;

/// Unlike `skip_serializing`, this leaves the field in the OpenAPI document.
pub fn never_stored<T>(_: &T) -> bool {
    true
}

const MAX_NAME_BYTES: usize = 256;

/// Trims it, and takes an empty text for none.
pub fn clean_text(field: &str, text: &mut Option<String>) -> Result<(), InputError> {
    *text = text.as_deref().map(str::trim).filter(|text| !text.is_empty()).map(str::to_owned);
    match text.as_ref().is_some_and(|text| text.contains(char::is_control)) {
        true => Err(InputError::invalid(field, "may not contain a control character")),
        false => Ok(()),
    }
}

pub fn clean_name(field: &str, name: &mut Option<String>) -> Result<(), InputError> {
    clean_text(field, name)?;
    match name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
        true => Err(InputError::invalid(field, format!("may be {MAX_NAME_BYTES} bytes at most"))),
        false => Ok(()),
    }
}

/// Declares an enum that JSON spells as one of a few words, in any case. The first is the default.
macro_rules! keyword {
    ($(#[$meta:meta])* $name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* }) => {
        $(#[$meta])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub enum $name {
            #[default]
            #[serde(rename = $first_word)]
            $first,
            $(#[serde(rename = $word)] $variant),*
        }

        // The derived one does not see a name that comes through a macro.
        impl utoipa::PartialSchema for $name {
            fn schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
                let text = utoipa::openapi::ObjectBuilder::new().schema_type(utoipa::openapi::Type::String);
                text.enum_values(Some([$first_word $(, $word)*])).into()
            }
        }

        impl utoipa::ToSchema for $name {}

        #[allow(dead_code, reason = "not every enum is listed")]
        impl $name {
            pub const ALL: &[Self] = &[Self::$first $(, Self::$variant)*];

            pub fn as_str(self) -> &'static str {
                match self { Self::$first => $first_word, $(Self::$variant => $word),* }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.write_str(self.as_str())
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> std::result::Result<Self, String> {
                text.parse()
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> std::result::Result<Self, String> {
                match text.trim().to_ascii_lowercase().as_str() {
                    $first_word => Ok(Self::$first),
                    $($word => Ok(Self::$variant),)*
                    _ => Err(format!("must be one of: {}", [$first_word $(, $word)*].join(", "))),
                }
            }
        }
    };
}
pub(crate) use keyword;
