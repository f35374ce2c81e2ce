//! A signature in the form that a receiver already checks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::headers;
use crate::subscription::{InputError, keyword};

const MAX_TEMPLATE_BYTES: usize = 512;

keyword!(Algorithm { Sha256 = "sha256", Sha512 = "sha512" });
keyword!(Encoding { Hex = "hex", Base64 = "base64" });
keyword!(Placeholder { Id = "id", Timestamp = "timestamp", Type = "type", Body = "body", Signature = "signature" });

/// An HMAC that is keyed with the secret's text.
#[derive(Clone, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Signing {
    /// What is signed. It must have `{body}`, and may have `{id}`, `{timestamp}` and `{type}`.
    #[schema(example = "{timestamp}.{body}")]
    pub content: String,
    /// One must have `{signature}`. Each may have `{id}`, `{timestamp}` and `{type}`.
    #[schema(example = json!({"X-Signature": "t={timestamp},v1={signature}"}))]
    pub headers: BTreeMap<String, String>,
    #[serde(default)]
    pub algorithm: Algorithm,
    #[serde(default)]
    pub encoding: Encoding,
    /// With it, the part of a header that has `{signature}` is repeated for each secret that signs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub separator: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Piece<'a> {
    Text(&'a str),
    Value(Placeholder),
    /// A word in braces that stands for nothing.
    Unknown(&'a str),
}

/// Splits a template. A brace that is not around a word is text.
pub fn pieces(mut rest: &str) -> impl Iterator<Item = Piece<'_>> {
    std::iter::from_fn(move || {
        let name = rest.strip_prefix('{').and_then(|inner| inner.split_once('}')).map(|(name, _)| name);
        let is_word = |name: &&str| {
            !name.trim().is_empty()
                && name.trim().bytes().all(|b| b.is_ascii_alphanumeric() || b"_-".contains(&b))
        };
        let (piece, length) = match name.filter(is_word) {
            Some(name) => (name.parse().map_or(Piece::Unknown(name), Piece::Value), name.len() + 2),
            None => {
                let length =
                    rest.match_indices('{').map(|(at, _)| at).find(|at| *at > 0).unwrap_or(rest.len());
                (Piece::Text(&rest[..length]), length)
            }
        };
        rest = &rest[length..];
        (length > 0).then_some(piece)
    })
}

pub fn has(template: &str, placeholder: Placeholder) -> bool {
    pieces(template).any(|piece| piece == Piece::Value(placeholder))
}

fn check(field: &str, template: &str, banned: Placeholder, is_batch: bool) -> Result<(), InputError> {
    let other = if banned == Placeholder::Body { Placeholder::Signature } else { Placeholder::Body };
    let fault = pieces(template).find_map(|piece| match piece {
        Piece::Unknown(name) => {
            Some(format!("has `{{{name}}}`, which is none of: id, timestamp, type, {other}"))
        }
        Piece::Value(name) if name == banned => Some(format!("may not have `{{{name}}}`")),
        Piece::Value(Placeholder::Type) if is_batch => {
            Some("may not have `{type}`: a batch has no one type".into())
        }
        Piece::Value(_) | Piece::Text(_) => None,
    });
    let is_long =
        (template.len() > MAX_TEMPLATE_BYTES).then(|| format!("may be {MAX_TEMPLATE_BYTES} bytes at most"));
    is_long.or(fault).map_or(Ok(()), |problem| Err(InputError::invalid(field, problem)))
}

impl Signing {
    pub(super) fn clean(&mut self, is_batch: bool) -> Result<(), InputError> {
        let refuse =
            |field: &str, problem: &str| Err(InputError::invalid(format!("sink.signing.{field}"), problem));
        check("sink.signing.content", &self.content, Placeholder::Signature, is_batch)?;
        if pieces(&self.content).filter(|piece| *piece == Piece::Value(Placeholder::Body)).count() != 1 {
            return refuse("content", "must have `{body}`, once");
        }
        let is_about_webhooks = |name: &str| name.starts_with("webhook-") || name.starts_with("x-webhook-");
        headers::clean("sink.signing.headers", &mut self.headers, is_about_webhooks)?;
        for (name, template) in &self.headers {
            check(&format!("sink.signing.headers.{name}"), template, Placeholder::Body, is_batch)?;
        }
        if !self.headers.values().any(|template| has(template, Placeholder::Signature)) {
            return refuse("headers", "one of them must have `{signature}`");
        }
        let is_plain = |text: &String| {
            (1..=8).contains(&text.len())
                && text.bytes().all(|b| b == b' ' || b.is_ascii_punctuation() && !b"{}".contains(&b))
        };
        if self.separator.as_ref().is_some_and(|text| !is_plain(text)) {
            return refuse("separator", "must be 1 to 8 spaces or punctuation marks, with no brace");
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_its_pieces_and_nothing_else() {
        let (mut random, parts) =
            (fastrand::Rng::with_seed(1), ["{", "}", "{id}", "{body}", "{nope}", "é", ".", "{\"a\":", "id"]);
        for _ in 0..2000 {
            let template =
                String::from_iter((0..random.usize(..7)).map(|_| parts[random.usize(..parts.len())]));
            let spelled = pieces(&template).map(|piece| match piece {
                Piece::Text(text) => {
                    assert!(!text.contains("{id}") && !text.contains("{body}"), "{template}");
                    text.to_owned()
                }
                Piece::Value(name) => format!("{{{name}}}"),
                Piece::Unknown(name) => format!("{{{name}}}"),
            });
            assert_eq!(String::from_iter(spelled), template);
        }
        assert!(has("v={ Signature }", Placeholder::Signature));
    }
}
