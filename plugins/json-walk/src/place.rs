//! Where in a config a mistake is.

use std::fmt;

use streaming_hub_sdk::{Error, anyhow};

use crate::Key;

/// A path such as `all[0].gte`. It lives on the stack, and becomes text only for an error.
pub enum Place<'a> {
    Root,
    Field(&'a str),
    Child(&'a Place<'a>, &'a Key<'a>),
}

impl Place<'_> {
    #[cold]
    pub fn error(&self, problem: impl fmt::Display) -> Error {
        match self {
            Self::Root => anyhow!("{problem:#}"),
            _ => anyhow!("{self}: {problem:#}"),
        }
    }
}

impl fmt::Display for Place<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(name) => write!(formatter, "{name}"),
            Self::Child(Self::Root, Key::Name { name, .. }) => write!(formatter, "{name}"),
            Self::Child(parent, Key::Name { name, .. }) => write!(formatter, "{parent}.{name}"),
            Self::Child(parent, Key::Index(index)) => write!(formatter, "{parent}[{index}]"),
        }
    }
}
