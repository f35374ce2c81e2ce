//! Where the key-encryption keys come from.

use super::{
    Env,
    env::settings,
    values::{Setting, choice},
};
use crate::tenant::vault::Key;

const CURRENT: &str = "STREAMING_HUB_KEK_REF";
const PREVIOUS: &str = "STREAMING_HUB_KEK_PREVIOUS_REF";

choice!(KekSource { Env = "env", SecretsManager = "secretsmanager" });

settings!(KekSettings {
    /// `env` or `secretsmanager`. Either way the hub reads the variable that `KEK_REF` names; with
    /// `secretsmanager`, the platform fills it.
    source: KekSource = "STREAMING_HUB_KEK_SOURCE" or "env",
    /// Required. The name of the variable that holds the KEK: 32 bytes, in base64 or hex.
    current: Option<String> = "STREAMING_HUB_KEK_REF" or "",
    /// The name of the variable with a second KEK that is accepted for reading, during a rotation.
    previous: Option<String> = "STREAMING_HUB_KEK_PREVIOUS_REF" or "",
    /// Development only: the KEK itself, used when `KEK_REF` is unset.
    development: Option<Key> = "STREAMING_HUB_DEV_KEK" or "",
});

#[derive(Clone)]
pub struct Keks {
    pub current: Key,
    pub previous: Option<Key>,
}

impl Keks {
    pub fn read(env: &mut Env) -> Option<Self> {
        let KekSettings { source, current, previous, development } = KekSettings::read(env);
        let previous = previous.and_then(|name| read_named_key(env, PREVIOUS, &name, source));
        let current = match current {
            Some(name) => read_named_key(env, CURRENT, &name, source),
            None if env.get("STREAMING_HUB_DEV_KEK").is_some() => development,
            None => {
                env.problem(CURRENT, "is required: the name of the variable that holds the KEK");
                None
            }
        };
        Some(Self { current: current?, previous })
    }
}

fn read_named_key(env: &mut Env, setting: &str, variable: &str, source: KekSource) -> Option<Key> {
    let problem = match env.get(variable).map(Key::parse) {
        Some(Ok(key)) => return Some(key),
        Some(Err(why)) => format!("names {variable}, which {why}"),
        None if Key::parse(variable).is_ok() => {
            "holds a key, but must name the variable that holds it".into()
        }
        None if source == KekSource::SecretsManager => {
            "names a variable that is not set; the platform must fill it from Secrets Manager".into()
        }
        None => "names a variable that is not set".into(),
    };
    env.problem(setting, problem);
    None
}
