//! Matches events by conditions on their JSON data.

mod condition;
mod config;
mod scalar;
#[cfg(test)]
mod tests;

use json_walk::{MediaType, ParseError};
use streaming_hub_sdk::{Error, Event, Result, log};

use config::Filter;

fn matches(event: &Event, filter: &Filter) -> Result<bool> {
    // For each condition, whether any value at its pointer passed.
    let mut passed = vec![false; filter.conditions.len()];
    if let Some(data) = event.data().filter(|data| !data.is_empty()) {
        let selected = filter.pointers.select(data, &mut |&index, value| {
            passed[index] = passed[index] || filter.conditions[index].accepts(value)?;
            Ok(())
        });
        if selected.as_ref().is_err_and(|error| is_another_format(event, error)) {
            log!("skipped: the data is not JSON");
            return Ok(false);
        }
        selected?;
    }
    Ok(filter.rule.holds(&passed))
}

/// Whether the data is not JSON and never claimed to be.
fn is_another_format(event: &Event, error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(ParseError::NotUtf8 | ParseError::Syntax(_)))
        && event.content_type().map(MediaType::of) != Some(MediaType::Json)
}

streaming_hub_sdk::export_match!(matches);
streaming_hub_sdk::export_about!(
    "Lets an event through by conditions on its data.",
    r#"{"all": [{"pointer": "/amount", "gte": "1000.00"}, {"pointer": "/assetCode", "in": ["BRL", "USD"]}]}"#,
);
