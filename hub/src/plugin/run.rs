//! One event's way through a chain's steps, one call at a time, so that other lanes can run in between.

use std::{borrow::Cow, collections::VecDeque, sync::Arc};

use chrono::{DateTime, Utc};

use super::{
    limits::append_log,
    sandbox::{Call, Module, Sandbox},
    withholding,
};
use crate::{
    event::Event,
    store::catalog::converters::Converter,
    subscription::{Hook, Link, Standing},
    tenant::share::{Share, Turn},
};

pub enum Step {
    Convert(Arc<Converter>, Arc<Module>),
    /// The operator's transform at this place in the rules.
    Rule(usize, Arc<Module>),
    /// Takes away the withheld attributes.
    Withhold,
    /// The tenant's plugin at this place in its chain.
    Own {
        at: usize,
        hook: Hook,
        link: Arc<Link>,
        module: Arc<Module>,
    },
}

pub enum End {
    Done,
    /// The tenant's match plugin at this place said no.
    Declined(usize),
    /// The tenant's plugin failed.
    Failed(String),
    RuleFailed(String),
    /// There is none for this major.
    NoConverter(u32),
    ConverterFailed(Arc<Converter>, String),
}

pub struct Run {
    sandbox: Arc<Sandbox>,
    standing: Arc<Standing>,
    steps: VecDeque<Step>,
    pub event: Arc<Event>,
    now: DateTime<Utc>,
    original_size: usize,
    /// What the tenant's own plugins have logged.
    pub log: String,
    pub end: Option<End>,
    /// The memory that the transforms have added, and the right to add more after waiting for it.
    pub growth: Share,
    pub turn: Option<Turn>,
}

impl Run {
    pub fn new(
        sandbox: Arc<Sandbox>,
        standing: Arc<Standing>,
        steps: Vec<Step>,
        event: Arc<Event>,
        now: DateTime<Utc>,
        growth: Share,
    ) -> Self {
        let (steps, original_size, log) = (steps.into(), event.size(), String::new());
        Self { sandbox, standing, steps, event, now, original_size, log, end: None, growth, turn: None }
    }

    /// Takes the next step. Returns true when the run has an end, or no room for a transform's output.
    pub fn step(&mut self) -> bool {
        let may_grow =
            !matches!(self.steps.front(), None | Some(Step::Withhold | Step::Own { hook: Hook::Match, .. }));
        if may_grow && self.growth.is_empty() && self.turn.is_none() && self.growth.room() == 0 {
            return true;
        }
        match self.steps.pop_front().ok_or(End::Done).and_then(|step| self.take(step)) {
            Ok(event) => {
                self.growth.set(event.size().saturating_sub(self.original_size));
                self.event = event;
                self.end = self.steps.is_empty().then_some(End::Done);
            }
            Err(end) => self.end = Some(end),
        }
        if may_grow {
            self.turn = None;
        }
        self.end.is_some()
    }

    fn take(&mut self, step: Step) -> Result<Arc<Event>, End> {
        let (event, rules) = (&self.event, &self.standing.rules);
        let failed = |hook, link: &Link, error| format!("{hook} plugin `{}` failed: {error}", link.plugin);
        match step {
            Step::Convert(converter, module) => {
                let call =
                    self.sandbox.call(&module, Some(Hook::Transform), self.now, |guest| guest.convert(event));
                let converted =
                    call.result.map_err(|error| End::ConverterFailed(converter.clone(), error))?;
                Ok(converted.with_version(&converter.schema_version, converter.data_schema.as_deref()).into())
            }
            Step::Rule(at, module) => {
                let link = &rules.transforms()[at];
                let output = self.call(Hook::Transform, link, &module).result.and_then(|output| {
                    let output = output.expect("a transform gives an event");
                    withholding::check_output(rules, link, &module, event, &output).map(|()| output)
                });
                output.map_err(|error| End::RuleFailed(failed(Hook::Transform, link, error)))
            }
            Step::Withhold => Ok(match rules.without_withheld(event) {
                Cow::Borrowed(_) => event.clone(),
                Cow::Owned(without) => without.into(),
            }),
            Step::Own { at, hook, link, module } => {
                let Call { result, log, .. } = self.call(hook, &link, &module);
                append_log(&mut self.log, &log, result.is_err());
                result.map_err(|error| End::Failed(failed(hook, &link, error)))?.ok_or(End::Declined(at))
            }
        }
    }

    /// Gives `None` if a match plugin says no.
    fn call(&self, hook: Hook, link: &Link, module: &Module) -> Call<Option<Arc<Event>>> {
        self.sandbox.call(module, Some(hook), self.now, |guest| {
            let (event, config) = (&self.event, guest.config_of(link));
            match hook {
                Hook::Match => Ok(guest.matches(event, &config)?.then(|| event.clone())),
                _ => Ok(Some(guest.transform(event, &config)?.into())),
            }
        })
    }
}
