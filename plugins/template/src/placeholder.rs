//! The syntax of placeholders: `{{type}}`, `{{/amount}}`, `{{/note ?? subject ?? "none"}}`.

use json_walk::{Pointer, Tree};
use serde_json::value::RawValue;
use streaming_hub_sdk::{Context, Result, bail, ensure};

pub enum Part<'t> {
    Literal(&'t str),
    Placeholder(Placeholder),
}

pub struct Placeholder {
    /// As the template spells it, for errors.
    pub spelling: String,
    /// The first that is there and not null is used.
    pub sources: Vec<Source>,
}

pub enum Source {
    Attribute(String),
    /// The whole data, JSON or text.
    Data,
    /// An index into the values that the template's pointers select.
    Field(usize),
    Constant(Box<RawValue>),
}

/// The pointers that a template reads, numbered in order.
#[derive(Default)]
pub struct Fields {
    pub pointers: Tree<usize>,
    pub count: usize,
}

pub fn split<'t>(mut text: &'t str, fields: &mut Fields) -> Result<Vec<Part<'t>>> {
    let mut parts = Vec::new();
    while let Some(first) = text.find("{{") {
        // In a longer run of braces, the last two open the placeholder.
        let inside = text[first..].trim_start_matches('{');
        let (literal, opened) = text.split_at(text.len() - inside.len() - 2);
        if !literal.is_empty() {
            parts.push(Part::Literal(literal));
        }
        let (sources, rest) = sources(inside, fields)?;
        let spelling = opened[..opened.len() - rest.len()].to_owned();
        parts.push(Part::Placeholder(Placeholder { spelling, sources }));
        text = rest;
    }
    if !text.is_empty() {
        parts.push(Part::Literal(text));
    }
    Ok(parts)
}

/// Reads up to the closing braces, and returns what follows them.
fn sources<'t>(mut text: &'t str, fields: &mut Fields) -> Result<(Vec<Source>, &'t str)> {
    let mut sources = Vec::new();
    loop {
        text = text.trim_start();
        let quoted = quoted_length(text)?;
        let end = text.as_bytes()[quoted..].windows(2).position(|pair| pair == b"}}" || pair == b"??");
        let (term, rest) = text.split_at(quoted + end.context("a `{{` has no `}}`")?);
        sources.push(source(term.trim_end(), fields)?);
        text = &rest[2..];
        if rest.starts_with('}') {
            return Ok((sources, text));
        }
    }
}

/// The length of the JSON string that `text` starts with, if any. It may hold `}}` and `??`.
fn quoted_length(text: &str) -> Result<usize> {
    if !text.starts_with('"') {
        return Ok(0);
    }
    let string = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>().next();
    Ok(string.and_then(Result::ok).context("a placeholder has an invalid string")?.get().len())
}

fn source(term: &str, fields: &mut Fields) -> Result<Source> {
    if term.starts_with('/') {
        let pointer: Pointer = term.parse()?;
        ensure!(!pointer.has_wildcard(), "`{term}`: a placeholder names one value, so it takes no `*`");
        fields.pointers.insert(pointer, fields.count);
        fields.count += 1;
        return Ok(Source::Field(fields.count - 1));
    }
    let is_name = term.starts_with(|first: char| first.is_ascii_lowercase())
        && term.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'))
        && !matches!(term, "null" | "true" | "false");
    match term {
        "data" => Ok(Source::Data),
        _ if is_name => Ok(Source::Attribute(term.to_owned())),
        _ => match serde_json::from_str(term) {
            Ok(constant) => Ok(Source::Constant(constant)),
            Err(_) => bail!(
                "`{term}` is not an attribute such as `subject`, a pointer such as `/amount`, \
                 or a JSON constant"
            ),
        },
    }
}
