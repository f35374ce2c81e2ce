//! What differs between the hooks: how each is found in a plugin, and what it takes and returns.

use std::borrow::Cow;

use wasmtime::{
    Error, Result, Store,
    component::{Instance, InstancePre},
    format_err,
};

use super::{
    about::About,
    javascript::Started,
    limits::CallState,
    script::{Running, Script},
    webhook::{Outgoing, ReceiverAnswer, Ruling},
    wit::{about, match_, request, response, transform, validate},
};
use crate::{
    event::Event,
    manifest::{Finding, MAX_FINDINGS, Manifest},
    subscription::{Hook, Link, Masks, RequestChanges, Shape, Webhook},
};

/// A compiled and linked component, and where it exports each hook that it has.
pub struct Component {
    pub linked: InstancePre<CallState>,
    matcher: Option<match_::GuestIndices>,
    transformer: Option<transform::GuestIndices>,
    requester: Option<request::GuestIndices>,
    responder: Option<response::GuestIndices>,
    validator: Option<validate::GuestIndices>,
    describer: Option<about::GuestIndices>,
}

impl Component {
    /// Fails if it has no hook.
    pub fn new(linked: InstancePre<CallState>) -> Result<Self, &'static str> {
        let component = Self {
            matcher: match_::GuestIndices::new(&linked).ok(),
            transformer: transform::GuestIndices::new(&linked).ok(),
            requester: request::GuestIndices::new(&linked).ok(),
            responder: response::GuestIndices::new(&linked).ok(),
            describer: about::GuestIndices::new(&linked).ok(),
            validator: validate::GuestIndices::new(&linked).ok(),
            linked,
        };
        Some(component).filter(|component| !component.hooks().is_empty()).ok_or(
            "it exports no hook: export `match`, `transform`, `request`, `response` or `validate` of \
             streaming-hub:plugin@1.1.0, as the SDK's `export_match!` and its kin do",
        )
    }

    pub fn hooks(&self) -> Vec<Hook> {
        let has = |hook: &Hook| match hook {
            Hook::Match => self.matcher.is_some(),
            Hook::Transform => self.transformer.is_some(),
            Hook::Request => self.requester.is_some(),
            Hook::Response => self.responder.is_some(),
            Hook::Validate => self.validator.is_some(),
        };
        Hook::ALL.iter().copied().filter(has).collect()
    }
}

/// A started instance of a plugin. Its methods fail if the plugin traps or returns `err`.
pub struct Guest<'a> {
    pub(super) store: &'a mut Store<CallState>,
    pub(super) kind: Kind<'a>,
    pub(super) max_data: usize,
}

pub(super) enum Kind<'a> {
    Component(&'a Component, Instance),
    /// `is_loaded` if the instance began from the script's snapshot.
    Script {
        script: &'a Script,
        instance: Started<'a>,
        is_loaded: bool,
    },
}

/// One hook's functions in a component. Fails if it lacks the hook, or if their types are not the WIT's.
macro_rules! load {
    ($guest:ident.$export:ident) => {
        match &$guest.kind {
            Kind::Component(Component { $export: Some(indices), .. }, instance) => {
                indices.load(&mut *$guest.store, instance)
            }
            _ => Err(format_err!("it does not have this hook")),
        }
    };
}

impl Guest<'_> {
    fn script(&mut self) -> Option<Running<'_>> {
        let Kind::Script { script, instance, is_loaded } = self.kind else { return None };
        Some(Running { store: self.store, instance, script, is_loaded })
    }

    /// Checks the types of every hook that the plugin has, without calling one.
    pub fn check_types(&mut self) -> Result<()> {
        let Kind::Component(component, _) = self.kind else { return Ok(()) };
        component.hooks().into_iter().try_for_each(|hook| match hook {
            Hook::Match => load!(self.matcher).map(drop),
            Hook::Transform => load!(self.transformer).map(drop),
            Hook::Request => load!(self.requester).map(drop),
            Hook::Response => load!(self.responder).map(drop),
            Hook::Validate => load!(self.validator).map(drop),
        })
    }

    pub fn about(&mut self) -> Result<Option<About>> {
        let json = match (self.script().map(|mut script| script.about()), &self.kind) {
            (Some(json), _) => json?,
            (_, Kind::Component(Component { describer: None, .. }, _)) => return Ok(None),
            _ => load!(self.describer)?.call_about(&mut *self.store)?.into(),
        };
        About::parse(&json).map_err(Error::msg)
    }

    /// The link's config with its secrets, which are hidden in this call's log and error from now on.
    pub fn config_of<'l>(&mut self, link: &'l Link) -> Cow<'l, str> {
        self.store.data_mut().masks = Masks::of([link]);
        link.config_with_secrets()
    }

    pub fn check_config(&mut self, hook: Hook, config: &str) -> Result<()> {
        if let Some(mut script) = self.script() {
            return script.check_config(config);
        }
        let checked = match hook {
            Hook::Match => load!(self.matcher)?.call_check_config(&mut *self.store, config),
            Hook::Transform => load!(self.transformer)?.call_check_config(&mut *self.store, config),
            Hook::Request => load!(self.requester)?.call_check_config(&mut *self.store, config),
            Hook::Response => load!(self.responder)?.call_check_config(&mut *self.store, config),
            Hook::Validate => load!(self.validator)?.call_check_config(&mut *self.store, config),
        };
        checked?.map_err(Error::msg)
    }

    pub fn matches(&mut self, event: &Event, config: &str) -> Result<bool> {
        if let Some(mut script) = self.script() {
            return script.matches(event, config);
        }
        load!(self.matcher)?.call_matches(&mut *self.store, &event.into(), config)?.map_err(Error::msg)
    }

    pub fn transform(&mut self, event: &Event, config: &str) -> Result<Event> {
        // An event that is already stored is not refused for a limit that was lowered since.
        let max_data = self.max_data.max(event.data().map_or(0, |data| data.len()));
        if let Some(mut script) = self.script() {
            return script.transform(event, config, max_data);
        }
        let new = load!(self.transformer)?.call_transform(&mut *self.store, &event.into(), config)?;
        let new = new.map_err(Error::msg)?.into_transformed(event, max_data);
        new.map_err(|error| format_err!("its output was refused: {error}"))
    }

    /// Runs a converter's transform. It must leave the event under its key, by which the next converter is found.
    pub fn convert(&mut self, event: &Event) -> Result<Event> {
        let converted = self.transform(event, "{}")?;
        match ["resourcetype", "eventtype"].into_iter().find(|name| converted.get(name) != event.get(name)) {
            Some(name) => {
                Err(format_err!("its output was refused: `{name}` may not be changed by a converter"))
            }
            None => Ok(converted),
        }
    }

    /// Fails if the plugin wants what `sink` does not allow.
    pub fn request(
        &mut self,
        sink: &Webhook,
        event: &Event,
        config: &str,
        outgoing: &Outgoing,
    ) -> Result<Shape> {
        let changes = match self.script() {
            Some(mut script) => script.request(event, config, outgoing)?,
            None => {
                let changes = load!(self.requester)?.call_request(
                    &mut *self.store,
                    &event.into(),
                    config,
                    &outgoing.into(),
                )?;
                let request::Changes { method, path, headers } = changes.map_err(Error::msg)?;
                RequestChanges { method, path, headers }
            }
        };
        sink.shape(changes).map_err(|why| format_err!("its output was refused: {why}"))
    }

    pub fn response(
        &mut self,
        answer: &ReceiverAnswer,
        event: &Event,
        config: &str,
    ) -> Result<Option<Ruling>> {
        if let Some(mut script) = self.script() {
            return script.response(answer, event, config);
        }
        let verdict =
            load!(self.responder)?.call_response(&mut *self.store, &answer.into(), &event.into(), config)?;
        Ok(verdict.map_err(Error::msg)?.map(Ruling::from))
    }

    pub fn validate(&mut self, new: &Manifest, old: Option<&Manifest>, config: &str) -> Result<Vec<Finding>> {
        let mut findings = match self.script() {
            Some(mut script) => script.validate(new, old, config)?,
            None => {
                let (new, old) = (new.into(), old.map(Into::into));
                let found =
                    load!(self.validator)?.call_validate(&mut *self.store, &new, old.as_ref(), config)?;
                found.map_err(Error::msg)?.into_iter().map(Finding::from).collect()
            }
        };
        // Errors go first, so that cutting the list never turns a refusal into an acceptance.
        if findings.len() > MAX_FINDINGS {
            findings.sort_by_key(|finding| !finding.is_error());
        }
        findings.truncate(MAX_FINDINGS);
        Ok(findings)
    }
}
