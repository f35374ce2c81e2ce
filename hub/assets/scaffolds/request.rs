//! A request plugin: puts each event at its account's own address.

use streaming_hub_sdk::{Context, Delivery, Event, Method, NoConfig, Request, Result, escape};

fn to_account(event: &Event, _: &NoConfig, delivery: &Delivery) -> Result<Request> {
    let account = escape(event.subject().context("the event has no subject")?);
    Ok(Request::new(Method::Put, format!("/accounts/{account}")).header("Idempotency-Key", &delivery.id))
}

streaming_hub_sdk::export_request!(to_account);
streaming_hub_sdk::export_about!("Puts each event at its account's own address.");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_subject_is_one_segment_of_the_path() -> Result<()> {
        let event = Event::builder("balance.changed").attribute("subject", "br/7").build();
        assert_eq!(to_account(&event, &NoConfig, &Delivery::default())?.path, "/accounts/br%2F7");
        Ok(())
    }
}
