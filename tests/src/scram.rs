//! The server's side of SCRAM (RFC 5802).

use std::num::NonZeroU32;

use base64::{Engine, prelude::BASE64_STANDARD};
use ring::{digest, hmac, pbkdf2};

const SALT: &[u8] = b"salt for the test";
const ITERATIONS: NonZeroU32 = NonZeroU32::new(4096).unwrap();

#[derive(Clone, Copy)]
pub struct Account {
    /// `SCRAM-SHA-256` or `SCRAM-SHA-512`.
    pub mechanism: &'static str,
    pub user: &'static str,
    pub password: &'static str,
}

impl Account {
    /// The server's next message, or `None` for a refusal. `transcript` has the two first messages.
    pub(crate) fn answer(self, message: &str, transcript: &mut Option<String>) -> Option<String> {
        let Some(opening) = transcript.take() else {
            let bare = message.strip_prefix("n,,")?;
            let nonce = bare.strip_prefix(&format!("n={},r=", self.user))?;
            let challenge = format!("r={nonce}server,s={},i={ITERATIONS}", BASE64_STANDARD.encode(SALT));
            *transcript = Some(format!("{bare},{challenge}"));
            return Some(challenge);
        };
        let (derivation, mac) = match self.mechanism {
            "SCRAM-SHA-256" => (pbkdf2::PBKDF2_HMAC_SHA256, hmac::HMAC_SHA256),
            _ => (pbkdf2::PBKDF2_HMAC_SHA512, hmac::HMAC_SHA512),
        };
        let sign = |key: &[u8], text: &str| hmac::sign(&hmac::Key::new(mac, key), text.as_bytes());
        let mut salted = vec![0; mac.digest_algorithm().output_len()];
        pbkdf2::derive(derivation, ITERATIONS, SALT, self.password.as_bytes(), &mut salted);

        let (closing, proof) = message.rsplit_once(",p=")?;
        let (signed, client_key) = (format!("{opening},{closing}"), sign(&salted, "Client Key"));
        let signature = sign(digest::digest(mac.digest_algorithm(), client_key.as_ref()).as_ref(), &signed);
        let expected: Vec<u8> =
            client_key.as_ref().iter().zip(signature.as_ref()).map(|(a, b)| a ^ b).collect();
        let verifier = BASE64_STANDARD.encode(sign(sign(&salted, "Server Key").as_ref(), &signed));
        (proof == BASE64_STANDARD.encode(expected)).then(|| format!("v={verifier}"))
    }
}
