//! Where the commands for developers find the bundled plugins, and keep what they compile.

use std::{env, path::PathBuf};

use crate::{config::Env, plugin::ENGINE_FILE};

/// The user's folder for what the hub can make again.
pub fn cache_dir() -> Option<PathBuf> {
    let cache = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    Some(cache.or_else(|| Some(env::home_dir()?.join(".cache")))?.join("streaming-hub"))
}

pub fn set_plugin_defaults(env: &mut Env) {
    // They are beside the folder of this binary, where `make plugins` builds them.
    let beside =
        env::current_exe().ok().and_then(|program| Some(program.parent()?.with_file_name("plugins")));
    if let Some(bundled) = beside.filter(|dir| dir.join(ENGINE_FILE).is_file()) {
        env.set_default("STREAMING_HUB_PLUGIN_DIR", &bundled.to_string_lossy());
    }
    if let Some(cache) = cache_dir() {
        env.set_default("STREAMING_HUB_PLUGIN_CODE_DIR", &cache.join("code").to_string_lossy());
    }
}
