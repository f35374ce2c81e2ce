use serde::Deserialize;
use serde_json::json;

use crate::{Decimal, Event, Result};

#[derive(Debug, Deserialize)]
struct Transfer {
    amount: Decimal,
}

#[test]
fn reads_a_structured_event_without_touching_its_data() -> Result<()> {
    let event = Event::from_json(
        r#"{"id": "a", "source": "ledger", "type": "t", "subject": null, "retries": 3,
            "resourcetype": "transaction", "eventtype": "posted", "data": {"z": 1,"amount":2.50}}"#,
    )?;
    assert_eq!((event.id(), event.source(), event.event_type()), ("a", "ledger", "t"));
    assert_eq!((event.tenant(), event.subject()), ("default", None));
    assert_eq!(event.key().as_deref(), Some("transaction.posted"));
    assert_eq!(event.attribute("retries"), Some("3"));
    assert_eq!(event.data(), Some(&br#"{"z": 1,"amount":2.50}"#[..]));
    assert_eq!(event.json::<Transfer>()?.amount.to_string(), "2.50");
    Ok(())
}

#[test]
fn reads_text_and_binary_data() -> Result<()> {
    let text = json!({"type": "t", "datacontenttype": "text/plain", "data": "a\n"});
    assert_eq!(Event::from_json(text)?.data(), Some(&b"a\n"[..]));
    let binary = json!({"type": "t", "data_base64": "AP8="});
    assert_eq!(Event::from_json(binary)?.data(), Some(&[0, 255][..]));
    assert!(Event::from_json(json!({"type": "t", "data": 1, "data_base64": ""})).is_err());
    assert!(Event::from_json("{}").is_err());
    Ok(())
}

#[test]
fn json_errors_say_what_is_wrong() -> Result<()> {
    let failure = |event: &Event| format!("{:#}", event.json::<Transfer>().expect_err("fails"));
    let wrong = Event::builder("t").json(json!({"amount": true})).build();
    assert!(failure(&wrong).starts_with("the event's data: amount: expected a decimal"));

    let empty = Event::builder("t").build();
    assert_eq!(failure(&empty), "the event has no data");
    assert!(empty.json::<Option<Transfer>>()?.is_none());
    Ok(())
}

#[test]
fn setters_change_only_what_a_transform_may() -> Result<()> {
    let original = Event::builder("t").data("text/plain", "x").build();
    let mut event = original.clone();
    for name in ["tenantid", "id", "subject", "Upper", "with-dash", ""] {
        assert!(event.set_extension(name, "x").is_err(), "{name}");
        assert!(event.remove_extension(name).is_err(), "{name}");
    }
    assert!(event.set_extension("note", "a\r\nb").is_err());
    event.set_extension("note", "a")?;
    event.set_extension("note", "b")?;
    assert_eq!(event.attribute("note"), Some("b"));
    event.remove_extension("note")?;
    assert_eq!(event, original);

    event.set_json(&[1, 2])?;
    assert_eq!((event.content_type(), event.data()), (Some("application/json"), Some(&b"[1,2]"[..])));
    Ok(())
}
