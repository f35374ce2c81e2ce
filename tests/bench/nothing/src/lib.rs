//! A match that does nothing, so that a call costs only what the sandbox and the SDK do.

use streaming_hub_sdk::{Event, NoConfig, Result};

fn matches(_: &Event, _: &NoConfig) -> Result<bool> {
    Ok(true)
}

streaming_hub_sdk::export_match!(matches);
