//! A match plugin: lets an event through when its `amount` is at least the configured minimum.

use serde::Deserialize;
use streaming_hub_sdk::{Decimal, Event, Result};

/// `{"minimum": "1000.00"}`
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    minimum: Decimal,
}

#[derive(Default, Deserialize)]
struct Transfer {
    amount: Option<Decimal>,
}

fn large(event: &Event, config: &Config) -> Result<bool> {
    let transfer = event.json::<Option<Transfer>>()?.unwrap_or_default();
    Ok(transfer.amount.is_some_and(|amount| amount >= config.minimum))
}

streaming_hub_sdk::export_match!(large);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn matches_from_the_minimum_up() -> Result<()> {
        let config = streaming_hub_sdk::parse_config(r#"{"minimum": "1000.00"}"#)?;
        let posted = |data| Event::builder("transaction.posted").json(data).build();

        assert!(large(&posted(r#"{"amount": "1000"}"#), &config)?);
        assert!(!large(&posted(r#"{"amount": "999.99"}"#), &config)?);
        assert!(!large(&posted("{}"), &config)?);
        assert!(!large(&Event::builder("no.data").build(), &config)?);
        Ok(())
    }
}
