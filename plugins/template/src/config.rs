//! Reads the config into a flat list of pieces to write.

use std::collections::BTreeSet;

use json_walk::{Json, Key, Kind, MediaType, ParseError, Place};
use serde::Deserialize;
use serde_json::value::RawValue;
use streaming_hub_sdk::{Error, Result, bail, ensure};

use crate::placeholder::{self, Fields, Part, Placeholder};
use crate::render::escape;

const MAX_NESTING: usize = 32;

#[derive(Deserialize)]
#[serde(try_from = "Config")]
pub struct Template {
    pub pieces: Vec<Piece>,
    pub fields: Fields,
    pub content_type: String,
    /// How values are escaped within text.
    pub escaping: MediaType,
}

pub enum Piece {
    Literal(String),
    /// A value's text, escaped.
    Text(Placeholder),
    /// A whole JSON value, with its own type.
    Value(Placeholder),
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with `json` or `text`")]
struct Config {
    json: Option<Box<RawValue>>,
    text: Option<String>,
    content_type: Option<String>,
}

impl TryFrom<Config> for Template {
    type Error = Error;

    fn try_from(Config { json, text, content_type }: Config) -> Result<Self> {
        let default = if json.is_some() { "application/json" } else { "text/plain; charset=utf-8" };
        let content_type = content_type.unwrap_or_else(|| default.to_owned());
        ensure!(is_media_type(&content_type), "content_type: expected a type such as `text/plain`");
        let escaping = if json.is_some() { MediaType::Json } else { MediaType::of(&content_type) };

        let mut template = Self { pieces: Vec::new(), fields: Fields::default(), content_type, escaping };
        match (json, text) {
            (Some(json), None) => {
                template.json(Json::from(&*json), &Place::Field("json"), 0).map_err(with_own_limit)?
            }
            (None, Some(text)) => template.text(&text)?,
            _ => bail!("give either `json` or `text`"),
        }
        Ok(template)
    }
}

fn too_deep(place: &Place<'_>) -> Error {
    place.error(format_args!("a template nests at most {MAX_NESTING} levels"))
}

/// The reader of JSON has a higher limit, meant for data, and meets it before the config is walked.
fn with_own_limit(error: Error) -> Error {
    match error.downcast_ref() {
        Some(ParseError::TooDeep) => too_deep(&Place::Field("json")),
        _ => error,
    }
}

impl Template {
    fn text(&mut self, text: &str) -> Result<()> {
        ensure!(!text.is_empty(), "text: expected a string that is not empty");
        ensure!(
            self.escaping != MediaType::Json,
            "content_type: for a JSON body, use `json` in place of `text`"
        );
        let parts = placeholder::split(text, &mut self.fields);
        for part in parts.map_err(|error| Place::Field("text").error(error))? {
            match part {
                Part::Literal(literal) => self.literal(literal),
                Part::Placeholder(placeholder) => self.pieces.push(Piece::Text(placeholder)),
            }
        }
        Ok(())
    }

    fn json(&mut self, value: Json<'_>, place: &Place<'_>, depth: usize) -> Result<()> {
        let (open, close) = match value.kind() {
            Kind::Object => ("{", "}"),
            Kind::Array => ("[", "]"),
            Kind::String => return self.string(&value.text()).map_err(|error| place.error(error)),
            _ => {
                self.literal(value.raw());
                return Ok(());
            }
        };
        if depth == MAX_NESTING {
            return Err(too_deep(place));
        }
        self.literal(open);
        let (mut separator, mut names) = ("", BTreeSet::new());
        value.for_each(|key, child| {
            let place = Place::Child(place, &key);
            self.literal(std::mem::replace(&mut separator, ","));
            if let Key::Name { name, spelling } = &key {
                if name.contains("{{") {
                    return Err(place.error("a name cannot hold a placeholder"));
                }
                if !names.insert(name.clone()) {
                    return Err(place.error("this name is given twice"));
                }
                self.literal(spelling);
                self.literal(":");
            }
            self.json(child, &place, depth + 1)
        })?;
        self.literal(close);
        Ok(())
    }

    fn string(&mut self, text: &str) -> Result<()> {
        let parts = match <[Part; 1]>::try_from(placeholder::split(text, &mut self.fields)?) {
            Ok([Part::Placeholder(whole)]) => {
                self.pieces.push(Piece::Value(whole));
                return Ok(());
            }
            Ok(one) => one.into(),
            Err(parts) => parts,
        };
        self.literal("\"");
        for part in parts {
            match part {
                Part::Literal(literal) => {
                    let mut escaped = String::new();
                    escape(MediaType::Json, literal, &mut escaped)?;
                    self.literal(&escaped);
                }
                Part::Placeholder(placeholder) => self.pieces.push(Piece::Text(placeholder)),
            }
        }
        self.literal("\"");
        Ok(())
    }

    fn literal(&mut self, text: &str) {
        match self.pieces.last_mut() {
            Some(Piece::Literal(last)) => last.push_str(text),
            _ => self.pieces.push(Piece::Literal(text.to_owned())),
        }
    }
}

fn is_media_type(text: &str) -> bool {
    let is_token = |token: &str| {
        !token.is_empty() && token.bytes().all(|b| b.is_ascii_alphanumeric() || b"!#$&^_.+-".contains(&b))
    };
    let essence = text.split(';').next().unwrap_or_default().trim_end();
    essence.split_once('/').is_some_and(|(kind, subtype)| is_token(kind) && is_token(subtype))
        && text.bytes().all(|byte| matches!(byte, b' '..=b'~'))
}
