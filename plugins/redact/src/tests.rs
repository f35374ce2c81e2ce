use fastrand::Rng;
use serde_json::{Value, json};
use streaming_hub_sdk::{Event, Result, parse_config};

use crate::{Rules, redact};

fn run(config: &str, data: &str) -> Result<String> {
    let event = redact(Event::builder("t").json(data).build(), &parse_config(config)?)?;
    Ok(String::from_utf8(event.data().unwrap_or_default().to_vec())?)
}

#[test]
fn what_remains_is_unchanged() -> Result<()> {
    let data = r#"{"z": 73786976294838206465, "x": 1, "\u0061": 2.50, "s": "\u0000\/", "o": { "k" : 1E+2 }}"#;
    assert_eq!(
        run(r#"{"remove": ["/x"]}"#, data)?,
        r#"{"z":73786976294838206465,"\u0061":2.50,"s":"\u0000\/","o":{ "k" : 1E+2 }}"#
    );
    Ok(())
}

#[test]
fn rules() -> Result<()> {
    let data = r#"{"id":1,"ops":[{"a":1,"b":2},{"a":3},"text"],"meta":{"x":null,"y":[1]}}"#;
    let cases = [
        (r#"{"remove": ["/ops/*/a", "/meta", "/no"]}"#, r#"{"id":1,"ops":[{"b":2},{},"text"]}"#),
        (r#"{"remove": ["/ops/0", "/ops/1", "/meta/*"]}"#, r#"{"id":1,"ops":["text"],"meta":{}}"#),
        (r#"{"mask": ["/ops", "/meta/*"]}"#, r#"{"id":1,"ops":"***","meta":{"x":"***","y":"***"}}"#),
        (r#"{"mask": ["/*"], "mask_with": null}"#, r#"{"id":null,"ops":null,"meta":null}"#),
        (r#"{"keep": ["/ops/*/a", "/id/inner"]}"#, r#"{"ops":[{"a":1},{"a":3}]}"#),
        (
            r#"{"keep": ["/id", "/meta"], "mask": ["/id"], "remove": ["/meta/y"]}"#,
            r#"{"id":"***","meta":{"x":null}}"#,
        ),
    ];
    for (config, expected) in cases {
        assert_eq!(run(config, data)?, expected, "{config}");
    }
    Ok(())
}

#[test]
fn repeated_and_escaped_names_do_not_leak() -> Result<()> {
    let data = r#"{"pin":1,"p\u0069n":2,"a":{"pin":3},"a":{"\u0070in":4,"ok":5},"pin":6}"#;
    assert_eq!(run(r#"{"remove": ["/pin", "/a/pin"]}"#, data)?, r#"{"a":{},"a":{"ok":5}}"#);
    assert_eq!(run(r#"{"keep": ["/a/ok"]}"#, data)?, r#"{"a":{},"a":{"ok":5}}"#);
    Ok(())
}

#[test]
fn data_that_cannot_be_read_is_an_error() -> Result<()> {
    let config = r#"{"remove": ["/pin"]}"#;
    let deep = "[".repeat(100_000) + &"]".repeat(100_000);
    for data in [r#"{"pin": "secret"#, r#"{} {"pin": "secret"}"#, r#""{\"pin\": \"secret\"}""#, &deep] {
        let error = run(config, data).expect_err("refused");
        assert!(!format!("{error:#}").contains("secret"));
    }
    let empty = Event::builder("t").build();
    assert_eq!(redact(empty.clone(), &parse_config(config)?)?, empty);
    Ok(())
}

#[test]
fn refusals_name_the_place() {
    let cases = [
        ("{}", "give at least one"),
        (r#"{"drop": ["/a"]}"#, "drop: unknown field"),
        (r#"{"keep": []}"#, "keep: expected at least one"),
        (r#"{"remove": ["/a", "b"]}"#, "remove[1]: `b` is not a JSON pointer"),
        (r#"{"mask": [""]}"#, "mask[0]: the empty pointer"),
        (r#"{"remove": ["/a"], "mask_with": 0}"#, "mask_with: there is no `mask`"),
        (r#"{"remove": ["/a/*"], "keep": ["/a/b/c"]}"#, "keep[0]: remove[0] removes it"),
        (r#"{"remove": ["/a"], "mask": ["/a"]}"#, "mask[0]: remove[0] removes it"),
        (r#"{"mask": ["/a"], "keep": ["/a/b"]}"#, "keep[0]: mask[0] masks"),
        (r#"{"mask": ["/a"], "keep": ["/b"]}"#, "mask[0]: `keep` drops it"),
    ];
    for (config, expected) in cases {
        let error = parse_config::<Rules>(config).err().expect(config).to_string();
        assert!(error.starts_with(expected), "{config}: {error}");
    }
}

const SEGMENTS: [&str; 5] = ["a", "b", "0", "1", "*"];

fn container(rng: &mut Rng, depth: u32) -> Value {
    let is_array = rng.bool();
    let children = (0..rng.usize(0..4)).map(|index| {
        let nested = depth > 0 && rng.u8(..3) > 0;
        (SEGMENTS[index], if nested { container(rng, depth - 1) } else { rng.u8(..).into() })
    });
    if is_array { children.map(|(_, child)| child).collect() } else { children.collect() }
}

/// The rules as the manual states them, over a parsed tree and whole paths.
fn model(value: &Value, path: &[String], lists: &[Vec<Vec<&str>>; 3]) -> Option<Value> {
    let [remove, mask, keep] = lists;
    let along = |pointer: &Vec<&str>| pointer.iter().zip(path).all(|(a, b)| *a == "*" || a == b);
    let named = |list: &[Vec<&str>]| list.iter().any(|p| p.len() <= path.len() && along(p));
    let leads_to_kept = !value.is_number() && keep.iter().any(along);
    if named(remove) || !(keep.is_empty() || named(keep) || leads_to_kept) {
        return None;
    }
    let child = |key: String, child| model(child, &[path, &[key]].concat(), lists);
    Some(match value {
        _ if named(mask) => "***".into(),
        Value::Array(items) => {
            items.iter().enumerate().filter_map(|(i, v)| child(i.to_string(), v)).collect()
        }
        Value::Object(members) => {
            members.iter().filter_map(|(k, v)| Some((k, child(k.clone(), v)?))).collect()
        }
        scalar => scalar.clone(),
    })
}

#[test]
fn agrees_with_a_model() -> Result<()> {
    let (mut rng, mut checked) = (Rng::with_seed(4), 0);
    for _ in 0..5_000 {
        let mut config = json!({});
        let lists = ["remove", "mask", "keep"].map(|name| {
            let list: Vec<Vec<&str>> = (0..rng.usize(0..3))
                .map(|_| (0..rng.usize(1..4)).map(|_| SEGMENTS[rng.usize(..5)]).collect())
                .collect();
            if !list.is_empty() {
                config[name] = list.iter().map(|path| format!("/{}", path.join("/"))).collect();
            }
            list
        });
        let (config, data) = (config.to_string(), container(&mut rng, 3));
        if parse_config::<Rules>(&config).is_ok() {
            let redacted = serde_json::from_str(&run(&config, &format!("{data:#}"))?)?;
            assert_eq!(Some(redacted), model(&data, &[], &lists), "{config} on {data}");
            checked += 1;
        }
    }
    assert!(checked > 1_000);
    Ok(())
}
