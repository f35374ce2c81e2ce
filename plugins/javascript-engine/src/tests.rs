use fastrand::Rng;
use streaming_hub_sdk::{Decimal, Result, Rounding, serde_json};

use crate::engine::{Call, Engine};

/// Calls a function with this body on the JSON `d`.
fn run(body: &str, json: &str) -> Result<String, String> {
    let engine: &Engine = Box::leak(Engine::new().into());
    let bytecode = engine.compile(&format!("export async function f(d) {{ {body} }}"))?;
    let arguments = [&*json.to_owned().leak()];
    engine.call(&Call {
        bytecode: &bytecode,
        name: "f",
        arguments: &arguments,
        rewrites: true,
        ..Call::default()
    })
}

#[test]
fn a_number_that_a_float_would_round_is_a_decimal() {
    let json =
        "[1.10, 0.1, -0, 1e21, 9007199254740992, 9007199254740993, 0.10000000000000001, 1e400, 1e-400]";
    let kinds = run(
        "return d.map(n => n instanceof Decimal ? 'D' : typeof n === 'number' ? 'n' : '?').join('')",
        json,
    );
    assert_eq!(kinds.as_deref(), Ok(r#""nnnnnDDDD""#));
    for body in ["return d[5] + 1", "return d[5] > 1", "return Number(d[5])"] {
        assert!(run(body, json).is_err_and(|why| why.contains("Decimal")), "{body}");
    }
    assert_eq!(run("return JSON.stringify(d[5])", json).as_deref(), Ok(r#""9007199254740993""#));
}

#[test]
fn what_is_not_changed_keeps_its_text() {
    for (body, json, expected) in [
        (
            "",
            r#"{ "b" : 1.10, "2": "\u0041", "1": "\ud800" }"#,
            r#"{ "b" : 1.10, "2": "\u0041", "1": "\ud800" }"#,
        ),
        ("d = {z: 1n, ...d}", r#"{"b":1.10,"2":[ 1e2 ]}"#, r#"{"b":1.10,"2":[ 1e2 ],"z":1}"#),
        ("d.shift()", r#"[{"a":1.0},{"a":2.50}]"#, r#"[{"a":2.50}]"#),
        ("d.reverse()", r#"[{"a":1.0},{"a":2.50}]"#, r#"[{"a":2.50},{"a":1.0}]"#),
        ("d = d.a; d.c = new Date(0)", r#"{"a":{"b":1.0}}"#, r#"{"b":1.0,"c":"1970-01-01T00:00:00.000Z"}"#),
        ("d.a = undefined", r#"{"a":1,"b":2.0,"a":3}"#, r#"{"b":2.0}"#),
        ("", r#"{"pin":1234,"pin":null}"#, r#"{"pin":null}"#),
        ("d.n = d.x ?? 0", r#"{"__proto__":{"x":1}}"#, r#"{"__proto__":{"x":1},"n":0}"#),
        ("d.a = new Decimal(d.a).add('0.20')", r#"{"a":0.1}"#, r#"{"a":0.30}"#),
        ("d[0] = await Promise.resolve('[')", "[1,2]", r#"["[",2]"#),
    ] {
        assert_eq!(run(&format!("{body}; return d"), json).as_deref(), Ok(expected), "{body}");
    }
}

#[test]
fn a_member_that_is_read_late_behaves_as_any_other() {
    let long = format!(r#"{{"n":1.0,"text":"{}"}}"#, "x".repeat(300));
    let json = format!(r#"{{"a":{long},"b":{long},"c":{long},"c":2.0,"é":[{long}],"Ã©":1}}"#);
    let rest = format!(r#""c":2.0,"é":[{long}],"Ã©":1"#);
    for (body, expected) in [
        ("delete d.a; d.b = undefined; return d", format!("{{{rest}}}")),
        ("delete d.a; d.a = undefined; return d", format!(r#"{{"b":{long},{rest}}}"#)),
        ("d.a = 1; delete d.b.text; return d", format!(r#"{{"a":1,"b":{{"n":1.0}},{rest}}}"#)),
        ("const {a, ...others} = d; return others", format!(r#"{{"b":{long},{rest}}}"#)),
        ("return {moved: d.b}", format!(r#"{{"moved":{long}}}"#)),
        (
            "return [d.c, d.é[0].n, d.a === d.a, Object.freeze(d).b.n, Object.create(d.é[0]).text.length]",
            "[2,1,true,1,300]".into(),
        ),
        ("return Object.keys(Object.getOwnPropertyDescriptor(d, 'a').value)", r#"["n","text"]"#.into()),
        ("return Object.defineProperty(d, 'a', {writable: false}).a.text.length", "300".into()),
        ("return JSON.stringify(d).length", (json.chars().count() - long.len() - 13).to_string()),
    ] {
        assert_eq!(run(body, &json), Ok(expected), "{body}");
    }
}

#[test]
fn what_json_cannot_hold_is_refused() {
    let deep = "[".repeat(200) + &"]".repeat(200);
    for (body, json, why) in [
        ("return {a: d.a * 2}", "{}", "NaN"),
        ("return {a: new Set([1])}", "{}", "a Set"),
        ("return {a: Promise.resolve(1)}", "{}", "a Promise"),
        ("d.a = d; return d", "{}", "contains itself"),
        ("return new Uint8Array(1)", "{}", "data_base64"),
        ("return 1", &deep, "deeper than 128"),
    ] {
        assert!(run(body, json).is_err_and(|error| error.contains(why)), "{body}");
    }
}

const SCALARS: [&str; 14] = [
    "1.10",
    "123456789012345678901234567890",
    "-0.0",
    "1E+2",
    "1e999",
    "0.1000000000000000055511151231257827",
    "9007199254740993",
    "7",
    "null",
    "true",
    r#""\u00e9\/""#,
    r#""😀""#,
    r#""\udead""#,
    r#""{""#,
];
const NAMES: [&str; 8] = ["b", "a", "10", "2", r"\u0063", "__proto__", "", "toJSON"];

/// Appends a random value to `before`, and the same to `after` but for one scalar, whose path is `path`.
fn grow(rng: &mut Rng, depth: u32, texts: &mut [String; 2], mut path: Option<&mut String>) {
    let push = |texts: &mut [String; 2], part: &str| texts.iter_mut().for_each(|text| text.push_str(part));
    if depth == 0 {
        // A long member is read only if the script touches it.
        let long = format!("{:?}", "x".repeat(300));
        let scalar = SCALARS.get(rng.usize(..=SCALARS.len())).copied().unwrap_or(&long);
        texts[0].push_str(scalar);
        return texts[1].push_str(if path.is_some() { r#""new""# } else { scalar });
    }
    let (mut names, is_object, count) = (NAMES, rng.bool(), rng.usize(1..5));
    let chosen = rng.usize(..count);
    rng.shuffle(&mut names);
    push(texts, if is_object { "{" } else { "[" });
    for (index, name) in names.iter().enumerate().take(count) {
        let key = if is_object { format!("\"{name}\"") } else { index.to_string() };
        push(texts, if index > 0 { "," } else { "" });
        push(texts, &if is_object { format!("{key}:") } else { String::new() });
        let mut path = path.as_deref_mut().filter(|_| index == chosen);
        path.iter_mut().for_each(|path| path.push_str(&format!("[{key}]")));
        let below = rng.u32(..depth);
        grow(rng, below, texts, path);
    }
    push(texts, if is_object { "}" } else { "]" });
}

#[test]
fn changing_one_member_leaves_every_other_byte() {
    let mut rng = Rng::with_seed(18);
    for _ in 0..300 {
        let (mut texts, mut path) = (Default::default(), String::new());
        grow(&mut rng, 4, &mut texts, Some(&mut path));
        let [before, after] = texts;
        assert_eq!(run(&format!("d{path} = 'new'; return d"), &before), Ok(after), "{path} in {before}");
    }
}

#[test]
fn decimal_agrees_with_the_rust_sdks() -> Result<()> {
    let mut rng = Rng::with_seed(2);
    let mut number = || {
        let (whole, fraction) =
            (rng.i128(..) >> rng.u32(20..128), ["", ".5", ".50", ".125", ".0049"][rng.usize(..5)]);
        format!("{whole}{fraction}{}", ["", "", "e3", "E-2"][rng.usize(..4)])
    };
    let pairs = Vec::from_iter((0..500).map(|_| [number(), number()]));
    let mut expected = Vec::new();
    for [a, b] in &pairs {
        let (a, b): (Decimal, Decimal) = (a.parse()?, b.parse()?);
        let mut results = vec![a.add(&b)?, a.sub(&b)?, a.mul(&b)?];
        use Rounding::*;
        for mode in [HalfEven, HalfUp, Down, Up, Floor, Ceiling] {
            results.extend([a.round(0, mode)?, a.round(2, mode)?]);
            results.extend(a.div(&b, 3, mode)?);
        }
        expected.push(format!("{} {results:?}", a.cmp(&b) as i8));
    }
    let body = r#"return d.map(([text, b]) => {
        const a = new Decimal(text), modes = ["half-even", "half-up", "down", "up", "floor", "ceiling"];
        const rounded = modes.flatMap(mode => [a.round(0, mode), a.round(2, mode), ...new Decimal(b).eq(0) ? [] : [a.div(b, 3, mode)]]);
        return `${a.cmp(b)} [${[a.add(b), a.sub(b), a.mul(b), ...rounded].join(", ")}]`;
    })"#;
    let got = run(body, &serde_json::to_string(&pairs)?).map_err(streaming_hub_sdk::Error::msg)?;
    assert_eq!(serde_json::from_str::<Vec<String>>(&got)?, expected);
    for (body, why) in [
        ("new Decimal('1e999999999').add(1)", "digits"),
        ("new Decimal(undefined)", "not a decimal number"),
        ("new Decimal(1).round(2, 'nearest')", "half-even"),
        ("new Decimal(1).div('0.00', 2)", "by zero"),
        ("new Decimal(1).div(3)", "places"),
    ] {
        assert!(run(body, "0").is_err_and(|error| error.contains(why)), "{body}");
    }
    Ok(())
}
