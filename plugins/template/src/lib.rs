//! Reshapes an event into the body that a chat tool or another API wants.

mod config;
mod placeholder;
mod render;
#[cfg(test)]
mod tests;

use streaming_hub_sdk::{Event, Result};

use config::Template;

fn reshape(mut event: Event, template: &Template) -> Result<Event> {
    let body = render::render(template, &event)?;
    event.set_data(body);
    event.set_content_type(&template.content_type);
    // The producer's schema does not describe the new body.
    event.set_data_schema(None);
    Ok(event)
}

streaming_hub_sdk::export_transform!(reshape);
streaming_hub_sdk::export_about!(
    "Replaces the data with the body that another API wants.",
    r#"{"json": {"text": "{{/amount}} {{/assetCode}} from {{source}}"}}"#,
);
