use serde_json::{Value, json};
use streaming_hub_sdk::{Event, Result, parse_config};

use crate::{Template, reshape};

const DATA: &str = r#"{"amount": 2.50, "big": 73786976294838206465, "note": null, "tags": ["a"],
    "name": "A \"B\" & <é>\n{{id}}"}"#;

fn event() -> Event {
    let event = Event::builder("posted").attribute("subject", r#"a"b"#);
    event.attribute("dataschema", "urn:posted").json(DATA).build()
}

fn run(config: impl ToString, event: Event) -> Result<String> {
    let event = reshape(event, &parse_config(&config.to_string())?)?;
    Ok(String::from_utf8(event.data().unwrap_or_default().to_vec())?)
}

#[test]
fn a_whole_string_keeps_its_type_and_digits() -> Result<()> {
    let config = r#"{"json": {"z": "{{/amount}}", "a": ["{{ /big }}", 1.10, "{{/tags}}", "{{/note}}", "{{subject}}", ""]}}"#;
    assert_eq!(run(config, event())?, r#"{"z":2.50,"a":[73786976294838206465,1.10,["a"],null,"a\"b",""]}"#);
    assert_eq!(run(json!({"json": ["{{data}}"]}), event())?, format!("[{DATA}]"));
    Ok(())
}

#[test]
fn values_in_a_string_are_escaped_and_never_expanded() -> Result<()> {
    let body = run(json!({"json": {"text": "\"{{type}}\"\t{{/amount}} {{/name}} {{/tags}}"}}), event())?;
    let expected = json!({"text": "\"posted\"\t2.50 A \"B\" & <é>\n{{id}} [\"a\"]"});
    assert_eq!(serde_json::from_str::<Value>(&body)?, expected);
    Ok(())
}

#[test]
fn text_is_escaped_for_its_content_type() -> Result<()> {
    let cases = [
        ("text/plain", "x=A \"B\" & <é>\n{{id}}"),
        ("text/html; charset=utf-8", "x=A &quot;B&quot; &amp; &lt;é&gt;\n{{id}}"),
        ("application/x-www-form-urlencoded", "x=A+%22B%22+%26+%3C%C3%A9%3E%0A%7B%7Bid%7D%7D"),
    ];
    for (content_type, expected) in cases {
        let config = json!({"text": "x={{/name}}", "content_type": content_type}).to_string();
        let event = reshape(event(), &parse_config(&config)?)?;
        assert_eq!(event.data(), Some(expected.as_bytes()));
        assert_eq!((event.content_type(), event.attribute("dataschema")), (Some(content_type), None));
    }
    Ok(())
}

#[test]
fn fallbacks_and_braces() -> Result<()> {
    let cases = [
        ("{{/missing ?? /note ?? type}}", "posted"),
        (r#"{{/note ?? "}} ?? é"}}"#, "}} ?? é"),
        ("{{region ?? 0}} {{region??null}}", "0 null"),
        (r#"{{"{{"}} {{{id}}} }}"#, "{{ {1} }}"),
    ];
    for (text, expected) in cases {
        assert_eq!(run(json!({"text": text}), event())?, expected);
    }
    let error = run(json!({"text": "a {{/missing}}"}), event()).expect_err("nothing to put there");
    assert!(error.to_string().contains("nothing for {{/missing}}:"), "{error}");
    Ok(())
}

#[test]
fn data_is_read_only_when_the_template_asks() -> Result<()> {
    let text = Event::builder("t").data("text/plain", "a\"").build();
    assert_eq!(run(json!({"json": ["{{data}}"]}), text.clone())?, r#"["a\""]"#);
    assert!(run(json!({"text": "{{/a ?? 0}}"}), text).is_err());

    let binary = Event::builder("t").data("image/png", [255]).build();
    assert_eq!(run(json!({"text": "{{type}}"}), binary.clone())?, "t");
    assert!(run(json!({"text": "{{data}}"}), binary).is_err());
    assert_eq!(run(json!({"text": "{{/a ?? data ?? 0}}"}), Event::builder("t").build())?, "0");
    Ok(())
}

#[test]
fn refusals_name_the_place() {
    let nested = |depth| format!(r#"{{"json": {}{}}}"#, "[".repeat(depth), "]".repeat(depth));
    let cases = [
        ("{}", "give either"),
        (r#"{"json": {}, "text": "a"}"#, "give either"),
        (r#"{"body": "a"}"#, "body: unknown field"),
        (r#"{"text": ""}"#, "text: expected a string"),
        (r#"{"text": "{{type"}"#, "text: a `{{` has no `}}`"),
        (r#"{"text": "{{\"a}}"}"#, "text: a placeholder has an invalid string"),
        (r#"{"json": {"a": [1, "{{data.amount}}"]}}"#, "json.a[1]: `data.amount` is not"),
        (r#"{"json": ["{{}}"]}"#, "json[0]: `` is not"),
        (r#"{"json": "{{/a/*}}"}"#, "takes no `*`"),
        (r#"{"json": {"{{id}}": 1}}"#, "a name cannot hold"),
        (r#"{"json": {"a": 1, "a": 2}}"#, "json.a: this name is given twice"),
        (r#"{"text": "a", "content_type": "application/json"}"#, "use `json`"),
        (r#"{"text": "a", "content_type": "text/plain;\r\nX: 1"}"#, "content_type: expected"),
        (&nested(40), "at most 32 levels"),
        (&nested(1_000), "at most 32 levels"),
    ];
    for (config, expected) in cases {
        let error = parse_config::<Template>(config).err().expect(config).to_string();
        assert!(error.contains(expected), "{config}: {error}");
    }
}
