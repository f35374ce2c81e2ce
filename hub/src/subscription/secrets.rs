//! A subscription's signing secrets, and their rotation.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use ring::signature::{Ed25519KeyPair, KeyPair};
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::{InputError, Signature};
use crate::{tenant::vault::random, time::duration::Span};

const SECRET_PREFIX: &str = "whsec_";
const PRIVATE_KEY_PREFIX: &str = "whsk_";
const MAX_SECRET_BYTES: usize = 256;

const MAX_OVERLAP: Span = Span::seconds(30 * 86_400);
const MAX_RETIRING: usize = 4;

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

fn decode(text: &str, prefix: &str) -> Option<Vec<u8>> {
    STANDARD_NO_PAD
        .decode(text.strip_prefix(prefix)?.trim_end_matches('='))
        .ok()
        .filter(|key| !key.is_empty())
}

pub fn standard_key(secret: &str) -> Option<Vec<u8>> {
    decode(secret, SECRET_PREFIX)
}

/// From a seed, or a seed and its public key.
pub fn ed25519_key(secret: &str) -> Option<Ed25519KeyPair> {
    match decode(secret, PRIVATE_KEY_PREFIX)?.split_at_checked(32)? {
        (seed, []) => Ed25519KeyPair::from_seed_unchecked(seed).ok(),
        (seed, public) => Ed25519KeyPair::from_seed_and_public_key(seed, public).ok(),
    }
}

impl Signature {
    fn takes(self, secret: &str) -> bool {
        let is_text = secret.len() <= MAX_SECRET_BYTES && !secret.contains(char::is_control);
        match self {
            Self::Standard => is_text && standard_key(secret).is_some(),
            Self::Ed25519 => ed25519_key(secret).is_some(),
            // A private key is never shown, so no receiver could check an HMAC that is keyed with it.
            Self::Lerian | Self::Custom => is_text && secret.len() >= 16 && ed25519_key(secret).is_none(),
        }
    }

    pub(super) fn secret_form(self) -> &'static str {
        match self {
            Self::Standard => "`whsec_` and base64, in 256 bytes at most",
            Self::Ed25519 => "`whsk_` and base64 of a 32-byte seed, or of that and its public key",
            Self::Lerian | Self::Custom => "text of 16 to 256 bytes, other than a `whsk_` key",
        }
    }
}

impl Secrets {
    /// Takes the secret that is given, or else makes one.
    pub fn new(scheme: Signature, given: Option<&str>) -> Result<Self, InputError> {
        let prefix = if scheme == Signature::Ed25519 { PRIVATE_KEY_PREFIX } else { SECRET_PREFIX };
        let text = given.map_or_else(
            || format!("{prefix}{}", BASE64_STANDARD.encode(random::<32>())),
            |text| text.trim().into(),
        );
        match scheme.takes(&text) {
            true => Ok(Self { current: text.into(), retiring: Vec::new() }),
            false => Err(InputError::invalid(
                "secret",
                format!("must be {} for the signature `{scheme}`", scheme.secret_form()),
            )),
        }
    }

    /// The secrets that sign now, oldest first, each with the end of its life.
    pub fn live(&self, now: DateTime<Utc>) -> impl Iterator<Item = (&SecretString, DateTime<Utc>)> {
        let retiring =
            self.retiring.iter().filter(move |old| now < old.until).map(|old| (&old.secret, old.until));
        retiring.chain([(&self.current, DateTime::<Utc>::MAX_UTC)])
    }

    /// It compares hashes, so that the time which it takes says nothing of the secret.
    pub fn is_current(&self, given: &str) -> bool {
        let hash = |text: &str| ring::digest::digest(&ring::digest::SHA256, text.as_bytes());
        hash(given.trim()).as_ref() == hash(self.current.expose_secret()).as_ref()
    }

    pub fn fit(&self, scheme: Signature, now: DateTime<Utc>) -> bool {
        self.live(now).all(|(secret, _)| scheme.takes(secret.expose_secret()))
    }

    /// The current secret, for its one showing. A private key is never shown.
    pub fn to_show(&self) -> Option<&str> {
        Some(self.current.expose_secret()).filter(|secret| ed25519_key(secret).is_none())
    }

    pub fn public_key(&self) -> Option<String> {
        ed25519_key(self.current.expose_secret())
            .map(|key| format!("whpk_{}", BASE64_STANDARD.encode(key.public_key())))
    }

    /// No earlier secret outlives this overlap, so an overlap of zero revokes them all.
    pub fn rotate(&mut self, new: Self, overlap: Span, now: DateTime<Utc>) -> Result<(), InputError> {
        if overlap > MAX_OVERLAP {
            return Err(InputError::invalid("overlap", format!("may be {MAX_OVERLAP} at most")));
        }
        let until = now + overlap.0;
        let old = std::mem::replace(self, new);
        let all = old.retiring.into_iter().chain([Retiring { secret: old.current, until }]);
        self.retiring = all
            .map(|old| Retiring { until: old.until.min(until), ..old })
            .filter(|old| old.until > now && old.secret.expose_secret() != self.current.expose_secret())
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
