//! Runs a subscription's match and transform plugins on one event.

use std::sync::Arc;

use super::{
    Host, LoadError, Location, Payer,
    limits::LOG_BYTES,
    sandbox::{Call, Module, Sandbox},
};
use crate::{
    event::Event,
    subscription::{Document, Hook, Link},
    tenant::share::{Share, Turn},
};

/// The match plugins and then the transforms, in order.
pub struct Chain(Vec<(Hook, Link)>);

impl Chain {
    /// `None` if the document names no plugin.
    pub fn of(document: &Document) -> Option<Arc<Self>> {
        let links = document
            .chains()
            .into_iter()
            .flat_map(|(hook, links)| links.iter().map(move |link| (hook, link.clone())));
        Some(Arc::new(Self(links.collect()))).filter(|chain| !chain.0.is_empty())
    }
}

pub enum Decision {
    Send(Arc<Event>),
    Skip,
    /// A plugin failed. Nothing may be sent: the original event may hold what a transform would remove.
    Fail(String),
}

pub struct Processed {
    pub decision: Decision,
    pub log: String,
    /// Counts what the transforms added to the event's size, for as long as it is kept.
    pub _growth: Option<Share>,
}

/// One event's way through a chain, one call at a time, so that other lanes can run in between.
struct Run {
    sandbox: Arc<Sandbox>,
    chain: Arc<Chain>,
    modules: Vec<Arc<Module>>,
    next: usize,
    event: Arc<Event>,
    original_size: usize,
    log: String,
    decision: Option<Decision>,
    /// The memory that the transforms have added, and the right to add more after waiting for it.
    growth: Share,
    turn: Option<Turn>,
}

impl Run {
    /// Makes the next call. Returns true when there is a decision, or no room for a transform's output.
    fn step(&mut self) -> bool {
        let ((hook, link), module) = (&self.chain.0[self.next], &self.modules[self.next]);
        let has_memory = || !self.growth.is_empty() || self.turn.is_some() || self.growth.room() > 0;
        if *hook == Hook::Transform && !has_memory() {
            return true;
        }
        let (event, config) = (&self.event, link.config());
        let Call { result, log, .. } = self.sandbox.call(module, Some(*hook), |guest| match hook {
            Hook::Match => Ok(guest.matches(event, config)?.then(|| event.clone())),
            Hook::Transform => Ok(Some(guest.transform(event, config)?.into())),
            Hook::Validate => wasmtime::bail!("this hook does not take an event"),
        });
        // The failing plugin's log is the one that matters.
        if result.is_err() && self.log.len() + log.len() > LOG_BYTES {
            self.log.clear();
        }
        self.log.push_str(&log[..log.floor_char_boundary(LOG_BYTES - self.log.len())]);
        self.next += 1;
        self.decision = match result {
            Ok(Some(event)) => {
                self.growth.set(event.size().saturating_sub(self.original_size));
                self.event = event;
                (self.next == self.modules.len()).then(|| Decision::Send(self.event.clone()))
            }
            Ok(None) => Some(Decision::Skip),
            Err(error) => Some(Decision::Fail(format!("{hook} plugin `{}` failed: {error}", link.plugin))),
        };
        self.turn = None;
        self.decision.is_some()
    }
}

impl Host {
    /// An error means that the hub could not load a module. That is not the plugin's failure.
    pub async fn process(
        &self,
        chain: Option<&Arc<Chain>>,
        payer: &Payer,
        event: Arc<Event>,
    ) -> Result<Processed, LoadError> {
        let decided = |decision| Ok(Processed { decision, log: String::new(), _growth: None });
        let fail = |error| decided(Decision::Fail(error));
        let Some(chain) = chain else { return decided(Decision::Send(event)) };
        let mut modules = Vec::with_capacity(chain.0.len());
        for (hook, Link { plugin, digest, .. }) in &chain.0 {
            let Some(digest) = digest else { return fail(format!("{hook} plugin `{plugin}` is not pinned")) };
            match self.module(&payer.tenant, digest, Location::Plugins).await {
                Ok(module) => modules.push(module),
                Err(error @ LoadError::Store(_)) => return Err(error),
                Err(error) => return Err(LoadError::Internal(format!("{hook} plugin `{plugin}`: {error}"))),
            }
        }
        let mut run = Run {
            sandbox: self.sandbox.clone(),
            chain: chain.clone(),
            modules,
            next: 0,
            original_size: event.size(),
            event,
            log: String::new(),
            decision: None,
            growth: self.growth.share(&payer.tenant),
            turn: None,
        };
        loop {
            let mut running = Some(run);
            run = match self.threads.run(payer.clone(), move || running.take_if(Run::step)).await {
                Some(Run { decision: Some(decision), log, growth, .. }) => {
                    return Ok(Processed { decision, log, _growth: Some(growth) });
                }
                Some(run) => run,
                None => return fail("the sandbox failed".into()),
            };
            // There was no memory for a transform's output, so wait for some.
            run.turn = Some(run.growth.turn().await);
        }
    }
}
