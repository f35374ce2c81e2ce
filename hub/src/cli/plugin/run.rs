//! `plugin run` and `plugin bench`.

use std::{
    path::{Path, PathBuf},
    time::Instant,
};

use anyhow::{Context, Result, anyhow, ensure};
use chrono::Utc;
use clap::Args;
use opentelemetry::metrics::{MeterProvider, noop::NoopMeterProvider};
use serde::Serialize;
use serde_json::value::{RawValue, to_raw_value};

use crate::{
    cli::input::{read_event, read_file},
    config::{Env, Limits, Plugins},
    event::Event,
    manifest::{Finding, Manifest},
    plugin::{Call, Module, Outgoing, ReceiverAnswer, Ruling, Sandbox},
    subscription::{Hook, Shape, Webhook, from_json, is_script},
};

#[derive(Args)]
pub struct RunArgs {
    /// The plugin's .wasm, or its script
    file: PathBuf,
    /// A structured CloudEvent, for any hook but validate; - is standard input
    #[arg(long, value_name = "FILE", required_unless_present = "manifest", conflicts_with = "manifest")]
    event: Option<PathBuf>,
    /// A receiver's answer, for response: {"status": 200, "headers": {}, "body": ""}
    #[arg(long, value_name = "FILE", requires = "event")]
    response: Option<PathBuf>,
    /// A manifest, for validate
    #[arg(long, value_name = "FILE")]
    manifest: Option<PathBuf>,
    /// The manifest that it would replace
    #[arg(long, value_name = "FILE", requires = "manifest", conflicts_with = "event")]
    previous: Option<PathBuf>,
    /// The plugin's config
    #[arg(long, value_name = "JSON", default_value = "{}")]
    config: String,
    /// Which hook to call, for a plugin that has several [default: the first of match, transform and request]
    #[arg(long)]
    hook: Option<Hook>,
}

enum HookInput {
    Match(Event),
    Transform(Event),
    Request(Event, Box<Webhook>, Outgoing),
    Response(ReceiverAnswer, Event),
    Validate(Manifest, Option<Manifest>),
}

enum HookOutput {
    Matches(bool),
    Event(Event),
    Request(Box<Shape>),
    Ruling(Option<Ruling>),
    Findings(Vec<Finding>),
}

struct LoadedPlugin {
    sandbox: Sandbox,
    module: Module,
    hook: Hook,
    input: HookInput,
    config: String,
}

#[derive(Serialize)]
struct RunReport {
    result: Option<Box<RawValue>>,
    log: String,
    fuel: u64,
    error: Option<String>,
}

impl HookInput {
    /// As if the event were sent whole to a webhook with no headers of its own.
    fn for_request(event: Event) -> Self {
        let webhook = from_json(br#"{"url": "https://example.com"}"#).expect("the webhook is valid");
        let body = event.to_structured().into();
        Self::Request(
            event,
            webhook,
            Outgoing { id: "msg_run".into(), timestamp: Utc::now().timestamp(), body },
        )
    }
}

impl RunArgs {
    async fn prepare(self) -> Result<LoadedPlugin> {
        let mut env = Env::of_process();
        super::set_plugin_defaults(&mut env);
        let settings = Some((Plugins::read(&mut env), Limits::read(&mut env)));
        let (plugins, limits) = env.finish(settings)?;
        serde_json::from_str::<&RawValue>(&self.config).context("--config is not JSON")?;
        let mut event = self.event.map(|path| read_event(&path, limits.data_bytes)).transpose()?;
        let mut answer = self.response.as_deref().map(read_answer).transpose()?;
        let wanted = self.hook.or(answer.is_some().then_some(Hook::Response));
        let mut manifest = self.manifest.as_deref().map(read_manifest).transpose()?;
        let mut previous = self.previous.as_deref().map(read_manifest).transpose()?;
        let sandbox = Sandbox::new(&plugins, limits.data_bytes, 1, &NoopMeterProvider::new().meter(""))?;
        let module = match read_file(&self.file)? {
            file if is_script(&file) => {
                sandbox.load_engine().await.and_then(|engine| sandbox.load_script(&engine, &file))
            }
            file => sandbox.load(&file).await,
        };
        let module = module.with_context(|| self.file.display().to_string())?;
        let hooks = module.hooks();
        // The first hook that was asked for and whose input was given.
        let mut wanted = hooks.iter().filter(|hook| wanted.is_none_or(|wanted| wanted == **hook));
        let found = wanted.find_map(|hook| {
            let input = match hook {
                Hook::Match => HookInput::Match(event.take()?),
                Hook::Transform => HookInput::Transform(event.take()?),
                Hook::Request => HookInput::for_request(event.take()?),
                Hook::Response => HookInput::Response(answer.take()?, event.take()?),
                Hook::Validate => HookInput::Validate(manifest.take()?, previous.take()),
            };
            Some((*hook, input))
        });
        let (hook, input) = found.with_context(|| {
            let hooks = hooks.iter().map(Hook::to_string).collect::<Vec<_>>().join(", ");
            format!(
                "this plugin has only: {hooks}. Validate takes --manifest, the others --event, and response --response too"
            )
        })?;
        Ok(LoadedPlugin { sandbox, module, hook, input, config: self.config })
    }

    /// Whatever goes wrong, a script finds it under `error`.
    pub async fn run(self) -> Result<()> {
        let Call { result, log, fuel } = match self.prepare().await {
            Ok(plugin) => plugin.checked_call(),
            Err(error) => Call { result: Err(format!("{error:#}")), log: String::new(), fuel: 0 },
        };
        let json = match &result {
            Ok(HookOutput::Matches(matches)) => Some(to_raw_value(matches)?),
            Ok(HookOutput::Event(event)) => Some(event.to_raw()),
            Ok(HookOutput::Request(shape)) => {
                let Shape { method, path, headers, .. } = &**shape;
                Some(to_raw_value(
                    &serde_json::json!({"method": method.as_str(), "path": path, "headers": headers}),
                )?)
            }
            Ok(HookOutput::Ruling(ruling)) => Some(to_raw_value(ruling)?),
            Ok(HookOutput::Findings(findings)) => Some(to_raw_value(findings)?),
            Err(_) => None,
        };
        let report = RunReport { result: json, log, fuel, error: result.as_ref().err().cloned() };
        println!("{}", serde_json::to_string_pretty(&report)?);
        if let HookOutput::Findings(findings) = result.map_err(|error| anyhow!(error))? {
            ensure!(!findings.iter().any(Finding::is_error), "the validator refuses this manifest");
        }
        Ok(())
    }

    pub async fn bench(self, calls: u32) -> Result<()> {
        let plugin = self.prepare().await?;
        plugin.checked_call().result.map_err(|error| anyhow!(error))?;
        let call = || {
            let call = plugin.call();
            call.result.map(|_| call.fuel).map_err(|error| anyhow!(error))
        };
        // A large script's first calls cost more, until it has a snapshot.
        for _ in 0..calls / 10 {
            call()?;
        }

        let started = Instant::now();
        let mut fuel = 0;
        for _ in 0..calls {
            fuel = call()?;
        }
        let micros = (started.elapsed() / calls).as_nanos() as f64 / 1000.0;
        println!("{}", serde_json::json!({"calls": calls, "microseconds_per_call": micros, "fuel": fuel}));
        Ok(())
    }
}

impl LoadedPlugin {
    /// Checks the config first, as saving a subscription does.
    fn checked_call(&self) -> Call<HookOutput> {
        match self
            .sandbox
            .call(&self.module, None, Utc::now(), |guest| guest.check_config(self.hook, &self.config))
        {
            Call { result: Err(error), log, fuel } => {
                Call { result: Err(format!("--config: {error}")), log, fuel }
            }
            _ => self.call(),
        }
    }

    fn call(&self) -> Call<HookOutput> {
        let config = &self.config;
        self.sandbox.call(&self.module, Some(self.hook), Utc::now(), |guest| match &self.input {
            HookInput::Match(event) => guest.matches(event, config).map(HookOutput::Matches),
            HookInput::Transform(event) => guest.transform(event, config).map(HookOutput::Event),
            HookInput::Request(event, webhook, outgoing) => {
                guest.request(webhook, event, config, outgoing).map(|shape| HookOutput::Request(shape.into()))
            }
            HookInput::Response(answer, event) => {
                guest.response(answer, event, config).map(HookOutput::Ruling)
            }
            HookInput::Validate(new, previous) => {
                guest.validate(new, previous.as_ref(), config).map(HookOutput::Findings)
            }
        })
    }
}

fn read_answer(path: &Path) -> Result<ReceiverAnswer> {
    let answer: ReceiverAnswer = from_json(&read_file(path)?).with_context(|| path.display().to_string())?;
    Ok(answer.normalized())
}

fn read_manifest(path: &Path) -> Result<Manifest> {
    Manifest::parse(&read_file(path)?).map_err(|findings| {
        let faults: Vec<_> =
            findings.iter().map(|finding| format!("{} {}", finding.pointer, finding.message)).collect();
        anyhow!("{} is not a manifest: {}", path.display(), faults.join("; ").trim())
    })
}
