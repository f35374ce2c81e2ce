//! What a script has beside the language: `Decimal`, `console`, and a `Math.random` that repeats.

use std::cell::Cell;

use rquickjs::{Coerced, Ctx, Function, Module, Object, Result, Value, function::Rest};

use crate::{read::Reader, write::Writer};

const DECIMAL: &str = include_str!("../../../sdk/js/decimal.js");

/// QuickJS makes each built-in function on its first use. Those that this uses are in the snapshot.
const WARM_UP: &str =
    r#"new Decimal("1.50").mul(2).round(2).gte(1); [""].map(String).includes("".toLowerCase())"#;

thread_local!(static SEED: Cell<u64> = const { Cell::new(0) });

pub fn install(ctx: &Ctx<'_>) -> Result<()> {
    let (globals, console) = (ctx.globals(), Object::new(ctx.clone())?);
    let (module, done) = Module::declare(ctx.clone(), "decimal.js", DECIMAL)?.eval()?;
    done.finish::<()>()?;
    globals.set("Decimal", module.get::<_, Value>("Decimal")?)?;
    for level in ["log", "debug", "info", "warn", "error"] {
        console.set(level, Function::new(ctx.clone(), log)?)?;
    }
    globals.set("console", console)?;
    globals.get::<_, Object>("Math")?.set("random", Function::new(ctx.clone(), random)?)?;
    ctx.eval(WARM_UP)
}

/// Every call starts from one snapshot, so without this every event would get the same numbers.
pub fn seed_random(input: &[u8]) {
    let (words, rest) = input.as_chunks();
    let words =
        words.iter().map(|word| u64::from_le_bytes(*word)).chain(rest.iter().map(|byte| u64::from(*byte)));
    SEED.set(
        words.fold(0, |hash: u64, word| (hash.rotate_left(5) ^ word).wrapping_mul(0x517c_c1b7_2722_0a95)),
    );
}

fn random() -> f64 {
    let mut generator = fastrand::Rng::with_seed(SEED.get());
    let number = generator.f64();
    SEED.set(generator.get_seed());
    number
}

/// Writes data as JSON, and anything else as its text.
fn log<'js>(ctx: Ctx<'js>, Rest(values): Rest<Value<'js>>) -> Result<()> {
    let reader = Reader::new(&ctx, false)?;
    let show = |value: Value<'js>| {
        if value.is_object() && !value.is_error() && !value.is_function() {
            match Writer::json(&reader, value.clone(), None) {
                Ok(json) => return Ok(json),
                Err(_) => drop(ctx.catch()),
            }
        }
        value.get::<Coerced<rquickjs::String>>()?.to_string_lossy()
    };
    streaming_hub_sdk::log!("{}", values.into_iter().map(show).collect::<Result<Vec<_>>>()?.join(" "));
    Ok(())
}
