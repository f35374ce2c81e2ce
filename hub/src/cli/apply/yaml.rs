//! Between YAML and JSON. A number keeps its text and an object its order, as a plugin's config needs.

use anyhow::{Context, Result, bail};
use indexmap::IndexMap;
use serde_json::{json, value::RawValue};
use yaml_rust2::Yaml;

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

pub fn from_json(json: &RawValue) -> Result<Yaml> {
    let json = json.get();
    Ok(match json.as_bytes()[0] {
        b'{' => {
            let members: IndexMap<String, &RawValue> = serde_json::from_str(json)?;
            Yaml::Hash(
                members
                    .into_iter()
                    .map(|(name, value)| Ok((text(name), from_json(value)?)))
                    .collect::<Result<_>>()?,
            )
        }
        b'[' => Yaml::Array(
            serde_json::from_str::<Vec<&RawValue>>(json)?
                .into_iter()
                .map(from_json)
                .collect::<Result<_>>()?,
        ),
        b'"' => Yaml::String(serde_json::from_str(json)?),
        _ => Yaml::from_str(json),
    })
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
