use streaming_hub_sdk::{Event, Result, parse_config};

use crate::{Filter, matches};

const DATA: &str = r#"{"amount": "1000.00", "big": 9007199254740993, "branch": "0001", "note": null,
    "ok": true, "status": {"code": "APPR\u004fVED"}, "twice": 1, "twice": 2,
    "operations": [{"amount": 5}, {"amount": 50}]}"#;

fn run(config: &str, event: &Event) -> Result<bool> {
    matches(event, &parse_config(config)?)
}

#[test]
fn operators() -> Result<()> {
    let event = Event::builder("t").json(DATA).build();
    let cases = [
        ("/amount", r#""eq": 1e3"#, true),
        ("/amount", r#""eq": "1000""#, true),
        ("/amount", r#""ne": 1000"#, false),
        ("/amount", r#""gte": "1000.00""#, true),
        ("/amount", r#""gt": "1000.00""#, false),
        ("/amount", r#""gt": "999.99999999999999999999""#, true),
        ("/amount", r#""lte": 1000, "gte": 1000"#, true),
        ("/amount", r#""lt": 1000"#, false),
        ("/big", r#""gt": 9007199254740992"#, true),
        ("/big", r#""prefix": "9""#, false),
        ("/branch", r#""eq": "1""#, false),
        ("/branch", r#""eq": "0001""#, true),
        ("/branch", r#""eq": 1"#, true),
        ("/status/code", r#""in": [1, "APPROVED"]"#, true),
        ("/status/code", r#""prefix": "APPRO""#, true),
        ("/status/code", r#""gt": 0"#, false),
        ("/status", r#""ne": "APPROVED""#, true),
        ("/note", r#""eq": null"#, true),
        ("/note", r#""exists": true"#, true),
        ("/note", r#""exists": false"#, false),
        ("/ok", r#""eq": true"#, true),
        ("/ok", r#""eq": "true""#, false),
        ("/twice", r#""eq": 1"#, false),
        ("/missing", r#""ne": 1"#, false),
        ("/missing", r#""eq": null"#, false),
        ("/missing", r#""exists": false"#, true),
        ("/operations/0/amount", r#""eq": 5"#, true),
        ("/operations/*/amount", r#""lt": 10"#, true),
        ("/operations/*/amount", r#""gt": 10, "lt": 20"#, false),
    ];
    for (pointer, operators, expected) in cases {
        let config = format!(r#"{{"pointer": "{pointer}", {operators}}}"#);
        assert_eq!(run(&config, &event)?, expected, "{config}");
    }
    Ok(())
}

#[test]
fn groups() -> Result<()> {
    let event = Event::builder("t").json(DATA).build();
    let cases = [
        (r#"{"all": [YES, YES]}"#, true),
        (r#"{"all": [YES, NO]}"#, false),
        (r#"{"any": [NO, YES]}"#, true),
        (r#"{"any": [NO, {"not": YES}]}"#, false),
        (r#"{"all": [YES], "not": NO}"#, true),
        (r#"{"all": [YES], "not": YES}"#, false),
    ];
    for (shape, expected) in cases {
        let config = shape
            .replace("YES", r#"{"pointer": "/ok", "eq": true}"#)
            .replace("NO", r#"{"pointer": "/ok", "eq": false}"#);
        assert_eq!(run(&config, &event)?, expected, "{shape}");
    }
    Ok(())
}

#[test]
fn data_that_cannot_be_read_never_matches() -> Result<()> {
    let config = r#"{"not": {"pointer": "/a", "eq": 1}}"#;
    assert!(run(config, &Event::builder("t").build())?);
    assert!(!run(config, &Event::builder("t").data("application/protobuf", [0, 255]).build())?);
    assert!(!run(config, &Event::builder("t").data("text/plain", "[info] started").build())?);
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for data in [r#"{"a": 2, "cut": "#, r#"{"a": 1e99999999999999999999}"#, &deep] {
        assert!(run(config, &Event::builder("t").json(data).build()).is_err());
    }
    Ok(())
}

#[test]
fn refusals_name_the_place() {
    let nested = |depth| r#"{"not": "#.repeat(depth) + "{}" + &"}".repeat(depth);
    let cases = [
        ("{}", "a rule needs"),
        ("[]", "expected a rule"),
        (r#"{"all": []}"#, "all: expected an array of at least one rule"),
        (r#"{"any": [{"pointer": "/a", "equals": 1}]}"#, "any[0].equals: unknown field"),
        (r#"{"not": {"pointer": "a", "eq": 1}}"#, "not.pointer: `a` is not a JSON pointer"),
        (r#"{"all": [{"pointer": "/a"}]}"#, "all[0]: `pointer` needs an operator"),
        (r#"{"pointer": "/a", "gt": "many"}"#, "gt: expected a decimal"),
        (r#"{"pointer": "/a", "eq": [1]}"#, "eq: expected a string, a number"),
        (r#"{"pointer": "/a", "in": []}"#, "in: expected at least one"),
        (r#"{"pointer": "/a", "in": [1, {}]}"#, "in: element 1: expected"),
        (r#"{"pointer": "/a", "prefix": ""}"#, "prefix: expected a string"),
        (r#"{"pointer": "/a", "eq": 1, "eq": 2}"#, "eq: this field is given twice"),
        (r#"{"pointer": "/a", "gte": 5, "lt": 5}"#, "the operators contradict"),
        (r#"{"pointer": "/a", "eq": 5, "ne": "5.0"}"#, "the operators contradict"),
        (r#"{"pointer": "/a", "exists": false, "eq": 1}"#, "contradicts the other"),
        (r#"{"pointer": "/a", "not": {"pointer": "/a", "eq": 1}}"#, "go inside"),
        (&nested(40), "at most 32 levels"),
        (&nested(1_000), "at most 32 levels"),
    ];
    for (config, expected) in cases {
        let error = parse_config::<Filter>(config).err().expect(config).to_string();
        assert!(error.contains(expected), "{config}: {error}");
    }
}
