//! What a script has beside the language. Most of it is JavaScript, and this is the part that cannot be.

use std::cell::Cell;

use rquickjs::{
    Coerced, Function, Module, Result, TypedArray,
    function::{Opt, Rest},
    object::Property,
};

use crate::{Ctx, Object, Value, hub, read::Reader, write::Writer};

type Bytes = TypedArray<'static, u8>;
type Text = Coerced<rquickjs::String<'static>>;

/// The modules' names are their paths, so that they import each other here as they do for the type checker.
macro_rules! modules {
    ($($path:literal),*) => { [$(($path, include_str!(concat!("../../../", $path)))),*] };
}

/// Each comes after those that it imports.
const MODULES: [(&str, &str); 8] = modules![
    "sdk/js/decimal.js",
    "sdk/js/clone.js",
    "sdk/js/dates.js",
    "sdk/js/locales.js",
    "sdk/js/globals.js",
    "plugins/javascript-engine/src/js/sort.js",
    "plugins/javascript-engine/src/js/text.js",
    "plugins/javascript-engine/src/js/prelude.js"
];

thread_local! {
    /// In milliseconds since 1970.
    static NOW: Cell<f64> = const { Cell::new(0.0) };
    /// What `Math.random` is seeded from, until it is first called.
    static SEED_TEXT: Cell<Option<&'static str>> = const { Cell::new(None) };
    static SEED: Cell<u64> = const { Cell::new(0) };
    /// Whether the script has yet to read the clock, draw a random number or log.
    static IS_REPEATABLE: Cell<bool> = const { Cell::new(true) };
}

/// Installs all but `console`, which needs `Decimal` to be there first.
pub fn install(ctx: &Ctx) -> Result<()> {
    let host = Object::new(ctx.clone())?;
    host.set("digest", Function::new(ctx.clone(), digest)?)?;
    host.set("zoneOffset", Function::new(ctx.clone(), zone_offset)?)?;
    host.set("mayRound", Function::new(ctx.clone(), may_round)?)?;
    host.set("passingTime", Function::new(ctx.clone(), || NOW.get())?)?;
    host.set("encode", Function::new(ctx.clone(), encode)?)?;
    host.set("decode", Function::new(ctx.clone(), decode)?)?;
    ctx.globals().get::<_, Object>("Math")?.set("random", Function::new(ctx.clone(), random)?)?;

    let mut exports = None;
    for (name, source) in MODULES {
        let (module, done) = Module::declare(ctx.clone(), name, source)?.eval()?;
        done.finish::<()>()?;
        exports = Some(module);
    }
    exports.expect("there are modules").get::<_, Function>("start")?.call((host,))
}

pub fn install_console(reader: &'static Reader) -> Result<()> {
    let console = Object::new(reader.ctx.clone())?;
    for level in ["log", "debug", "info", "warn", "error"] {
        console.set(level, Function::new(reader.ctx.clone(), move |Rest(values)| log(reader, values))?)?;
    }
    reader.ctx.globals().set("console", console)
}

/// Sets a call's clock, and the text that seeds its random numbers.
pub fn begin(now: f64, input: &'static str) {
    NOW.set(now);
    SEED_TEXT.set(Some(input));
}

pub fn now() -> f64 {
    IS_REPEATABLE.set(false);
    NOW.get()
}

pub fn take_is_repeatable() -> bool {
    IS_REPEATABLE.replace(true)
}

fn random() -> f64 {
    IS_REPEATABLE.set(false);
    let mut generator = fastrand::Rng::with_seed(SEED_TEXT.take().map_or(SEED.get(), seed));
    let number = generator.f64();
    SEED.set(generator.get_seed());
    number
}

fn seed(input: &str) -> u64 {
    let (words, rest) = input.as_bytes().as_chunks();
    let words =
        words.iter().map(|word| u64::from_le_bytes(*word)).chain(rest.iter().map(|byte| u64::from(*byte)));
    words.fold(0, |hash: u64, word| (hash.rotate_left(5) ^ word).wrapping_mul(0x517c_c1b7_2722_0a95))
}

/// Writes data as JSON, and anything else as its text.
fn log(reader: &'static Reader, values: Vec<Value>) -> Result<()> {
    IS_REPEATABLE.set(false);
    let show = |value: Value| {
        if value.is_object() && !value.is_error() && !value.is_function() {
            match Writer::json(reader, value.clone(), None) {
                Ok(json) => return Ok(json),
                Err(_) => drop(reader.ctx.catch()),
            }
        }
        value.get::<Text>()?.to_string_lossy()
    };
    hub::log(&values.into_iter().map(show).collect::<Result<Vec<_>>>()?.join(" "));
    Ok(())
}

fn digest(ctx: Ctx, algorithm: String, data: Bytes, Opt(key): Opt<Bytes>) -> Result<Bytes> {
    let mut output = vec![0; if algorithm == "sha512" { 64 } else { 32 }];
    hub::digest(&contents(&data), key.as_ref().map(contents).as_deref(), &mut output);
    Bytes::new_copy(ctx, output)
}

fn zone_offset(zone: Text, milliseconds: f64) -> Result<f64> {
    Ok(hub::zone_offset(&zone.to_string_lossy()?, milliseconds))
}

/// A float tells apart all decimals of 15 digits, unless the exponent is near 308.
fn may_round(json: Text) -> Result<bool> {
    let json = json.to_string_lossy()?;
    let is_risky = |piece: &[u8]| match piece.trim_ascii() {
        number @ [b'-' | b'0'..=b'9', ..] => {
            number.len() > 15 || number.iter().any(|byte| byte | 0x20 == b'e')
        }
        _ => false,
    };
    Ok(json.as_bytes().split(|byte| matches!(byte, b':' | b',' | b'[')).any(is_risky))
}

/// Bytes whose text is what they say in UTF-8, and not a list of numbers.
pub fn readable_bytes(ctx: &Ctx, contents: &'static [u8]) -> Result<Bytes> {
    let bytes = Bytes::new_copy(ctx.clone(), contents)?;
    let to_text = Function::new(ctx.clone(), || String::from_utf8_lossy(contents).into_owned())?;
    bytes.as_object().prop("toString", Property::from(to_text).writable().configurable())?;
    Ok(bytes)
}

fn encode(ctx: Ctx, text: Text) -> Result<Bytes> {
    Bytes::new_copy(ctx, text.to_string_lossy()?)
}

fn decode(bytes: Bytes, is_fatal: bool) -> Option<String> {
    let bytes = contents(&bytes);
    if is_fatal { String::from_utf8(bytes).ok() } else { Some(String::from_utf8_lossy(&bytes).into_owned()) }
}

fn contents(bytes: &Bytes) -> Vec<u8> {
    #[allow(unsafe_code)]
    // SAFETY: no script runs while the bytes are copied.
    bytes.as_raw().map_or(Vec::new(), |bytes| unsafe { bytes.as_ref() }.to_vec())
}
