//! Webhook secrets and both signature schemes.

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::hmac;
use secrecy::{ExposeSecret, SecretString};

use crate::{subscription::Signature, vault::random};

const PREFIX: &str = "whsec_";

pub fn new_secret() -> SecretString {
    format!("{PREFIX}{}", BASE64_STANDARD.encode(random::<32>())).into()
}

pub struct Signer {
    scheme: Signature,
    key: hmac::Key,
}

impl Signer {
    pub fn new(scheme: Signature, secret: &SecretString) -> Self {
        let text = secret.expose_secret();
        let key = match scheme {
            Signature::Standard => {
                BASE64_STANDARD.decode(&text[PREFIX.len()..]).expect("the hub made the secret")
            }
            Signature::Lerian => text.into(),
        };
        Self { scheme, key: hmac::Key::new(hmac::HMAC_SHA256, &key) }
    }

    /// The value of the scheme's signature header.
    pub fn sign(&self, id: &str, timestamp: &str, body: &[u8]) -> String {
        let tag = |prefix: &[&str]| {
            let mut context = hmac::Context::with_key(&self.key);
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
