//! Loads plugins and calls them, each call in a fresh instance. Calls block: see [`super::threads`].

use std::time::{Duration, Instant};

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, Meter},
};
use wasmtime::{
    Engine, Store,
    component::{HasSelf, InstancePre, Linker},
};

use super::{
    compile::{self, LoadError},
    engine::{self, Clock, ticks},
    hooks::{Exports, Guest},
    limits::{CallState, explain},
    script::{ENGINE_FILE, NO_ENGINE, Script},
    wit,
};
use crate::{
    config::Plugins, event::MAX_ATTRIBUTE_BYTES, manifest::one_line, subscription::Hook,
    telemetry::seconds_histogram,
};

/// The JavaScript engine is the operator's own file, so it is not held to the limits for tenants' files.
const ENGINE_COMPILE_TIME: Duration = Duration::from_secs(300);
const ENGINE_COMPILE_BYTES: usize = 256 << 20;

/// What a script takes in the cache, beside its bytecode.
const SCRIPT_BYTES: usize = 1024;

/// JSON may take this many bytes for one of text.
const LONGEST_ESCAPE: usize = 6;

/// A compiled and linked plugin.
pub struct Module {
    linked: InstancePre<CallState>,
    exports: Exports,
}

impl Module {
    pub fn hooks(&self) -> Vec<Hook> {
        self.exports.hooks()
    }

    pub fn is_script(&self) -> bool {
        matches!(self.exports, Exports::Script(_))
    }

    pub fn code_bytes(&self) -> usize {
        if let Exports::Script(script) = &self.exports {
            return SCRIPT_BYTES + script.bytecode.len();
        }
        let image = self.linked.component().image_range();
        image.end.addr() - image.start.addr()
    }
}

/// How a call went. An error is one line, for the plugin's owner.
pub struct Call<T> {
    pub result: Result<T, String>,
    pub log: String,
    pub fuel: u64,
}

pub struct Sandbox {
    engine: Engine,
    linker: Linker<CallState>,
    clock: Clock,
    pub settings: Plugins,
    max_data: usize,
    calls: Counter<u64>,
    duration: Histogram<f64>,
}

impl Sandbox {
    /// `calls` is how many may run at once.
    pub fn new(settings: &Plugins, max_data: usize, calls: usize, meter: &Meter) -> anyhow::Result<Self> {
        let fail = |error| anyhow::anyhow!("{error:#}");
        let engine = engine::new(settings, calls as u32).map_err(fail)?;
        let mut linker = Linker::new(&engine);
        wit::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |state| state).map_err(fail)?;
        Ok(Self {
            clock: Clock::start(&engine, settings.time),
            settings: settings.clone(),
            calls: meter.u64_counter("streaming_hub_plugin_calls_total").build(),
            duration: seconds_histogram(meter, "streaming_hub_plugin_call_seconds"),
            engine,
            linker,
            max_data,
        })
    }

    /// Compiles a component.
    pub async fn load(&self, wasm: &[u8]) -> Result<Module, LoadError> {
        self.check_size(wasm)?;
        let linked = self.link(&self.settings, wasm).await?;
        let exports = Exports::find(&linked).map_err(|why| LoadError::Invalid(why.into()))?;
        Ok(Module { linked, exports })
    }

    /// Compiles the JavaScript engine, for [`Self::load_script`].
    pub async fn load_engine(&self) -> Result<Module, LoadError> {
        let path = self.settings.dir.as_ref().map(|dir| dir.join(ENGINE_FILE)).filter(|path| path.is_file());
        let path = path.ok_or_else(|| LoadError::Invalid(NO_ENGINE.into()))?;
        let failed = |why: &dyn ToString| LoadError::Internal(format!("{ENGINE_FILE}: {}", why.to_string()));
        let wasm = tokio::fs::read(path).await.map_err(|error| failed(&error))?;
        let compile_bytes = self.settings.compile_bytes.max(ENGINE_COMPILE_BYTES);
        let limits = Plugins { compile_time: ENGINE_COMPILE_TIME, compile_bytes, ..self.settings.clone() };
        let linked = self.link(&limits, &wasm).await.map_err(|error| failed(&error))?;
        Ok(Module { linked, exports: Exports::Script(Script::default()) })
    }

    /// Compiles a script in a call to the engine, so this blocks as a call does.
    pub fn load_script(&self, engine: &Module, source: &[u8]) -> Result<Module, LoadError> {
        self.check_size(source)?;
        let source = str::from_utf8(source)
            .map_err(|_| LoadError::Invalid("this is not WebAssembly, nor JavaScript in UTF-8".into()))?;
        let compiled =
            self.call(engine, None, |guest| guest.engine().expect("it is the engine").compile(source));
        let script =
            compiled.result.map_err(|why| LoadError::Invalid(format!("the script does not load: {why}")))?;
        Ok(Module { linked: engine.linked.clone(), exports: Exports::Script(script) })
    }

    fn check_size(&self, file: &[u8]) -> Result<(), LoadError> {
        match self.settings.file_bytes {
            most if file.len() > most => {
                Err(LoadError::Invalid(format!("a plugin's file may be {most} bytes at most")))
            }
            _ => Ok(()),
        }
    }

    async fn link(&self, limits: &Plugins, wasm: &[u8]) -> Result<InstancePre<CallState>, LoadError> {
        let component = compile::compile(&self.engine, limits, wasm).await?;
        self.linker.instantiate_pre(&component).map_err(|error| {
            let why = one_line(&format!("{error:#}"));
            LoadError::Invalid(format!("its imports do not fit the hub's WIT: {why}"))
        })
    }

    /// Gives `run` a new instance of the module, under the limits on fuel, time and memory.
    /// `hook` labels the metrics, and is `None` for a check of types or of a config.
    pub fn call<T>(
        &self,
        module: &Module,
        hook: Option<Hook>,
        run: impl FnOnce(&mut Guest) -> wasmtime::Result<T>,
    ) -> Call<T> {
        let (started, settings) = (Instant::now(), &self.settings);
        // Attributes take more room as the host's values than as text.
        let output_bytes = 16 * MAX_ATTRIBUTE_BYTES
            + match module.exports {
                Exports::Component(_) => self.max_data,
                Exports::Script(_) => (LONGEST_ESCAPE * self.max_data).max(settings.file_bytes),
            };
        let mut store = Store::new(&self.engine, CallState::new(settings));
        store.limiter(|state| state);
        store.set_hostcall_fuel(output_bytes);
        store.set_max_component_handles(1024);
        store.set_epoch_deadline(ticks(settings.time));
        self.clock.keep_ticking();
        let outcome = store.set_fuel(settings.fuel).and_then(|()| module.linked.instantiate(&mut store));
        let outcome = outcome.and_then(|instance| {
            run(&mut Guest { exports: &module.exports, store: &mut store, instance, max_data: self.max_data })
        });

        let fuel = settings.fuel - store.get_fuel().unwrap_or_default();
        let log = store.into_data().log;
        let result = outcome.map_err(|error| explain(&error, settings, &log, output_bytes));
        let labels = [
            KeyValue::new("hook", hook.map_or("check", Hook::as_str)),
            KeyValue::new("outcome", if result.is_ok() { "ok" } else { "error" }),
        ];
        self.calls.add(1, &labels);
        self.duration.record(started.elapsed().as_secs_f64(), &labels[..1]);
        Call { result, log, fuel }
    }
}
