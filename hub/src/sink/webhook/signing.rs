//! The headers that sign a request, in each scheme.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use chrono::{DateTime, Utc};
use ring::{hmac, signature::Ed25519KeyPair};
use secrecy::ExposeSecret;

use crate::{
    sink::headers,
    subscription::{
        Algorithm, Encoding, Piece, Placeholder, Secrets, Signature, Signing, ed25519_key, has, pieces,
        standard_key,
    },
};

pub type Header = (Cow<'static, str>, String);

enum Key {
    Hmac(hmac::Key),
    Ed25519(Ed25519KeyPair),
}

pub struct Signer {
    scheme: Signature,
    custom: Option<Box<Signing>>,
    /// Oldest first, each with the end of its life.
    keys: Vec<(Key, DateTime<Utc>)>,
}

/// What a signature can cover.
struct Request<'a> {
    id: &'a str,
    timestamp: &'a str,
    kind: &'a str,
    body: &'a [u8],
}

impl Key {
    fn sign<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>, encoding: Encoding) -> String {
        let encode = |bytes: &[u8]| match encoding {
            Encoding::Hex => hex::encode(bytes),
            Encoding::Base64 => BASE64_STANDARD.encode(bytes),
        };
        match self {
            Self::Hmac(key) => {
                let mut context = hmac::Context::with_key(key);
                parts.into_iter().for_each(|part| context.update(part));
                encode(context.sign().as_ref())
            }
            Self::Ed25519(key) => encode(key.sign(&Vec::from_iter(parts).concat()).as_ref()),
        }
    }
}

impl<'a> Request<'a> {
    fn fill(&self, template: &'a str, signature: &'a str) -> impl Iterator<Item = &'a [u8]> {
        pieces(template).map(move |piece| match piece {
            Piece::Text(text) | Piece::Unknown(text) => text.as_bytes(),
            Piece::Value(Placeholder::Id) => self.id.as_bytes(),
            Piece::Value(Placeholder::Timestamp) => self.timestamp.as_bytes(),
            Piece::Value(Placeholder::Type) => self.kind.as_bytes(),
            Piece::Value(Placeholder::Signature) => signature.as_bytes(),
            Piece::Value(Placeholder::Body) => self.body,
        })
    }

    fn header(&self, template: &'a str, signature: &'a str) -> String {
        self.fill(template, signature).map(String::from_utf8_lossy).collect()
    }
}

impl Signer {
    /// The live secrets were found to fit the scheme when the subscription was saved.
    pub fn new(scheme: Signature, custom: Option<&Signing>, secrets: &Secrets) -> Self {
        let algorithm = match custom.map(|signing| signing.algorithm).unwrap_or_default() {
            Algorithm::Sha256 => hmac::HMAC_SHA256,
            Algorithm::Sha512 => hmac::HMAC_SHA512,
        };
        let key = |text: &str| match scheme {
            Signature::Standard => {
                standard_key(text).map(|bytes| Key::Hmac(hmac::Key::new(algorithm, &bytes)))
            }
            Signature::Lerian | Signature::Custom => {
                Some(Key::Hmac(hmac::Key::new(algorithm, text.as_bytes())))
            }
            Signature::Ed25519 => ed25519_key(text).map(Key::Ed25519),
        };
        let keys = secrets
            .live(Utc::now())
            .filter_map(|(secret, until)| Some((key(secret.expose_secret())?, until)));
        Self { scheme, custom: custom.cloned().map(Box::new), keys: keys.collect() }
    }

    /// The scheme's headers. Every secret that is alive at `now` signs.
    pub fn headers(&self, id: &str, kind: &str, body: &[u8], now: DateTime<Utc>) -> Vec<Header> {
        let timestamp = now.timestamp().to_string();
        let keys = self.keys.iter().filter(|(_, until)| now < *until).map(|(key, _)| key);
        if let Some(signing) = &self.custom {
            return custom_headers(signing, &Request { id, timestamp: &timestamp, kind, body }, keys);
        }
        let (dot, time) = (&b"."[..], timestamp.as_bytes());
        if self.scheme == Signature::Lerian {
            let sign =
                |key: &Key| format!("v1,sha256={}", key.sign([b"v1:", time, dot, body], Encoding::Hex));
            // This header holds one signature, so it stays with the secret that an unchanged receiver has.
            let mut signatures = keys.map(sign);
            let (oldest, newer) = (signatures.next(), signatures.reduce(|all, next| all + " " + &next));
            let headers = [
                ("x-webhook-timestamp", Some(timestamp.clone())),
                ("x-webhook-signature", oldest),
                ("x-webhook-event", headers::event_type(kind)),
                ("x-webhook-signature-next", newer),
            ];
            return headers.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();
        }
        let version = if self.scheme == Signature::Ed25519 { "v1a," } else { "v1," };
        let sign = |key: &Key| {
            [version, &key.sign([id.as_bytes(), dot, time, dot, body], Encoding::Base64)].concat()
        };
        let signatures = keys.map(sign).reduce(|all, next| all + " " + &next).unwrap_or_default();
        vec![("webhook-timestamp".into(), timestamp), ("webhook-signature".into(), signatures)]
    }
}

/// The header that carries the newest secret's signature, beside the one of this name.
pub fn twin_of(name: &str) -> String {
    let has_capitals = name.bytes().any(|byte| byte.is_ascii_uppercase());
    format!("{name}{}", if has_capitals { "-Next" } else { "-next" })
}

/// In an overlap a header either repeats its signature's part, or keeps the oldest secret and gets a twin.
fn custom_headers<'a>(
    signing: &Signing,
    request: &Request,
    keys: impl Iterator<Item = &'a Key>,
) -> Vec<Header> {
    let signatures =
        Vec::from_iter(keys.map(|key| key.sign(request.fill(&signing.content, ""), signing.encoding)));
    let signed_by =
        |template| if has(template, Placeholder::Signature) { &signatures[..] } else { &signatures[..1] };
    let mut headers = Vec::new();
    for (name, template) in &signing.headers {
        if let Some(separator) = signing.separator.as_deref() {
            let repeated =
                |part| signed_by(part).iter().map(move |signature| request.header(part, signature));
            headers.push((
                name.clone().into(),
                Vec::from_iter(template.split(separator).flat_map(repeated)).join(separator),
            ));
        } else {
            headers.push((name.clone().into(), request.header(template, &signatures[0])));
            if let [_, .., newest] = signed_by(template) {
                headers.push((twin_of(name).into(), request.header(template, newest)));
            }
        }
    }
    headers
}
