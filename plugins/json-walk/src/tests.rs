use fastrand::Rng;
use serde_json::Value;
use serde_json::value::RawValue;
use streaming_hub_sdk::Result;

use crate::{Json, ParseError, Pointer, Tree};

fn select<'a>(document: &'a str, pointer: &str) -> Result<Vec<&'a str>> {
    let mut tree = Tree::default();
    tree.insert(pointer.parse()?, ());
    let mut values = Vec::new();
    tree.select(document.as_bytes(), &mut |(), value| {
        values.push(value.raw());
        Ok(())
    })?;
    Ok(values)
}

#[test]
fn selects_values_as_they_are_spelt() -> Result<()> {
    let document = r#" {"a": 1, "\u0061": 2.50, "b/~": [{"c": 1e999}, 7, {"c": "\n"}], "\ud800": 0} "#;
    assert_eq!(select(document, "/a")?, ["2.50"]);
    assert_eq!(select(document, "/b~1~0/*/c")?, ["1e999", r#""\n""#]);
    assert_eq!(select(document, "/b~1~0/1")?, ["7"]);
    assert_eq!(select(document, "")?, [document.trim()]);
    for missing in ["/b~1~0/01", "/b~1~0/+1", "/b~1~0/-", "/a/b", "/z"] {
        assert!(select(document, missing)?.is_empty(), "{missing}");
    }
    Ok(())
}

#[test]
fn refuses_bad_pointers() {
    for text in ["a", "/a~", "/a~2", &"/a".repeat(33)] {
        assert!(text.parse::<Pointer>().is_err(), "{text}");
    }
}

#[test]
fn limits_nesting() {
    let nested = |depth| "[".repeat(depth) + r#""[\"[""# + &"]".repeat(depth);
    assert!(Json::parse(nested(128).as_bytes()).is_ok());
    assert!(select(&nested(128), "/0").is_ok());
    for depth in [129, 1_000_000] {
        assert!(matches!(Json::parse(nested(depth).as_bytes()), Err(ParseError::TooDeep)));
        let error = select(&nested(depth), "/1").unwrap_err();
        assert!(matches!(error.downcast_ref(), Some(ParseError::TooDeep)));
    }
    assert!(Json::parse(format!("[{}0]", "[],".repeat(500)).as_bytes()).is_ok());
}

fn document(rng: &mut Rng, depth: u32) -> String {
    const NAMES: [&str; 6] = ["a", r"\u0061", "b", "0", "", r"x\/y"];
    const SCALARS: [&str; 6] = ["null", "true", "-2.50", "7", r#""\"}""#, r#""é\\""#];
    let count = rng.usize(0..5);
    match rng.u8(if depth == 0 { 0..1 } else { 0..4 }) {
        0 => SCALARS[rng.usize(..SCALARS.len())].to_owned(),
        1 => format!("[ {}]", Vec::from_iter((0..count).map(|_| document(rng, depth - 1))).join(" ,")),
        _ => {
            let members = (0..count)
                .map(|_| format!("\"{}\" : {}", NAMES[rng.usize(..NAMES.len())], document(rng, depth - 1)));
            format!("{{{}\n}}", Vec::from_iter(members).join(","))
        }
    }
}

#[test]
fn selects_what_a_parsed_tree_would() -> Result<()> {
    const SEGMENTS: [&str; 6] = ["/a", "/b", "/0", "/1", "/", "/x~1y"];
    let mut rng = Rng::with_seed(2);
    for _ in 0..2_000 {
        let text = document(&mut rng, 3);
        let mut pointer = |_| String::from_iter((0..rng.usize(0..4)).map(|_| SEGMENTS[rng.usize(..6)]));
        let pointers: [String; 8] = std::array::from_fn(&mut pointer);
        let mut tree = Tree::default();
        for (index, pointer) in pointers.iter().enumerate() {
            tree.insert(pointer.parse()?, index);
        }
        let mut found: [Option<Value>; 8] = Default::default();
        tree.select(text.as_bytes(), &mut |&index, value| {
            found[index] = Some(serde_json::from_str(value.raw())?);
            Ok(())
        })?;
        let parsed: Value = serde_json::from_str(&text)?;
        for (pointer, found) in pointers.iter().zip(&found) {
            assert_eq!(found.as_ref(), parsed.pointer(pointer), "{pointer} in {text}");
        }
    }
    Ok(())
}

#[test]
fn accepts_damaged_text_only_when_it_is_still_json() {
    let mut rng = Rng::with_seed(3);
    for _ in 0..5_000 {
        let mut bytes = document(&mut rng, 3).into_bytes();
        let position = rng.usize(..bytes.len());
        bytes[position] = b"{}[]\",:\\ 0\xff"[rng.usize(..11)];
        let expected = serde_json::from_slice::<Value>(&bytes).is_ok();
        assert_eq!(Json::parse(&bytes).is_ok(), expected, "{}", bytes.escape_ascii());
        let walked = Json::open(&bytes).is_ok_and(|root| root.for_each(|_, _| Ok(())).is_ok());
        assert_eq!(walked, expected, "{}", bytes.escape_ascii());
    }
}

#[track_caller]
fn agrees_with_serde_json(bytes: &[u8]) {
    let expected = serde_json::from_slice::<&RawValue>(bytes).ok().map(RawValue::get);
    assert_eq!(Json::parse(bytes).ok().map(Json::raw), expected, "{}", bytes.escape_ascii());
    let walked = Json::open(bytes).is_ok_and(|root| root.for_each(|_, _| Ok(())).is_ok());
    assert_eq!(walked, expected.is_some(), "{}", bytes.escape_ascii());
}

#[test]
fn judges_every_byte_at_every_place_as_serde_json_does() {
    let document = r#"{"a long name, é": ["0123456789 !#\\\"\u00e9\/\b", -10.25e+3, 0, true, false, null, {}, []],"":{"a":1,"b":"c"}}"#;
    agrees_with_serde_json(document.as_bytes());
    assert!(Json::parse(document.as_bytes()).is_ok());
    for place in 0..document.len() {
        let (before, after) = document.as_bytes().split_at(place);
        agrees_with_serde_json(before);
        agrees_with_serde_json(&[before, &after[1..]].concat());
        for byte in 0..=u8::MAX {
            agrees_with_serde_json(&[before, &[byte], after].concat());
            agrees_with_serde_json(&[before, &[byte], &after[1..]].concat());
        }
    }
}

#[test]
fn judges_jumbled_tokens_as_serde_json_does() {
    let tokens: Vec<_> = r#"{|}|[|]|,|:| |"|"a"|"a":|\|0|12|-|+|.|e|true|nul"#.split('|').collect();
    let mut rng = Rng::with_seed(4);
    for _ in 0..100_000 {
        let text = String::from_iter((0..rng.usize(0..7)).map(|_| tokens[rng.usize(..tokens.len())]));
        agrees_with_serde_json(text.as_bytes());
    }
}
