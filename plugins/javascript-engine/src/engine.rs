//! Compiles a module, and calls one of its functions.

use std::{cell::RefCell, mem::forget};

use rquickjs::{
    Coerced, Context, Error, Module, Runtime, WriteOptions, function::Rest, promise::MaybePromise,
};

use crate::{Ctx, Json, Object, Value, globals, read::Reader, write::Writer};

type Result<T, E = Error> = std::result::Result<T, E>;

/// The name of the script in a stack.
const FILE: &str = "script.js";

/// Less than the 1 MiB that the linker gives the stack, so that QuickJS notices first.
const STACK_BYTES: usize = 768 << 10;

/// Only cycles need the collector. It would touch the whole snapshot, so small calls go without it.
const COLLECT_AFTER_BYTES: usize = 4 << 20;

pub struct Engine {
    runtime: Runtime,
    ctx: Ctx,
    reader: &'static Reader,
    /// Those of the script, once its top level has run.
    exports: RefCell<Option<Object>>,
    /// The promises that were rejected and have no handler, each with its reason.
    rejected: &'static RefCell<Vec<(Value, Value)>>,
}

#[derive(Default)]
pub struct Call<'a> {
    /// Empty if the script is loaded already.
    pub bytecode: &'a [u8],
    pub name: &'a str,
    /// Valid JSON.
    pub arguments: &'a [&'static str],
    /// Becomes the member `body` of the last argument.
    pub body: Option<&'static [u8]>,
    /// In milliseconds since 1970.
    pub now: f64,
    /// Where the comma before the first argument's last member is, if that is known. It spares a scan.
    pub last_member_at: Option<usize>,
    /// The result is a new version of the first argument, and keeps the text of whatever has not changed.
    pub rewrites: bool,
}

#[allow(unsafe_code)]
impl Engine {
    pub fn new() -> Self {
        let runtime = Runtime::new().expect("there is memory for a runtime");
        runtime.set_max_stack_size(STACK_BYTES);
        let context = Context::full(&runtime).expect("there is memory for a context");
        // SAFETY: the context is never freed, and only this thread uses it.
        let ctx: Ctx = unsafe { Ctx::from_raw(context.as_raw()) };
        forget(context);

        let rejected: &RefCell<Vec<_>> = Box::leak(Box::default());
        let owner = ctx.clone();
        runtime.set_host_promise_rejection_tracker(Some(Box::new(move |_, promise, reason, is_handled| {
            let keep = |value: rquickjs::Value<'_>| {
                // SAFETY: the value's reference passes to the same context, under its longer lifetime.
                let kept = unsafe { Value::from_raw(owner.clone(), value.as_raw()) };
                forget(value);
                kept
            };
            let (promise, reason) = (keep(promise), keep(reason));
            rejected.borrow_mut().retain(|(known, _)| *known != promise);
            if !is_handled {
                rejected.borrow_mut().push((promise, reason));
            }
        })));

        let install = || {
            globals::install(&ctx)?;
            let reader = Reader::new(&ctx)?;
            globals::install_console(reader).map(|()| reader)
        };
        let reader = install().map_err(|error| explain(&ctx, &error)).expect("the globals have no fault");
        Self { runtime, ctx, reader, exports: RefCell::default(), rejected }
    }

    /// `used` is at least the bytes that are in use.
    pub fn collect_garbage(&self, used: usize) {
        self.runtime.run_gc();
        self.runtime.set_gc_threshold(used + COLLECT_AFTER_BYTES);
    }

    /// The bytecode keeps the source, which a function's `toString` shows.
    pub fn compile(&self, source: &str) -> Result<Vec<u8>, String> {
        self.run(|| Module::declare(self.ctx.clone(), FILE, source)?.write(WriteOptions::default()))
    }

    /// Runs the module's top level, and returns the names of the functions that it exports.
    pub fn load(&self, bytecode: &[u8]) -> Result<Vec<String>, String> {
        self.run(|| {
            let exports: Vec<(String, Value)> = self.exports(bytecode)?.props().collect::<Result<_>>()?;
            let functions = exports.into_iter().filter(|(_, value)| value.is_function());
            Ok(functions.map(|(name, _)| name).collect())
        })
    }

    /// An export that is no function is its own result.
    pub fn call(&self, call: &Call) -> Result<String, String> {
        self.run(|| {
            let first = Json::unchecked(call.arguments[0]);
            globals::begin(call.now, first.raw());
            let export: Value = self.exports(call.bytecode)?.get(call.name)?;
            let Some(function) = export.as_function() else { return Writer::json(self.reader, export, None) };

            self.reader.keep_origins(call.rewrites);
            let mut arguments = vec![match call.last_member_at {
                Some(at) => self.reader.object_split_at(first, at)?,
                None => self.reader.value(first)?,
            }];
            for text in &call.arguments[1..] {
                arguments.push(self.reader.value(Json::unchecked(text))?);
            }

            if let Some((body, last)) = call.body.zip(arguments.last().and_then(Value::as_object)) {
                last.set("body", globals::readable_bytes(&self.ctx, body)?)?;
            }
            let result: Value = function.call::<_, MaybePromise>((Rest(arguments.clone()),))?.finish()?;
            // The instance is thrown away next, which is quicker than freeing each value.
            forget((arguments, result.clone()));
            Writer::json(self.reader, result, Some(first).filter(|_| call.rewrites))
        })
    }

    fn exports(&self, bytecode: &[u8]) -> Result<Object> {
        if let Some(exports) = self.exports.borrow().clone() {
            return Ok(exports);
        }
        // SAFETY: the hub passes only what `compile` returned, and never stores or accepts bytecode.
        let (module, done) = unsafe { Module::load(self.ctx.clone(), bytecode) }?.eval()?;
        done.finish::<()>()?;
        Ok(self.exports.borrow_mut().insert(module.namespace()?).clone())
    }

    /// As on Node, the work fails if it leaves a promise rejected that nothing waits for.
    fn run<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T, String> {
        let result = work().map_err(|error| explain(&self.ctx, &error))?;
        self.ctx.drain_jobs().map_err(|_| "a task that it queued has failed")?;
        match self.rejected.take().first() {
            Some((_, reason)) => {
                Err(format!("nothing awaits a promise that failed with {}", describe(reason)))
            }
            None => Ok(result),
        }
    }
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
