//! Loads plugins and calls them, each call in a fresh instance. Calls block: see [`super::threads`].

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use chrono::{DateTime, Utc};
use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, Meter},
};
use wasmtime::{
    Engine, Store, Trap, UpdateDeadline,
    component::{HasSelf, Linker},
};

use super::{
    compile::{self, LoadError},
    engine::{self, Clock, ticks},
    hooks::{Component, Guest, Kind},
    javascript::{self, Image, JavaScript},
    limits::{CallState, explain},
    script::{ENGINE_FILE, NO_ENGINE, Script},
    snapshots::Snapshots,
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

/// Attributes take more room as the host's values than as text.
const ATTRIBUTE_ROOM: usize = 16 * MAX_ATTRIBUTE_BYTES;

/// JSON may take this many bytes for one of text.
const LONGEST_ESCAPE: usize = 6;

/// A compiled plugin.
pub enum Module {
    Component(Component),
    Script(Script),
}

impl Module {
    pub fn hooks(&self) -> Vec<Hook> {
        match self {
            Self::Component(component) => component.hooks(),
            Self::Script(script) => script.hooks(),
        }
    }

    pub fn is_script(&self) -> bool {
        matches!(self, Self::Script(_))
    }

    pub fn code_bytes(&self) -> usize {
        match self {
            Self::Component(component) => {
                let image = component.linked.component().image_range();
                image.end.addr() - image.start.addr()
            }
            Self::Script(script) => SCRIPT_BYTES + script.bytecode.len(),
        }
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
    snapshots: Snapshots,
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
            snapshots: Snapshots::new(settings.snapshot_bytes()),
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
        let component = compile::component(&self.engine, &self.settings, wasm).await?;
        let linked = self.linker.instantiate_pre(&component).map_err(|error| {
            let why = one_line(&format!("{error:#}"));
            LoadError::Invalid(format!("its imports do not fit the hub's WIT: {why}"))
        })?;
        Component::new(linked).map(Module::Component).map_err(|why| LoadError::Invalid(why.into()))
    }

    /// Compiles the JavaScript engine, for [`Self::load_script`].
    pub async fn load_engine(&self) -> Result<Arc<JavaScript>, LoadError> {
        let path = self.settings.dir.as_ref().map(|dir| dir.join(ENGINE_FILE)).filter(|path| path.is_file());
        let path = path.ok_or_else(|| LoadError::Invalid(NO_ENGINE.into()))?;
        let failed = |why: &dyn ToString| LoadError::Internal(format!("{ENGINE_FILE}: {}", why.to_string()));
        let wasm = tokio::fs::read(path).await.map_err(|error| failed(&error))?;
        if !javascript::is_engine(&wasm) {
            return Err(failed(&"it is not this hub's: use the one that was built with it"));
        }

        let (code, memory) = javascript::split(&wasm).map_err(|error| failed(&error))?;
        let compile_bytes = self.settings.compile_bytes.max(ENGINE_COMPILE_BYTES);
        let limits = Plugins { compile_time: ENGINE_COMPILE_TIME, compile_bytes, ..self.settings.clone() };
        let code =
            compile::core_module(&self.engine, &limits, &code).await.map_err(|error| failed(&error))?;
        JavaScript::new(&self.engine, code, &memory).map(Arc::new).map_err(|error| failed(&error))
    }

    /// Compiles a script, and runs its top level to find any fault there. This blocks as a call does.
    pub fn load_script(&self, engine: &Arc<JavaScript>, source: &[u8]) -> Result<Module, LoadError> {
        self.check_size(source)?;
        let source = str::from_utf8(source)
            .map_err(|_| LoadError::Invalid("this is not WebAssembly, nor JavaScript in UTF-8".into()))?;
        let invalid = |why: &str| LoadError::Invalid(format!("the script does not load: {why}"));

        // Bytecode is bounded by the call's memory.
        let compiled = self.limited(Utc::now(), usize::MAX, |store| {
            engine.start(store, &engine.blank)?.compile(store, source)
        });
        let bytecode = compiled.result.map_err(|why| invalid(&why))?;
        let loaded = self.limited(Utc::now(), self.script_output_bytes(), |store| {
            engine.start(store, &engine.blank)?.load(store, &bytecode)
        });
        let functions = loaded.result.map_err(|why| invalid(&why))?;
        Script::new(engine.clone(), bytecode, functions, loaded.fuel).map(Module::Script).map_err(invalid)
    }

    fn check_size(&self, file: &[u8]) -> Result<(), LoadError> {
        match self.settings.file_bytes {
            most if file.len() > most => {
                Err(LoadError::Invalid(format!("a plugin's file may be {most} bytes at most")))
            }
            _ => Ok(()),
        }
    }

    /// Gives `run` a new instance of the module, whose clock stands at `now`.
    /// `hook` labels the metrics, and is `None` for a check of types or of a config.
    pub fn call<T>(
        &self,
        module: &Module,
        hook: Option<Hook>,
        now: DateTime<Utc>,
        run: impl FnOnce(&mut Guest) -> wasmtime::Result<T>,
    ) -> Call<T> {
        let (started, max_data) = (Instant::now(), self.max_data);
        let call = match module {
            Module::Component(component) => self.limited(now, ATTRIBUTE_ROOM + max_data, |store| {
                let kind = Kind::Component(component, component.linked.instantiate(&mut *store)?);
                run(&mut Guest { store, kind, max_data })
            }),
            Module::Script(script) => {
                let snapshot = self.snapshot_of(script, now);
                self.limited(now, self.script_output_bytes(), |store| {
                    let instance =
                        script.engine.start(store, snapshot.as_ref().unwrap_or(&script.engine.blank))?;
                    let kind = Kind::Script { script, instance, is_loaded: snapshot.is_some() };
                    run(&mut Guest { store, kind, max_data })
                })
            }
        };

        let labels = [
            KeyValue::new("hook", hook.map_or("check", Hook::as_str)),
            KeyValue::new("outcome", if call.result.is_ok() { "ok" } else { "error" }),
        ];
        self.calls.add(1, &labels);
        self.duration.record(started.elapsed().as_secs_f64(), &labels[..1]);
        call
    }

    fn script_output_bytes(&self) -> usize {
        ATTRIBUTE_ROOM + (LONGEST_ESCAPE * self.max_data).max(self.settings.file_bytes)
    }

    fn snapshot_of(&self, script: &Script, now: DateTime<Utc>) -> Option<Image> {
        let take = |store: &mut Store<CallState>| {
            let instance = script.engine.start(store, &script.engine.blank)?;
            instance.load(store, &script.bytecode)?;
            let memory = instance
                .snapshot(store)?
                .filter(|memory| memory.len() as u64 <= self.settings.snapshot_bytes() / 2);
            memory.map(|memory| Image::new(&self.engine, memory)).transpose()
        };
        self.snapshots.get(script.candidate.as_ref()?, || {
            self.limited(now, self.script_output_bytes(), take).result.ok()?
        })
    }

    /// Gives `run` a store for one instance, under the limits on fuel, time and memory.
    fn limited<T>(
        &self,
        now: DateTime<Utc>,
        output_bytes: usize,
        run: impl FnOnce(&mut Store<CallState>) -> wasmtime::Result<T>,
    ) -> Call<T> {
        let settings = &self.settings;
        let mut store = Store::new(&self.engine, CallState::new(settings, now, output_bytes));
        store.limiter(|state| state);
        store.set_hostcall_fuel(output_bytes);
        store.set_max_component_handles(1024);
        let time = ticks(settings.time);
        store.set_epoch_deadline(time);
        store.epoch_deadline_callback(move |mut store| {
            match std::mem::take(&mut store.data_mut().has_waited) {
                true => Ok(UpdateDeadline::Continue(time)),
                false => Err(Trap::Interrupt.into()),
            }
        });
        self.clock.keep_ticking();
        let outcome = store.set_fuel(settings.fuel).and_then(|()| run(&mut store));

        let fuel = settings.fuel - store.get_fuel().unwrap_or_default();
        let state = store.into_data();
        let result = outcome.map_err(|error| explain(&error, settings, &state));
        Call { result, log: state.log, fuel }
    }
}
