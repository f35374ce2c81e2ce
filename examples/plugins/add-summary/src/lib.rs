//! A transform plugin: adds a `summary` extension, such as `7.45 BRL`, and leaves the data alone.

use serde::Deserialize;
use streaming_hub_sdk::{Decimal, Event, Result};

/// `{"prefix": "Transfer of "}`, or nothing.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    #[serde(default)]
    prefix: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Transfer {
    amount: Option<Decimal>,
    asset_code: Option<String>,
}

fn summarise(mut event: Event, config: &Config) -> Result<Event> {
    let transfer = event.json::<Option<Transfer>>()?.unwrap_or_default();
    if let (Some(amount), Some(asset)) = (transfer.amount, transfer.asset_code) {
        event.set_extension("summary", format!("{}{amount} {asset}", config.prefix))?;
    }
    Ok(event)
}

streaming_hub_sdk::export_transform!(summarise);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn summarises_a_transfer_and_nothing_else() -> Result<()> {
        let config = streaming_hub_sdk::parse_config(r#"{"prefix": "Transfer of "}"#)?;
        let data = r#"{"amount": "7.45", "assetCode": "BRL"}"#;

        let event = summarise(Event::builder("transaction.posted").json(data).build(), &config)?;
        assert_eq!(event.attribute("summary"), Some("Transfer of 7.45 BRL"));
        assert_eq!(event.data(), Some(data.as_bytes()));

        let other = Event::builder("account.created").json("{}").build();
        assert_eq!(summarise(other.clone(), &config)?, other);
        Ok(())
    }
}
