//! Reads typed values from the environment, and gathers every problem on the way.

use std::{collections::BTreeMap, fmt::Debug};

use super::values::Setting;

pub const PREFIX: &str = "STREAMING_HUB_";

pub struct Env {
    variables: BTreeMap<String, String>,
    /// For a setting that was given under another name, that name.
    given_as: BTreeMap<&'static str, &'static str>,
    problems: Vec<String>,
}

/// A row of the settings reference.
pub struct Entry {
    pub name: &'static str,
    #[cfg(test)]
    pub default: &'static str,
    #[cfg(test)]
    pub meaning: &'static str,
}

impl Env {
    pub fn new(variables: impl IntoIterator<Item = (String, String)>) -> Self {
        let trimmed = variables.into_iter().map(|(name, value)| (name, value.trim().to_owned()));
        let variables = trimmed.filter(|(_, value)| !value.is_empty()).collect();
        Self { variables, given_as: BTreeMap::new(), problems: Vec::new() }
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

    /// A problem never quotes the value, which may be a secret.
    pub fn problem(&mut self, name: &str, problem: impl AsRef<str>) {
        let name = self.given_as.get(name).copied().unwrap_or(name);
        if !self.problems.iter().any(|known| known.starts_with(&format!("{name}: "))) {
            self.problems.push(format!("{name}: {}", problem.as_ref()));
        }
    }

    /// After a problem it returns the default, so that reading can go on to find the others.
    pub(super) fn read<T: Setting>(&mut self, name: &str, default: &str, check: impl Check<T>) -> T {
        match self.get(name).map(|text| T::parse(text).and_then(|value| check(&value).map(|()| value))) {
            Some(Ok(value)) => return value,
            Some(Err(problem)) => self.problem(name, problem),
            None => {}
        }
        T::parse(default).expect("every default is valid")
    }

    pub fn finish<T>(self, value: Option<T>) -> Result<T, Problems> {
        value.filter(|_| self.problems.is_empty()).ok_or(Problems(self.problems))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the settings are not valid:\n  {}", .0.join("\n  "))]
pub struct Problems(Vec<String>);

pub trait Check<T>: Fn(&T) -> Result<(), String> {}
impl<T, F: Fn(&T) -> Result<(), String>> Check<T> for F {}

pub fn between<T: PartialOrd + Debug>(low: T, high: T) -> impl Check<T> {
    move |value: &T| match low <= *value && *value <= high {
        true => Ok(()),
        false => Err(format!("must be from {low:?} to {high:?}")),
    }
}

pub fn at_least<T: PartialOrd + Debug>(low: T) -> impl Check<T> {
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
            pub const REFERENCE: &[$crate::config::env::Entry] = &[$($crate::config::env::Entry {
                name: $name,
                #[cfg(test)]
                default: $default,
                #[cfg(test)]
                meaning: concat!($($doc),+),
            }),+];

            pub fn read(env: &mut $crate::config::Env) -> Self {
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
