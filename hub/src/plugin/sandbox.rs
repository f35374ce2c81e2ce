//! Loads plugins and calls them, each call in a fresh instance. Calls block: see [`super::threads`].

use std::time::Instant;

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
    wit,
};
use crate::{
    config::Plugins, event::MAX_ATTRIBUTE_BYTES, manifest::one_line, subscription::Hook,
    telemetry::seconds_histogram,
};

/// A compiled and linked plugin.
pub struct Module {
    linked: InstancePre<CallState>,
    exports: Exports,
}

impl Module {
    pub fn hooks(&self) -> Vec<Hook> {
        self.exports.hooks()
    }

    pub fn code_bytes(&self) -> usize {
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

    pub async fn load(&self, wasm: &[u8]) -> Result<Module, LoadError> {
        let component = compile::compile(&self.engine, &self.settings, wasm).await?;
        let linked = self.linker.instantiate_pre(&component).map_err(|error| {
            let why = one_line(&format!("{error:#}"));
            LoadError::Invalid(format!("its imports do not fit the hub's WIT: {why}"))
        })?;
        let exports = Exports::find(&linked).map_err(|why| LoadError::Invalid(why.into()))?;
        Ok(Module { linked, exports })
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
        let output_bytes = self.max_data + 16 * MAX_ATTRIBUTE_BYTES;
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
