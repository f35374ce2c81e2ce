//! Between YAML and JSON. A number keeps its text and an object its order, as a plugin's config needs.

use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use indexmap::IndexMap;
use regex::{Captures, Regex};
use serde_json::{json, value::RawValue};
use yaml_rust2::{Event, Yaml, YamlEmitter, YamlLoader, parser::Parser, scanner::TScalarStyle};

static JSON_STRING: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#""(?:[^"\\]|\\.)*""#).expect("a valid pattern"));

pub fn text(text: impl ToString) -> Yaml {
    Yaml::String(text.to_string())
}

/// A list's items. Anything else has none.
pub fn items(list: &Yaml) -> &[Yaml] {
    list.as_vec().map_or(&[], Vec::as_slice)
}

/// An object's members. Anything else has none.
pub fn members(object: &Yaml) -> impl Iterator<Item = (&str, &Yaml)> {
    object.as_hash().into_iter().flatten().filter_map(|(name, value)| Some((name.as_str()?, value)))
}

pub fn member_mut<'a>(object: &'a mut Yaml, name: &str) -> Option<&'a mut Yaml> {
    object.as_mut_hash()?.get_mut(&text(name))
}

pub fn set(object: &mut Yaml, name: &str, value: Yaml) {
    object.as_mut_hash().map(|members| members.replace(text(name), value));
}

pub fn remove(object: &mut Yaml, name: &str) -> Option<Yaml> {
    object.as_mut_hash()?.remove(&text(name))
}

/// Refuses what YAML would quietly read as another value, such as `0012`.
pub fn load(source: &str) -> Result<Vec<Yaml>> {
    // JSON is YAML, except that it may escape a character as two surrogates. Its strings are written again without that.
    let source = match serde_json::from_str::<&RawValue>(source) {
        Ok(_) => JSON_STRING.replace_all(source, |found: &Captures| {
            serde_json::from_str::<String>(&found[0]).map_or(found[0].into(), |text| json!(text).to_string())
        }),
        Err(_) => source.into(),
    };
    let documents = YamlLoader::load_from_str(&source)?;
    let mut parser = Parser::new_from_str(&source);
    loop {
        match parser.next_token()? {
            (Event::StreamEnd, _) => return Ok(documents),
            (Event::Scalar(plain, TScalarStyle::Plain, _, None), at) => {
                let is_number = matches!(Yaml::from_str(&plain), Yaml::Integer(_) | Yaml::Real(_));
                ensure!(
                    !is_number || serde_json::from_str::<&RawValue>(&plain).is_ok(),
                    "line {}: a number is not as JSON writes one: put it in quotes if it is text",
                    at.line()
                );
                ensure!(plain != "<<", "line {}: `<<` is not supported: write the members out", at.line());
            }
            _ => {}
        }
    }
}

pub fn dump(yaml: &Yaml) -> Result<String> {
    let mut written = String::new();
    YamlEmitter::new(&mut written).dump(&quoted(yaml))?;
    Ok(written)
}

/// Quotes the text that the emitter would leave bare, though it would not be read back as it is.
fn quoted(yaml: &Yaml) -> Yaml {
    match yaml {
        Yaml::String(text) if Yaml::from_str(text) != *yaml || text.contains(char::is_control) => {
            Yaml::Real(json!(text).to_string())
        }
        Yaml::Array(items) => Yaml::Array(items.iter().map(quoted).collect()),
        Yaml::Hash(members) => {
            Yaml::Hash(members.iter().map(|(name, value)| (quoted(name), quoted(value))).collect())
        }
        other => other.clone(),
    }
}

/// What has no form in YAML, such as half of a surrogate pair, stays [`verbatim`].
pub fn from_json(raw: &RawValue) -> Yaml {
    let json = raw.get();
    let read = match json.as_bytes()[0] {
        b'{' => serde_json::from_str(json).map(|members: IndexMap<String, &RawValue>| {
            Yaml::Hash(members.into_iter().map(|(name, value)| (text(name), from_json(value))).collect())
        }),
        b'[' => serde_json::from_str(json)
            .map(|items: Vec<&RawValue>| Yaml::Array(items.into_iter().map(from_json).collect())),
        b'"' => serde_json::from_str(json).map(Yaml::String),
        _ => Ok(Yaml::from_str(json)),
    };
    read.unwrap_or_else(|_| verbatim(raw))
}

/// JSON text that [`to_json`] writes as it is.
pub fn verbatim(json: &RawValue) -> Yaml {
    Yaml::Real(json.get().into())
}

pub fn to_json(yaml: &Yaml) -> Result<String> {
    let joined = |parts: Vec<String>| parts.join(",");
    Ok(match yaml {
        Yaml::Null => "null".into(),
        Yaml::Boolean(value) => value.to_string(),
        Yaml::Integer(number) => number.to_string(),
        Yaml::Real(number) => {
            serde_json::from_str::<&RawValue>(number)
                .ok()
                .context("a number is not as JSON writes one: put it in quotes if it is text")?;
            number.clone()
        }
        Yaml::String(text) => json!(text).to_string(),
        Yaml::Array(items) => format!("[{}]", joined(items.iter().map(to_json).collect::<Result<_>>()?)),
        Yaml::Hash(members) => {
            let member = |(name, value): (&Yaml, _)| {
                Ok(format!(
                    "{}:{}",
                    json!(name.as_str().context("a member's name is not text: put it in quotes")?),
                    to_json(value)?
                ))
            };
            format!("{{{}}}", joined(members.iter().map(member).collect::<Result<_>>()?))
        }
        Yaml::Alias(_) | Yaml::BadValue => bail!("a value does not fit its tag"),
    })
}
