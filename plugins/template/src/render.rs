//! Fills a template in from an event.

use json_walk::{Json, Kind, MediaType, ParseError};
use streaming_hub_sdk::{Context, Event, Result};

use crate::config::{Piece, Template};
use crate::placeholder::{Placeholder, Source};

enum Value<'a> {
    Text(&'a str),
    Json(Json<'a>),
}

pub fn render(template: &Template, event: &Event) -> Result<String> {
    let data = event.data().filter(|data| !data.is_empty());
    let mut fields = vec![None; template.fields.count];
    if let Some(data) = data.filter(|_| !fields.is_empty()) {
        template.fields.pointers.select(data, &mut |&index, value| {
            fields[index] = Some(value);
            Ok(())
        })?;
    }
    let values = Values { event, data, fields };

    let mut out = String::new();
    for piece in &template.pieces {
        match piece {
            Piece::Literal(literal) => out.push_str(literal),
            Piece::Text(placeholder) => match values.get(placeholder)? {
                Value::Text(text) => escape(template.escaping, text, &mut out)?,
                Value::Json(json) => escape(template.escaping, &json.text(), &mut out)?,
            },
            Piece::Value(placeholder) => match values.get(placeholder)? {
                Value::Text(text) => out.push_str(&serde_json::to_string(text)?),
                Value::Json(json) => out.push_str(json.raw()),
            },
        }
    }
    Ok(out)
}

/// Appends `text` so that it cannot end the string, element or form field that it is in.
pub fn escape(media_type: MediaType, text: &str, out: &mut String) -> Result<()> {
    match media_type {
        MediaType::Json => {
            let quoted = serde_json::to_string(text)?;
            out.push_str(&quoted[1..quoted.len() - 1]);
        }
        MediaType::Form => out.extend(form_urlencoded::byte_serialize(text.as_bytes())),
        MediaType::Markup => text.chars().for_each(|character| match character {
            '&' => out.push_str("&amp;"),
            '<' => out.push_str("&lt;"),
            '>' => out.push_str("&gt;"),
            '"' => out.push_str("&quot;"),
            '\'' => out.push_str("&#39;"),
            other => out.push(other),
        }),
        MediaType::Other => out.push_str(text),
    }
    Ok(())
}

struct Values<'a> {
    event: &'a Event,
    data: Option<&'a [u8]>,
    fields: Vec<Option<Json<'a>>>,
}

impl<'a> Values<'a> {
    fn get(&self, placeholder: &'a Placeholder) -> Result<Value<'a>> {
        let mut null = None;
        for source in &placeholder.sources {
            let value = match source {
                Source::Attribute(name) => self.event.attribute(name).map(Value::Text),
                Source::Data => self.data.map(|data| self.whole(data)).transpose()?,
                Source::Field(index) => self.fields[*index].map(Value::Json),
                Source::Constant(constant) => Some(Value::Json(Json::from(&**constant))),
            };
            match value {
                Some(Value::Json(json)) if json.kind() == Kind::Null => null = value,
                Some(value) => return Ok(value),
                None => {}
            }
        }
        null.with_context(|| {
            format!("the event has nothing for {}: add a fallback with `??`", placeholder.spelling)
        })
    }

    /// JSON if it is declared so, or is undeclared and valid. Otherwise text.
    fn whole(&self, data: &'a [u8]) -> Result<Value<'a>> {
        let text = || str::from_utf8(data).map(Value::Text).context("the data is not JSON or text");
        match self.event.content_type().map(MediaType::of) {
            Some(MediaType::Json) => Ok(Value::Json(Json::parse(data)?)),
            Some(_) => text(),
            None => match Json::parse(data) {
                Err(ParseError::NotUtf8 | ParseError::Syntax(_)) => text(),
                parsed => Ok(Value::Json(parsed?)),
            },
        }
    }
}
