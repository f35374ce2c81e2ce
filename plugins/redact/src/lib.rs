//! Removes, masks or keeps fields of an event's JSON data.

mod config;
mod rewrite;
#[cfg(test)]
mod tests;

use json_walk::Json;
use streaming_hub_sdk::{Event, Result, ensure};

use config::Rules;

fn redact(mut event: Event, rules: &Rules) -> Result<Event> {
    let Some(data) = event.data().filter(|data| !data.is_empty()) else {
        return Ok(event);
    };
    let data = Json::open(data)?;
    // A string could be a whole document, encoded twice, that no pointer reaches into.
    ensure!(data.is_container(), "the data is not a JSON object or array");
    let redacted = rewrite::apply(rules, data)?;
    event.set_data(redacted);
    Ok(event)
}

streaming_hub_sdk::export_transform!(redact);
streaming_hub_sdk::export_about!(
    "Removes, masks or keeps fields of the data.",
    r#"{"remove": ["/description"], "mask": ["/metadata/payerDocument"]}"#,
);
