//! Compiles a module, and calls one of its functions.

use std::mem::ManuallyDrop;

use rquickjs::{
    Coerced, Context, Ctx, Error, Function, Module, Object, Runtime, Value, WriteOptions, function::Rest,
    promise::MaybePromise,
};

use crate::{globals, read::Reader, write::Writer};

type Result<T, E = Error> = std::result::Result<T, E>;

/// The name of the script in a stack.
const FILE: &str = "script.js";

/// Less than the 1 MiB that the linker gives the stack, so that QuickJS notices first.
const STACK_BYTES: usize = 768 << 10;

/// Only cycles need the collector. It would touch the whole snapshot, so small calls go without it.
const COLLECT_AFTER_BYTES: usize = 4 << 20;

pub struct Engine(Context);

impl Engine {
    pub fn new() -> Self {
        let runtime = Runtime::new().expect("there is memory for a runtime");
        runtime.set_max_stack_size(STACK_BYTES);
        runtime.set_gc_threshold(COLLECT_AFTER_BYTES);
        let engine = Self(Context::full(&runtime).expect("there is memory for a context"));
        engine.run(globals::install).expect("the globals have no fault");
        engine
    }

    /// Also runs the module's top level, so that a fault there is found on upload.
    pub fn compile(&self, source: &str) -> Result<(Vec<u8>, Vec<String>), String> {
        self.run(|ctx| {
            let module = Module::declare(ctx.clone(), FILE, source)?;
            let bytecode = module.write(WriteOptions { strip_source: true, ..WriteOptions::default() })?;
            let exports: Vec<(String, Value)> = evaluate(module)?.props().collect::<Result<_>>()?;
            let functions = exports.into_iter().filter(|(_, value)| value.is_function());
            Ok((bytecode, functions.map(|(name, _)| name).collect()))
        })
    }

    pub fn call(
        &self,
        bytecode: &[u8],
        name: &str,
        json: &[Vec<u8>],
        rewrites: bool,
    ) -> Result<String, String> {
        self.run(|ctx| {
            // The arguments are read before any of the script runs, so it cannot change how that goes.
            let mut reader = Reader::new(ctx, rewrites)?;
            let arguments: Vec<_> = json.iter().map(|json| reader.document(json)).collect::<Result<_>>()?;
            globals::seed_random(&json[0]);
            #[allow(unsafe_code)]
            // SAFETY: the hub passes only what `compile` returned, and never stores or accepts bytecode.
            let module = unsafe { Module::load(ctx.clone(), bytecode) }?;
            let function: Function = evaluate(module)?.get(name)?;
            let values = arguments.iter().map(|(value, _)| value.clone());
            let result: Value = function.call::<_, MaybePromise>((Rest(values.collect()),))?.finish()?;
            let json = Writer::json(&reader, result, Some(arguments[0].1).filter(|_| rewrites));
            // The instance is thrown away next, which is quicker than freeing each value.
            if cfg!(target_arch = "wasm32") {
                let _ = ManuallyDrop::new((arguments, reader));
            }
            json
        })
    }

    fn run<T>(&self, work: impl for<'js> FnOnce(&Ctx<'js>) -> Result<T>) -> Result<T, String> {
        self.0.with(|ctx| work(&ctx).map_err(|error| explain(&ctx, &error)))
    }
}

/// Returns the module's exports.
fn evaluate(module: Module<'_>) -> Result<Object<'_>> {
    let (module, done) = module.eval()?;
    done.finish::<()>()?;
    module.namespace()
}

fn explain(ctx: &Ctx, error: &Error) -> String {
    match error {
        Error::Exception => describe(&ctx.catch()),
        Error::WouldBlock => "it waits for a promise that never settles".into(),
        error => error.to_string(),
    }
}

/// What was thrown, and where.
fn describe(thrown: &Value) -> String {
    let text =
        thrown.get::<Coerced<String>>().map_or("it threw something that has no text".into(), |text| text.0);
    let Some(exception) = thrown.as_exception() else {
        let json = thrown.as_object().and_then(|_| thrown.ctx().json_stringify(thrown).ok()?);
        return json.and_then(|json| json.to_string().ok()).unwrap_or(text);
    };
    if text.starts_with("ReferenceError: could not load module") {
        return format!(
            "{text}: a script can import nothing, so bundle it, as `esbuild --bundle --format=esm` does"
        );
    }
    let stack = exception.stack().unwrap_or_default();
    // A syntax error's only frame is a bare place.
    if let Some((line, column)) = stack.trim().strip_prefix("at script.js:").and_then(|at| at.split_once(':'))
    {
        return format!("{text} at line {line}, column {column}");
    }
    let frames = Vec::from_iter(stack.lines().map(str::trim).filter(|frame| frame.contains(FILE)));
    format!("{text} {}", frames.join(", "))
}
