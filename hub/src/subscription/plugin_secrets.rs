//! The `secrets` of a plugin's entry. They are never serialized with it, so the store seals them apart.

use std::{borrow::Cow, collections::BTreeMap};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use url::Url;

use super::{Hook, InputError, Link, Members, chain::PluginSecrets};

/// Stands for the value of a secret.
pub const SECRET: &str = "[secret]";
/// A word of a secret URL or of a header's value is taken out of responses if it is this long.
pub const SECRET_WORD_BYTES: usize = 8;
const MAX_SECRETS: usize = 16;
const MAX_SECRET_BYTES: usize = 8192;
/// What JavaScript's `encodeURIComponent` escapes.
const IN_URL: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~')
    .remove(b'!')
    .remove(b'*')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')');

/// The secrets of a document's entries, by each entry's [place](Hook::place).
pub type SecretsByPlace = BTreeMap<String, PluginSecrets>;

impl Link {
    /// The config as its plugin gets it.
    pub fn config_with_secrets(&self) -> Cow<'_, str> {
        let Some(secrets) = self.secrets.as_ref().filter(|secrets| !secrets.is_empty()) else {
            return self.config().into();
        };
        let object = serde_json::to_string(secrets).expect("string keys always serialize");
        match self.config().trim_start().strip_prefix('{').map(str::trim_start) {
            Some(members) if !members.starts_with('}') => {
                format!("{},{members}", &object[..object.len() - 1]).into()
            }
            _ => object.into(),
        }
    }

    fn check_secrets(&self, place: &str) -> Result<(), InputError> {
        let Some(secrets) = &self.secrets else { return Ok(()) };
        let refuse =
            |field: &str, problem: &str| Err(InputError::invalid(format!("{place}.{field}"), problem));
        let Ok(config) = serde_json::from_str::<Members>(self.config()) else {
            return refuse("config", "must be an object, since `secrets` become members of it");
        };
        if secrets.len() > MAX_SECRETS {
            return refuse("secrets", &format!("may have {MAX_SECRETS} entries at most"));
        }
        for (name, value) in secrets {
            if config.contains_key(name) {
                return refuse(&format!("config.{name}"), "is the name of one of its `secrets` too");
            } else if value.is_empty() || value.len() > MAX_SECRET_BYTES {
                return refuse(&format!("secrets.{name}"), &format!("must be 1 to {MAX_SECRET_BYTES} bytes"));
            }
        }
        Ok(())
    }
}

/// Gives each link that states no secrets those of the link in `old` that it stands for, and checks them all.
///
/// A plugin may be in a chain twice, and entries may have moved. So a link stands for the one that has its plugin and
/// its config, or else for the one at its place, or else for the first that no other link has taken.
pub fn keep_secrets(hook: Hook, links: &mut [Link], old: &[Link]) -> Result<(), InputError> {
    let (mut origins, mut is_taken) = (vec![None; links.len()], vec![false; old.len()]);
    for (needs_config, needs_place) in [(true, true), (true, false), (false, true), (false, false)] {
        for (at, (link, origin)) in
            links.iter().zip(&mut origins).enumerate().filter(|(_, it)| it.1.is_none())
        {
            *origin = (0..old.len()).find(|&was| {
                !is_taken[was]
                    && old[was].plugin == link.plugin
                    && (!needs_config || old[was].config() == link.config())
                    && (!needs_place || was == at)
            });
            origin.inspect(|was| is_taken[*was] = true);
        }
    }
    for (at, (link, origin)) in links.iter_mut().zip(origins).enumerate() {
        let kept = || old[origin?].secrets.clone();
        link.secrets = link.secrets.take().or_else(kept).filter(|secrets| !secrets.is_empty());
        link.secret_names = link.secrets.iter().flat_map(|secrets| secrets.keys().cloned()).collect();
        link.check_secrets(&hook.place(at))?;
    }
    Ok(())
}

pub fn secrets_of<'a>(chains: impl IntoIterator<Item = (Hook, &'a [Link])>) -> SecretsByPlace {
    let of_chain = |(hook, links): (Hook, &'a [Link])| {
        links.iter().enumerate().filter_map(move |(at, link)| Some((hook.place(at), link.secrets.clone()?)))
    };
    chains.into_iter().flat_map(of_chain).collect()
}

pub fn restore_secrets<'a>(
    chains: impl IntoIterator<Item = (Hook, &'a mut [Link])>,
    mut all: SecretsByPlace,
) {
    for (hook, links) in chains {
        for (at, link) in links.iter_mut().enumerate().filter(|(_, link)| !link.secret_names.is_empty()) {
            link.secrets = all.remove(&hook.place(at));
        }
    }
}

/// Takes secrets out of text: as they are, and as JSON, a URL or a form would have them.
#[derive(Default)]
pub struct Masks(Vec<String>);

impl Masks {
    pub fn of<'a>(links: impl IntoIterator<Item = &'a Link>) -> Self {
        let mut forms = Vec::new();
        for secret in links.into_iter().flat_map(|link| &link.secrets).flat_map(BTreeMap::values) {
            let json = serde_json::to_string(secret).expect("text always serializes");
            let mut url = Url::parse("https://example.com").expect("it is a URL");
            url.set_path(secret);
            url.set_query(Some(secret));
            let in_path =
                url.path().strip_prefix('/').filter(|path| path.len() >= secret.len() - 1).unwrap_or(secret);
            let escaped = [
                &json[1..json.len() - 1],
                &utf8_percent_encode(secret, IN_URL).to_string(),
                &url::form_urlencoded::byte_serialize(secret.as_bytes()).collect::<String>(),
                in_path,
                url.query().unwrap_or(secret),
            ]
            .map(String::from);
            forms.extend(
                escaped.into_iter().filter(|form| form != secret && !form.is_empty()).chain([secret.clone()]),
            );
        }
        // One secret may be a part of another.
        forms.sort_by_key(|form| std::cmp::Reverse(form.len()));
        Self(forms)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_in(&self, text: &str) -> bool {
        self.0.iter().any(|form| text.contains(form))
    }

    pub fn hide_in(&self, text: String) -> String {
        let hide =
            |text: String, form: &String| if text.contains(form) { text.replace(form, SECRET) } else { text };
        self.0.iter().fold(text, hide)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn saved(links: Value, old: &[Link]) -> Vec<Link> {
        let mut links: Vec<Link> = serde_json::from_str(&links.to_string()).unwrap();
        keep_secrets(Hook::Transform, &mut links, old).unwrap();
        links
    }

    #[test]
    fn secrets_follow_their_entry_when_a_chain_changes() {
        let entry = |field: &str| json!({"plugin": "p", "config": {"field": field}});
        let with_key =
            |field, key: &str| json!({"plugin": "p", "config": {"field": field}, "secrets": {"key": key}});
        let old = saved(json!([with_key("a", "A"), with_key("b", "B")]), &[]);
        for (links, keys) in [
            (json!([entry("b"), entry("a")]), json!(["B", "A"])),
            (json!([entry("b")]), json!(["B"])),
            (json!([entry("c"), entry("a"), entry("d")]), json!(["B", "A", null])),
            (json!([{"plugin": "other"}, entry("c")]), json!([null, "B"])),
            (json!([with_key("a", "new"), entry("c")]), json!(["new", "B"])),
            (json!([{"plugin": "p", "secrets": {}}]), json!([null])),
        ] {
            let key = |link: &Link| {
                serde_json::from_str::<Value>(&link.config_with_secrets()).unwrap()["key"].take()
            };
            assert_eq!(Value::from_iter(saved(links.clone(), &old).iter().map(key)), keys, "{links}");
        }
    }
}
