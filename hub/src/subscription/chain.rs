//! The plugins that a subscription names.

use std::{collections::BTreeMap, fmt, str::FromStr};

use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{input::never_stored, keyword};

pub const MAX_CHAIN: usize = 8;

pub type PluginSecrets = BTreeMap<String, String>;

keyword!(Hook { Match = "match", Transform = "transform", Request = "request", Response = "response", Validate = "validate" });

/// One step of a `match` or `transform` chain, or a webhook's `request` or `response`.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
#[schema(as = PluginLink)]
#[serde(deny_unknown_fields, expecting = "an object")]
pub struct Link {
    pub plugin: PluginName,
    /// Filled in when the subscription is saved.
    #[serde(default)]
    pub digest: Option<Digest>,
    /// Kept as text, so that its numbers and the order of its keys reach the plugin unchanged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Value>)]
    pub config: Option<Box<RawValue>>,
    /// They reach the plugin as members of its config, and are never returned. A save that leaves them out keeps
    /// them, unless `plugin` changes. `null` or `{}` removes them.
    #[serde(default, deserialize_with = "stated", skip_serializing_if = "never_stored")]
    #[schema(write_only, value_type = Option<BTreeMap<String, String>>)]
    pub secrets: Option<PluginSecrets>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(read_only, required = false)]
    pub secret_names: Vec<String>,
    /// Only in a tenant's rules: lets a script leave data that is no JSON object or list as it is.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pass_other_data: bool,
}

fn stated<'de, D: serde::Deserializer<'de>>(secrets: D) -> Result<Option<PluginSecrets>, D::Error> {
    Ok(Some(Option::deserialize(secrets)?.unwrap_or_default()))
}

impl Hook {
    /// Whether a subscription has a list of such plugins, and not just one.
    pub fn is_chain(self) -> bool {
        matches!(self, Self::Match | Self::Transform)
    }

    /// The field of a document that holds this hook's plugin at `index`.
    pub fn place(self, index: usize) -> String {
        if self.is_chain() { format!("{self}[{index}]") } else { self.to_string() }
    }
}

impl Link {
    /// Without its secrets.
    pub fn config(&self) -> &str {
        self.config.as_ref().map_or("{}", |config| config.get())
    }
}

impl PartialEq for Link {
    fn eq(&self, other: &Self) -> bool {
        (&self.plugin, &self.digest, self.config(), &self.secrets, self.pass_other_data)
            == (&other.plugin, &other.digest, other.config(), &other.secrets, other.pass_other_data)
    }
}

macro_rules! checked_text {
    ($(#[$meta:meta])* $name:ident) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema, sqlx::Type)]
        #[serde(try_from = "String")]
        #[sqlx(transparent)]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> Result<Self, String> {
                text.parse()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

checked_text!(PluginName);
checked_text!(
    /// `sha256:` and 64 hex digits.
    Digest
);

impl FromStr for PluginName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_ascii_lowercase();
        let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte));
        if is_plain && name.len() <= 64 && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            return Ok(Self(name));
        }
        Err("must be 1 to 64 letters, digits, `-`, `_` or `.`, beginning with a letter or digit".into())
    }
}

impl PluginName {
    /// Whether it is the name of a transform that comes with the hub. Anyone can read those, so they hold no secret.
    pub fn is_bundled(&self) -> bool {
        ["redact", "template"].contains(&self.0.as_str())
    }
}

impl Digest {
    pub fn of(wasm: &[u8]) -> Self {
        Self(format!("sha256:{}", hex::encode(digest(&SHA256, wasm))))
    }
}

impl FromStr for Digest {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        match text.trim_start_matches("sha256:") {
            digits if digits.len() == 64 && hex::decode(digits).is_ok() => {
                Ok(Self(format!("sha256:{digits}")))
            }
            _ => Err("must be `sha256:` and 64 hex digits".into()),
        }
    }
}

/// Whatever does not begin as WebAssembly does is JavaScript.
pub fn is_script(file: &[u8]) -> bool {
    !file.starts_with(b"\0asm")
}
