//! A subscription's secrets: its sink's credentials, and its signing secrets with their rotation.

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::InputError;
use crate::{tenant::vault::random, time::duration::Span};

pub const SECRET_PREFIX: &str = "whsec_";

const MAX_OVERLAP: Span = Span::seconds(30 * 86_400);
const MAX_RETIRING: usize = 4;

/// The parts of a sink that are stored sealed and never returned, by name.
pub type Credentials = std::collections::BTreeMap<String, String>;

/// Serializing it writes the secrets in the clear. The store encrypts the result.
#[derive(Clone, Serialize, Deserialize)]
pub struct Secrets {
    #[serde(serialize_with = "expose", deserialize_with = "conceal")]
    pub current: SecretString,
    /// Oldest first.
    pub retiring: Vec<Retiring>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Retiring {
    #[serde(serialize_with = "expose", deserialize_with = "conceal")]
    pub secret: SecretString,
    pub until: DateTime<Utc>,
}

fn expose<S: Serializer>(secret: &SecretString, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(secret.expose_secret())
}

fn conceal<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SecretString, D::Error> {
    String::deserialize(deserializer).map(Into::into)
}

impl Secrets {
    pub fn generate() -> Self {
        Self {
            current: format!("{SECRET_PREFIX}{}", BASE64_STANDARD.encode(random::<32>())).into(),
            retiring: Vec::new(),
        }
    }

    /// Takes an existing secret. `None` if it is not `whsec_` and base64.
    pub fn of(text: &str) -> Option<Self> {
        BASE64_STANDARD.decode(text.strip_prefix(SECRET_PREFIX)?).ok().filter(|key| !key.is_empty())?;
        Some(Self { current: text.into(), retiring: Vec::new() })
    }

    /// No earlier secret outlives this overlap, so an overlap of zero revokes them all.
    pub fn rotate(&mut self, overlap: Span, now: DateTime<Utc>) -> Result<(), InputError> {
        if overlap > MAX_OVERLAP {
            return Err(InputError::invalid("overlap", format!("may be {MAX_OVERLAP} at most")));
        }
        let until = now + overlap.0;
        let old = std::mem::replace(self, Self::generate());
        let all = old.retiring.into_iter().chain([Retiring { secret: old.current, until }]);
        self.retiring = all
            .map(|old| Retiring { until: old.until.min(until), ..old })
            .filter(|old| old.until > now)
            .collect();
        if self.retiring.len() > MAX_RETIRING {
            let problem = format!(
                "{MAX_RETIRING} earlier secrets still sign: wait for one to expire, or end them all with 0s"
            );
            return Err(InputError::invalid("overlap", problem));
        }
        Ok(())
    }

    /// When the last of the earlier secrets stops signing.
    pub fn overlap_end(&self, now: DateTime<Utc>) -> Option<DateTime<Utc>> {
        self.retiring.iter().map(|old| old.until).filter(|until| *until > now).max()
    }
}
