//! Reads typed values from the environment, and gathers every problem on the way.

use std::{collections::BTreeMap, fmt::Debug};

use regex::Regex;

use super::values::Setting;

pub const PREFIX: &str = "STREAMING_HUB_";

pub struct Env {
    variables: BTreeMap<String, String>,
    /// For a setting that was given under another name, that name.
    given_as: BTreeMap<&'static str, &'static str>,
    /// The names of the settings whose groups have been read so far.
    pub(super) settings: Vec<&'static str>,
    problems: Vec<String>,
}

impl Env {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let trimmed = variables.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        let variables = trimmed.filter(|(_, value)| !value.is_empty()).collect();
        Self { variables, given_as: BTreeMap::new(), settings: Vec::new(), problems: Vec::new() }
    }

    pub fn of_process() -> Self {
        let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
        Self::new(std::env::vars_os().map(|(name, value)| (text(name), text(value))))
    }

    /// An empty value means unset.
    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(String::as_str)
    }

    pub fn set(&mut self, name: &str, value: impl Into<String>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    pub fn set_default(&mut self, name: &str, value: &str) {
        self.variables.entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }

    /// Lets `other` stand in for the setting `name` while that is unset.
    pub fn alias(&mut self, name: &'static str, other: &'static str) {
        if let (None, Some(value)) = (self.get(name), self.get(other)) {
            self.set(name, value.to_owned());
            self.given_as.insert(name, other);
        }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.variables.keys().map(String::as_str)
    }

    pub fn is_setting(&self, name: &str) -> bool {
        self.settings.contains(&name)
    }

    /// A problem never quotes the value, which may be a secret.
    pub fn problem(&mut self, name: &str, problem: impl AsRef<str>) {
        let name = self.given_as.get(name).copied().unwrap_or(name);
        if !self.problems.iter().any(|known| known.starts_with(&format!("{name}: "))) {
            self.problems.push(format!("{name}: {}", problem.as_ref()));
        }
    }

    /// Records an error as the problem of the variable `name`.
    pub fn ok<T>(&mut self, name: &str, result: Result<T, String>) -> Option<T> {
        result.map_err(|problem| self.problem(name, problem)).ok()
    }

    /// After a problem it returns the default, so that reading can go on to find the others.
    pub(super) fn read<T: Setting>(&mut self, name: &str, default: &str, check: impl Constraint<T>) -> T {
        let given = self.get(name).map(|text| T::parse(text).and_then(|value| check(&value).map(|()| value)));
        let given = given.and_then(|given| self.ok(name, given));
        given.unwrap_or_else(|| T::parse(default).expect("every default is valid"))
    }

    /// Warns of each variable that has the prefix and is no setting, or is a setting without its prefix.
    /// Every group must have been read.
    pub(super) fn unknown_variables(&self) -> Vec<String> {
        let keks = ["STREAMING_HUB_KEK_REF", "STREAMING_HUB_KEK_PREVIOUS_REF"].map(|name| self.get(name));
        // What Kubernetes injects for a Service whose name begins with streaming-hub.
        let service_link = Regex::new(r"_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_(TCP|UDP|SCTP)(_\w+)?)$");
        let service_link = service_link.expect("a valid pattern");
        let is_link =
            |name| service_link.is_match(name) || self.get(name).is_some_and(|url| url.starts_with("tcp://"));

        // Other programs read variables with names as short as `ENV`, `ROLE` and `LOG_LEVEL`.
        let unset = self.settings.iter().filter(|name| self.get(name).is_none());
        let bare = unset.filter_map(|name| name.strip_prefix(PREFIX)).filter(|bare| {
            bare.contains('_') && *bare != "LOG_LEVEL" && self.get(bare).is_some() && !self.is_setting(bare)
        });
        let bare = bare.filter(|bare| !keks.contains(&Some(bare)));
        let bare = bare
            .map(|bare| format!("{bare} is not a setting and has no effect; did you mean {PREFIX}{bare}?"));

        self.names()
            .filter(|name| name.to_ascii_uppercase().starts_with(PREFIX))
            .filter(|name| !self.is_setting(name) && !keks.contains(&Some(name)) && !is_link(name))
            .map(|name| {
                let distance = |known: &&str| strsim::levenshtein(&name.to_ascii_uppercase(), known);
                match self.settings.iter().copied().min_by_key(distance).filter(|near| distance(near) <= 3) {
                    Some(near) => format!("{name} is not a setting and has no effect; did you mean {near}?"),
                    None => format!("{name} is not a setting and has no effect"),
                }
            })
            .chain(bare)
            .collect()
    }

    pub fn finish<T>(self, value: Option<T>) -> Result<T, Problems> {
        value.filter(|_| self.problems.is_empty()).ok_or(Problems(self.problems))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the settings are not valid:\n  {}", .0.join("\n  "))]
pub struct Problems(Vec<String>);

/// A condition on a setting's value. An error says what the value must be.
pub trait Constraint<T>: Fn(&T) -> Result<(), String> {}
impl<T, F: Fn(&T) -> Result<(), String>> Constraint<T> for F {}

pub fn between<T: PartialOrd + Debug>(low: T, high: T) -> impl Constraint<T> {
    move |value: &T| match low <= *value && *value <= high {
        true => Ok(()),
        false => Err(format!("must be from {low:?} to {high:?}")),
    }
}

pub fn at_least<T: PartialOrd + Debug>(low: T) -> impl Constraint<T> {
    move |value: &T| if low <= *value { Ok(()) } else { Err(format!("must be at least {low:?}")) }
}

/// Declares a group of settings: its struct, its reader and its rows of the reference, from one list.
macro_rules! settings {
    ($group:ident { $(
        $(#[doc = $doc:literal])+
        $field:ident: $type:ty = $name:literal or $default:literal $(if $check:expr)?,
    )+ }) => {
        #[derive(Clone)]
        pub struct $group {
            $($(#[doc = $doc])+ pub $field: $type,)+
        }

        impl $group {
            /// The name, the default and the meaning of each setting.
            #[cfg(test)]
            pub const REFERENCE: &[[&str; 3]] = &[$([$name, $default, concat!($($doc),+)]),+];

            pub fn read(env: &mut $crate::config::Env) -> Self {
                env.settings.extend([$($name),+]);
                Self {
                    $($field: env.read($name, $default, |_value: &$type| {
                        $($check(_value)?;)?
                        Ok(())
                    }),)+
                }
            }
        }
    };
}
pub(super) use settings;
