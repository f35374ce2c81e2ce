//! What differs between the hooks: how each is found in a plugin, and what it takes and returns.

use wasmtime::{
    Error, Result, Store,
    component::{Instance, InstancePre},
    format_err,
};

use super::{
    limits::CallState,
    wit::{match_, transform, validate},
};
use crate::{
    event::Event,
    manifest::{Finding, MAX_FINDINGS, Manifest},
    subscription::Hook,
};

/// Where a plugin exports each hook that it has.
pub struct Exports {
    matcher: Option<match_::GuestIndices>,
    transformer: Option<transform::GuestIndices>,
    validator: Option<validate::GuestIndices>,
}

impl Exports {
    /// Fails if there is no hook.
    pub fn find(linked: &InstancePre<CallState>) -> Result<Self, &'static str> {
        let exports = Self {
            matcher: match_::GuestIndices::new(linked).ok(),
            transformer: transform::GuestIndices::new(linked).ok(),
            validator: validate::GuestIndices::new(linked).ok(),
        };
        Some(exports).filter(|exports| !exports.hooks().is_empty()).ok_or(
            "it exports no hook: export `match`, `transform` or `validate` of streaming-hub:plugin@1.0.0, \
             as the SDK's `export_match!` and its kin do",
        )
    }

    pub fn hooks(&self) -> Vec<Hook> {
        let has = |hook: &Hook| match hook {
            Hook::Match => self.matcher.is_some(),
            Hook::Transform => self.transformer.is_some(),
            Hook::Validate => self.validator.is_some(),
        };
        Hook::ALL.iter().copied().filter(has).collect()
    }
}

/// A started instance of a plugin. Its methods fail if the plugin traps or returns `err`.
pub struct Guest<'a> {
    pub(super) exports: &'a Exports,
    pub(super) store: &'a mut Store<CallState>,
    pub(super) instance: Instance,
    pub(super) max_data: usize,
}

/// One hook's functions. Fails if the plugin lacks the hook, or if their types are not the WIT's.
macro_rules! load {
    ($guest:ident.$export:ident) => {
        ($guest.exports.$export.as_ref().ok_or_else(|| format_err!("it does not have this hook")))
            .and_then(|indices| indices.load(&mut *$guest.store, &$guest.instance))
    };
}

impl Guest<'_> {
    /// Checks the types of every hook that the plugin has, without calling one.
    pub fn check_types(&mut self) -> Result<()> {
        self.exports.hooks().into_iter().try_for_each(|hook| match hook {
            Hook::Match => load!(self.matcher).map(drop),
            Hook::Transform => load!(self.transformer).map(drop),
            Hook::Validate => load!(self.validator).map(drop),
        })
    }

    pub fn check_config(&mut self, hook: Hook, config: &str) -> Result<()> {
        let checked = match hook {
            Hook::Match => load!(self.matcher)?.call_check_config(&mut *self.store, config),
            Hook::Transform => load!(self.transformer)?.call_check_config(&mut *self.store, config),
            Hook::Validate => load!(self.validator)?.call_check_config(&mut *self.store, config),
        };
        checked?.map_err(Error::msg)
    }

    pub fn matches(&mut self, event: &Event, config: &str) -> Result<bool> {
        load!(self.matcher)?.call_matches(&mut *self.store, &event.into(), config)?.map_err(Error::msg)
    }

    pub fn transform(&mut self, event: &Event, config: &str) -> Result<Event> {
        let new = load!(self.transformer)?.call_transform(&mut *self.store, &event.into(), config)?;
        // An event that is already stored is not refused for a limit that was lowered since.
        let max_data = self.max_data.max(event.data().map_or(0, |data| data.len()));
        let new = new.map_err(Error::msg)?.into_transformed(event, max_data);
        new.map_err(|error| format_err!("its output was refused: {error}"))
    }

    pub fn validate(&mut self, new: &Manifest, old: Option<&Manifest>, config: &str) -> Result<Vec<Finding>> {
        let (new, old) = (new.into(), old.map(Into::into));
        let findings = load!(self.validator)?.call_validate(&mut *self.store, &new, old.as_ref(), config)?;
        let mut findings = findings.map_err(Error::msg)?;
        // Errors go first, so that cutting the list never turns a refusal into an acceptance.
        if findings.len() > MAX_FINDINGS {
            findings.sort_by_key(|finding| finding.severity != validate::Severity::Error);
        }
        Ok(findings.into_iter().take(MAX_FINDINGS).map(Finding::from).collect())
    }
}
