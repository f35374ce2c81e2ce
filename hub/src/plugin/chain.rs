//! The one way by which an event reaches a tenant: through the operator's rules, and then the tenant's plugins.

use std::{borrow::Cow, collections::HashMap, ops::Deref, sync::Arc};

use chrono::{DateTime, Utc};

use super::{
    Host, LoadError, Location, Payer,
    limits::LOG_BYTES,
    sandbox::{Call, Module, Sandbox},
    withholding::{self, RESERVED},
};
use crate::{
    event::{Event, RESERVED_PREFIX},
    store::bounded,
    subscription::{Digest, Document, Hook, Link, Standing},
    tenant::share::{Share, Turn},
};

/// All that a tenant is told when the operator's transform fails.
pub const HELD: &str = "the operator's rules for this tenant cannot be applied to the event now";

/// An event that its tenant may see. Only this file makes one, and whatever sends or shows an event takes one.
#[derive(Clone)]
pub struct Visible(Arc<Event>);

impl Deref for Visible {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.0
    }
}

/// The operator's transforms, the tenant's match plugins and the tenant's transforms, in that order.
pub struct Chain {
    standing: Arc<Standing>,
    links: Vec<(Hook, Link)>,
    drafts: Drafts,
    /// Its events are of the tenant's own making, so the operator's transforms do not run.
    is_for_own_events: bool,
}

/// Scripts that a preview tries, and that are not stored.
pub type Drafts = HashMap<Digest, Arc<Module>>;

impl Chain {
    /// Without a `document`, it has the operator's rules alone.
    pub fn new(standing: Arc<Standing>, document: Option<&Document>) -> Arc<Self> {
        Self::for_preview(standing, document, Drafts::new(), false)
    }

    pub fn for_preview(
        standing: Arc<Standing>,
        document: Option<&Document>,
        drafts: Drafts,
        is_for_own_events: bool,
    ) -> Arc<Self> {
        let operators = [(Hook::Transform, standing.rules.transforms())];
        let chains = operators.into_iter().chain(document.into_iter().flat_map(Document::chains));
        let links =
            chains.flat_map(|(hook, links)| links.iter().map(move |link| (hook, link.clone()))).collect();
        Arc::new(Self { standing, links, drafts, is_for_own_events })
    }

    /// Whether some jobs may be skipped.
    pub fn may_skip(&self) -> bool {
        self.standing.rules.types.is_some() || self.links.iter().any(|(hook, _)| *hook == Hook::Match)
    }

    pub fn has_transforms(&self) -> bool {
        self.links.iter().any(|(hook, _)| *hook == Hook::Transform)
    }

    pub fn has_plugins(&self) -> bool {
        !self.links.is_empty()
    }

    /// The event as it is, if the tenant may see it and no plugin has to run.
    pub fn untouched(&self, event: &Arc<Event>) -> Option<Visible> {
        let is_untouched = self.first_link(event) == self.links.len() && self.standing.rules.allows(event);
        is_untouched.then(|| Visible(self.input_of(self.links.len(), event.clone())))
    }

    /// The operator's transforms leave alone the hub's own events, and those that the tenant supplies.
    fn first_link(&self, event: &Event) -> usize {
        let skips_operators = self.is_for_own_events || event.kind().starts_with(RESERVED_PREFIX);
        if skips_operators { self.standing.rules.transforms().len() } else { 0 }
    }

    fn is_operators(&self, link: usize) -> bool {
        link < self.standing.rules.transforms().len()
    }

    /// The event as this link gets it. The withheld attributes go where the operator's links end.
    fn input_of(&self, link: usize, event: Arc<Event>) -> Arc<Event> {
        let rules = &self.standing.rules;
        if link == rules.transforms().len()
            && let Cow::Owned(without) = rules.without_withheld(&event)
        {
            return Arc::new(without);
        }
        event
    }
}

pub enum Decision {
    Send(Visible),
    /// A match plugin said no, or the operator withholds the type.
    Skip,
    /// The tenant's plugin failed. Nothing may be sent: the original event may hold what a transform would remove.
    Fail(String),
    /// The operator's transform failed. Only the operator is told why.
    Hold,
}

pub struct Processed {
    pub decision: Decision,
    /// What the tenant's own plugins logged.
    pub log: String,
    /// The match plugin that said no, by its place in the chain.
    pub declined_by: Option<usize>,
    /// Counts what the transforms added to the event's size, for as long as it is kept.
    pub _growth: Option<Share>,
}

/// One event's way through a chain, one call at a time, so that other lanes can run in between.
struct Run {
    sandbox: Arc<Sandbox>,
    chain: Arc<Chain>,
    modules: std::vec::IntoIter<Arc<Module>>,
    next: usize,
    event: Arc<Event>,
    now: DateTime<Utc>,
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
        let (hook, link) = &self.chain.links[self.next];
        let has_memory = || !self.growth.is_empty() || self.turn.is_some() || self.growth.room() > 0;
        if *hook == Hook::Transform && !has_memory() {
            return true;
        }
        let (event, config) = (&self.event, link.config());
        let module = self.modules.next().expect("each link has a module");
        let Call { mut result, log, .. } =
            self.sandbox.call(&module, Some(*hook), self.now, |guest| match hook {
                Hook::Match => Ok(guest.matches(event, config)?.then(|| event.clone())),
                Hook::Transform => Ok(Some(guest.transform(event, config)?.into())),
                Hook::Validate => wasmtime::bail!("this hook does not take an event"),
            });
        if self.chain.is_operators(self.next) {
            if let Ok(Some(output)) = &result {
                let rules = &self.chain.standing.rules;
                result = withholding::check_output(rules, link, &module, event, output).and(result);
            }
        } else {
            // The failing plugin's log is the one that matters.
            if result.is_err() && self.log.len() + log.len() > LOG_BYTES {
                self.log.clear();
            }
            self.log.push_str(&log[..log.floor_char_boundary(LOG_BYTES - self.log.len())]);
        }
        self.decision = match result {
            Ok(Some(event)) => {
                self.growth.set(event.size().saturating_sub(self.original_size));
                self.next += 1;
                self.event = self.chain.input_of(self.next, event);
                (self.next == self.chain.links.len()).then(|| Decision::Send(Visible(self.event.clone())))
            }
            Ok(None) => Some(Decision::Skip),
            Err(error) => Some(Decision::Fail(format!("{hook} plugin `{}` failed: {error}", link.plugin))),
        };
        self.turn = None;
        self.decision.is_some()
    }
}

impl Host {
    /// `now` is when the attempt or the request began, which is what a script's clock shows.
    /// An error means that the hub could not load one of the tenant's modules. That is not the plugin's failure.
    pub async fn process(
        &self,
        chain: &Arc<Chain>,
        payer: &Payer,
        event: Arc<Event>,
        now: DateTime<Utc>,
    ) -> Result<Processed, LoadError> {
        let decided =
            |decision| Ok(Processed { decision, log: String::new(), declined_by: None, _growth: None });
        if let Some(event) = chain.untouched(&event) {
            return decided(Decision::Send(event));
        } else if !chain.standing.rules.allows(&event) {
            return decided(Decision::Skip);
        }
        let (next, mut modules) = (chain.first_link(&event), Vec::with_capacity(chain.links.len()));
        for (at, (hook, link @ Link { plugin, digest, .. })) in chain.links.iter().enumerate().skip(next) {
            if !chain.is_operators(at) && self.is_reserved(&chain.standing.rules, link).await? {
                return decided(Decision::Fail(format!("{hook} plugin `{plugin}`: {RESERVED}")));
            }
            let module = match digest {
                Some(digest) if chain.drafts.contains_key(digest) => Ok(chain.drafts[digest].clone()),
                Some(digest) => self.module(&payer.tenant, digest, Location::Plugins).await,
                None => Err(LoadError::Internal("it is not pinned".into())),
            };
            let named = |error| format!("{hook} plugin `{plugin}`: {error}");
            match module {
                Ok(module) => modules.push(module),
                Err(error @ LoadError::Store(_)) => return Err(error),
                Err(error) if chain.is_operators(at) => {
                    return decided(self.hold(&event, named(error)).await);
                }
                Err(error) => return Err(LoadError::Internal(named(error))),
            }
        }
        let mut run = Run {
            sandbox: self.sandbox.clone(),
            chain: chain.clone(),
            modules: modules.into_iter(),
            next,
            now,
            original_size: event.size(),
            event: chain.input_of(next, event),
            log: String::new(),
            decision: None,
            growth: self.growth.share(&payer.tenant),
            turn: None,
        };
        loop {
            let mut running = Some(run);
            run = match self.threads.run(payer.clone(), move || running.take_if(Run::step)).await {
                Some(Run { decision: Some(Decision::Fail(error)), next, event, .. })
                    if chain.is_operators(next) =>
                {
                    return decided(self.hold(&event, error).await);
                }
                Some(Run { decision: Some(decision), log, growth, next, .. }) => {
                    let declined_by = matches!(decision, Decision::Skip)
                        .then(|| next - chain.standing.rules.transforms().len());
                    return Ok(Processed { decision, log, declined_by, _growth: Some(growth) });
                }
                Some(run) => run,
                None => return decided(Decision::Fail("the sandbox failed".into())),
            };
            // There was no memory for a transform's output, so wait for some.
            run.turn = Some(run.growth.turn().await);
        }
    }

    /// Tells the operator of its transform's failure, unless it has just been told of one.
    async fn hold(&self, event: &Event, error: String) -> Decision {
        let tenant = event.tenant();
        let report = async {
            let (source, id) = (event.source(), event.id());
            tracing::warn!(%tenant, source, id, "the operator's transform failed, so events wait; see /admin/tenants");
            let error = format!("{}: {error}", event.label());
            let _ = bounded(self.store.note_transform_error(tenant, &error)).await;
        };
        Box::pin(self.reported.get_with_by_ref(tenant, report)).await;
        Decision::Hold
    }
}
