//! A response plugin, for a receiver that reports a failure with 200, and a duplicate with 409.

use serde::Deserialize;
use streaming_hub_sdk::{Event, NoConfig, Response, Result, Verdict};

#[derive(Deserialize)]
struct Reply {
    ok: bool,
}

/// `None` leaves the answer to the hub.
fn judge(response: &Response, _: &Event, _: &NoConfig) -> Result<Option<Verdict>> {
    Ok(match response.status {
        409 => Some(Verdict::Delivered),
        200 if !response.json::<Reply>()?.ok => Some(Verdict::Retry),
        _ => None,
    })
}

streaming_hub_sdk::export_response!(judge);
streaming_hub_sdk::export_about!("For a receiver that reports a failure with 200, and a duplicate with 409.");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duplicate_is_delivered_and_a_failure_is_retried() -> Result<()> {
        let event = Event::builder("balance.changed").build();
        let verdict = |status, body| judge(&Response::new(status, body), &event, &NoConfig);
        assert_eq!(verdict(409, "")?, Some(Verdict::Delivered));
        assert_eq!(verdict(200, r#"{"ok": false}"#)?, Some(Verdict::Retry));
        assert_eq!(verdict(503, "")?, None);
        Ok(())
    }
}
