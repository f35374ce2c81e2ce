//! Loads plugins and calls them, each call in a fresh instance. Calls block: see [`super::threads`].

use std::time::Instant;

use opentelemetry::{
    KeyValue,
    metrics::{Counter, Histogram, Meter},
};
use wasmtime::{
    Engine, Store,
    component::{HasSelf, Instance, InstancePre, Linker},
};

use super::{
    LoadError, compile,
    engine::{self, Clock, ticks},
    limits::{State, explain},
    text::one_line,
    wit::{self, match_, transform, validate},
};
use crate::{
    config::Plugins,
    event::{Event, MAX_ATTRIBUTE_BYTES},
    manifest::{Finding, MAX_FINDINGS, Manifest},
    subscription::Hook,
    telemetry::seconds_histogram,
};

/// A compiled and linked plugin.
pub struct Module {
    linked: InstancePre<State>,
    matcher: Option<match_::GuestIndices>,
    transformer: Option<transform::GuestIndices>,
    validator: Option<validate::GuestIndices>,
}

impl Module {
    pub fn hooks(&self) -> Vec<Hook> {
        let hooks = [
            (Hook::Match, self.matcher.is_some()),
            (Hook::Transform, self.transformer.is_some()),
            (Hook::Validate, self.validator.is_some()),
        ];
        hooks.into_iter().filter_map(|(hook, exported)| exported.then_some(hook)).collect()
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

impl<T> Call<T> {
    pub fn map<U>(self, convert: impl FnOnce(T) -> U) -> Call<U> {
        Call { result: self.result.map(convert), log: self.log, fuel: self.fuel }
    }
}

pub struct Sandbox {
    engine: Engine,
    linker: Linker<State>,
    clock: Clock,
    pub settings: Plugins,
    max_data: usize,
    calls: Counter<u64>,
    duration: Histogram<f64>,
}

fn exported<T>(indices: &Option<T>) -> wasmtime::Result<&T> {
    indices.as_ref().ok_or_else(|| wasmtime::format_err!("it does not have this hook"))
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
            LoadError::Invalid(format!(
                "its imports do not fit the hub's WIT: {}",
                one_line(&format!("{error:#}"))
            ))
        })?;
        let module = Module {
            matcher: match_::GuestIndices::new(&linked).ok(),
            transformer: transform::GuestIndices::new(&linked).ok(),
            validator: validate::GuestIndices::new(&linked).ok(),
            linked,
        };
        if module.hooks().is_empty() {
            return Err(LoadError::Invalid(
                "it exports no hook: export `match`, `transform` or `validate` of streaming-hub:plugin@1.0.0, \
                 as the SDK's `export_match!` and its kin do"
                    .into(),
            ));
        }
        Ok(module)
    }

    fn call<T>(
        &self,
        module: &Module,
        label: &'static str,
        run: impl FnOnce(&mut Store<State>, &Instance) -> wasmtime::Result<Result<T, String>>,
    ) -> Call<T> {
        let (started, settings) = (Instant::now(), &self.settings);
        // Attributes take more room as the host's values than as text.
        let output_bytes = self.max_data + 16 * MAX_ATTRIBUTE_BYTES;
        let mut store = Store::new(&self.engine, State::new(settings));
        store.limiter(|state| state);
        store.set_hostcall_fuel(output_bytes);
        store.set_max_component_handles(1024);
        store.set_epoch_deadline(ticks(settings.time));
        self.clock.wind();
        let outcome = store.set_fuel(settings.fuel).and_then(|()| module.linked.instantiate(&mut store));
        let outcome = outcome.and_then(|instance| run(&mut store, &instance));

        let fuel = settings.fuel - store.get_fuel().unwrap_or_default();
        let log = store.into_data().log;
        let result = match outcome {
            Ok(answer) => answer.map_err(|message| one_line(&message)),
            Err(error) => Err(explain(&error, settings, &log, output_bytes)),
        };
        let labels = [
            KeyValue::new("hook", label),
            KeyValue::new("outcome", if result.is_ok() { "ok" } else { "error" }),
        ];
        self.calls.add(1, &labels);
        self.duration.record(started.elapsed().as_secs_f64(), &labels[..1]);
        Call { result, log, fuel }
    }

    /// Starts an instance and checks the types of its hooks, without calling one.
    pub fn probe(&self, module: &Module) -> Call<()> {
        self.call(module, "check", |store, instance| {
            module.matcher.as_ref().map(|hook| hook.load(&mut *store, instance)).transpose()?;
            module.transformer.as_ref().map(|hook| hook.load(&mut *store, instance)).transpose()?;
            module.validator.as_ref().map(|hook| hook.load(&mut *store, instance)).transpose()?;
            Ok(Ok(()))
        })
    }

    pub fn check_config(&self, module: &Module, hook: Hook, config: &str) -> Call<()> {
        self.call(module, "check", |store, instance| match hook {
            Hook::Match => {
                exported(&module.matcher)?.load(&mut *store, instance)?.call_check_config(store, config)
            }
            Hook::Transform => {
                exported(&module.transformer)?.load(&mut *store, instance)?.call_check_config(store, config)
            }
            Hook::Validate => {
                exported(&module.validator)?.load(&mut *store, instance)?.call_check_config(store, config)
            }
        })
    }

    pub fn matches(&self, module: &Module, event: &Event, config: &str) -> Call<bool> {
        self.call(module, "match", |store, instance| {
            exported(&module.matcher)?.load(&mut *store, instance)?.call_matches(store, &event.into(), config)
        })
    }

    pub fn transform(&self, module: &Module, event: &Event, config: &str) -> Call<Event> {
        self.call(module, "transform", |store, instance| {
            let hook = exported(&module.transformer)?.load(&mut *store, instance)?;
            // An event that is already stored is not refused for a limit that was lowered since.
            let max_data = self.max_data.max(event.data().map_or(0, |data| data.len()));
            let refuse = |error| format!("its output was refused: {error}");
            Ok(hook
                .call_transform(store, &event.into(), config)?
                .and_then(|new| new.replacing(event, max_data).map_err(refuse)))
        })
    }

    pub fn validate(
        &self,
        module: &Module,
        new: &Manifest,
        previous: Option<&Manifest>,
        config: &str,
    ) -> Call<Vec<Finding>> {
        self.call(module, "validate", |store, instance| {
            let hook = exported(&module.validator)?.load(&mut *store, instance)?;
            let findings =
                hook.call_validate(store, &new.into(), previous.map(Into::into).as_ref(), config)?;
            Ok(findings.map(|mut findings| {
                // Errors first, so that the cut never turns a refusal into an acceptance.
                if findings.len() > MAX_FINDINGS {
                    findings.sort_by_key(|finding| finding.severity != validate::Severity::Error);
                }
                findings.into_iter().take(MAX_FINDINGS).map(Finding::from).collect()
            }))
        })
    }
}
