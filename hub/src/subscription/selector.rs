//! Type selectors: `transaction.posted@1`, `balance.*`, `*`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::event::{Event, RESERVED_PREFIX, major_of};

pub const MAX_SELECTOR_BYTES: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    /// A whole name; or, for a wildcard, what a name begins with: empty, or ending in a dot.
    pub name: String,
    pub wildcard: bool,
    pub major: Option<u32>,
}

impl Selector {
    /// `name` is a type or an event key.
    pub fn matches(&self, name: &str, major: Option<u32>) -> bool {
        let is_named = if self.wildcard { name.starts_with(&self.name) } else { name == self.name };
        is_named && (self.major.is_none() || self.major == major)
    }

    /// Whether it matches the event's type or its key.
    pub fn selects(&self, event: &Event) -> bool {
        self.selects_as(event, event.major())
    }

    /// As [`Self::selects`], if the event had this major.
    pub fn selects_as(&self, event: &Event, major: Option<u32>) -> bool {
        let key = event.event_key().filter(|key| !key.starts_with(RESERVED_PREFIX));
        [Some(event.kind()), key.as_deref()].into_iter().flatten().any(|name| self.matches(name, major))
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.len() > MAX_SELECTOR_BYTES || text.trim().contains(char::is_control) {
            return Err(format!(
                "a type selector is at most {MAX_SELECTOR_BYTES} bytes, with no control characters"
            ));
        }
        let (name, major) = match text.rsplit_once('@') {
            None => (text.trim(), None),
            Some((name, version)) => {
                let major =
                    major_of(version).filter(|_| !version.trim().is_empty() && !version.contains('.'));
                (name.trim(), Some(major.ok_or("`@` must be followed by a major version alone, as in `@1`")?))
            }
        };
        let (name, wildcard) = name.strip_suffix('*').map_or((name, false), |prefix| (prefix, true));
        if name.contains('*') || (wildcard && !name.is_empty() && !name.ends_with('.')) {
            return Err("`*` stands alone or last after a dot, as in `balance.*`".into());
        }
        if name.is_empty() && !wildcard {
            return Err("a type selector may not be empty; `*` selects every type".into());
        }
        Ok(Self { name: name.to_owned(), wildcard, major })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, if self.wildcard { "*" } else { "" })?;
        self.major.map_or(Ok(()), |major| write!(f, "@{major}"))
    }
}

impl TryFrom<String> for Selector {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Selector> for String {
    fn from(selector: Selector) -> Self {
        selector.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn selectors_have_one_clean_form() {
        for (typed, clean) in
            [(" a.b @ v2\n", "a.b@2"), ("*", "*"), ("*@1", "*@1"), ("Balance.*", "Balance.*")]
        {
            assert_eq!(typed.parse::<Selector>().unwrap().to_string(), clean);
        }
        for bad in ["", " ", "@1", "a@", "a@x", "a@1.2", "*.created", "bal*", "a.*.b", "a\0"] {
            assert!(bad.parse::<Selector>().is_err(), "{bad:?}");
        }
    }
}
