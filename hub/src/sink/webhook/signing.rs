//! Both signature schemes.

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};

use crate::{
    sink::headers,
    subscription::{SECRET_PREFIX, Secrets, Signature},
};

pub struct Signer {
    scheme: Signature,
    /// Oldest first, each with the end of its life.
    keys: Vec<(hmac::Key, DateTime<Utc>)>,
}

impl Signer {
    pub fn new(scheme: Signature, secrets: &Secrets) -> Self {
        let key = |secret: &SecretString| {
            let text = secret.expose_secret();
            let bytes = match scheme {
                Signature::Standard => BASE64_STANDARD
                    .decode(&text[SECRET_PREFIX.len()..])
                    .expect("a secret is checked when it is made"),
                Signature::Lerian => text.into(),
            };
            hmac::Key::new(hmac::HMAC_SHA256, &bytes)
        };
        let retiring = secrets.retiring.iter().map(|old| (key(&old.secret), old.until));
        Self { scheme, keys: retiring.chain([(key(&secrets.current), DateTime::<Utc>::MAX_UTC)]).collect() }
    }

    /// The scheme's headers. Every secret that is alive at `now` signs.
    pub fn headers(&self, id: &str, kind: &str, body: &[u8], now: DateTime<Utc>) -> Vec<headers::Header> {
        let timestamp = now.timestamp().to_string();
        let alive = self.keys.iter().filter(|(_, until)| now < *until);
        let mut signatures: Vec<String> =
            alive.map(|(key, _)| self.sign(key, id, &timestamp, body)).collect();
        match self.scheme {
            Signature::Standard => {
                vec![("webhook-timestamp", timestamp), ("webhook-signature", signatures.join(" "))]
            }
            // This header holds one signature, so it stays with the secret that an unchanged receiver has.
            Signature::Lerian => {
                let oldest = ("x-webhook-signature", signatures.remove(0));
                let newer =
                    (!signatures.is_empty()).then(|| ("x-webhook-signature-next", signatures.join(" ")));
                let kind = headers::event_type(kind).map(|kind| ("x-webhook-event", kind));
                [("x-webhook-timestamp", timestamp), oldest].into_iter().chain(kind).chain(newer).collect()
            }
        }
    }

    fn sign(&self, key: &hmac::Key, id: &str, timestamp: &str, body: &[u8]) -> String {
        let tag = |prefix: &[&str]| {
            let mut context = hmac::Context::with_key(key);
            prefix.iter().for_each(|part| context.update(part.as_bytes()));
            context.update(body);
            context.sign()
        };
        match self.scheme {
            Signature::Standard => format!("v1,{}", BASE64_STANDARD.encode(tag(&[id, ".", timestamp, "."]))),
            Signature::Lerian => format!("v1,sha256={}", hex::encode(tag(&["v1:", timestamp, "."]))),
        }
    }
}
