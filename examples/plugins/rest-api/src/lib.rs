//! A request and a response plugin, for a REST API that has a signature and status codes of its own.

use serde::Deserialize;
use streaming_hub_sdk::{
    Context, Delivery, Event, Method, NoConfig, Request, Response, Result, Verdict, escape,
};

/// `key` belongs in the entry's `secrets`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Config {
    key: String,
}

fn to_account(event: &Event, config: &Config, delivery: &Delivery) -> Result<Request> {
    let account = escape(event.subject().context("the event has no subject")?);
    let signed = [format!("{}.", delivery.timestamp).as_bytes(), &delivery.body].concat();
    let signature = hmac_sha256::HMAC::mac(signed, &config.key).map(|byte| format!("{byte:02x}")).concat();
    Ok(Request::new(Method::Put, format!("/accounts/{account}"))
        .header("X-Event-Type", event.event_type())
        .header("X-Signature", format!("t={},v1={signature}", delivery.timestamp)))
}

#[derive(Deserialize)]
struct Reply {
    ok: bool,
}

fn judge(response: &Response, _: &Event, _: &NoConfig) -> Result<Option<Verdict>> {
    Ok(match response.status {
        409 => Some(Verdict::Delivered),
        422 => Some(Verdict::Failed),
        200 if !response.json::<Reply>()?.ok => Some(Verdict::Retry),
        _ => None,
    })
}

streaming_hub_sdk::export_request!(to_account);
streaming_hub_sdk::export_response!(judge);
streaming_hub_sdk::export_about!(
    "Puts each event at its account's own address, signed with the secret `key`."
);
