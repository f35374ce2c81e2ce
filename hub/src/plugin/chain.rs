//! The one way by which an event reaches a tenant: through its producer's converters, the operator's rules, and then
//! the tenant's plugins.

use std::{borrow::Cow, collections::HashMap, ops::Deref, sync::Arc};

use chrono::{DateTime, Utc};

use super::{
    Host, LoadError, Location, Payer,
    run::{End, Run, Step},
    sandbox::Module,
    withholding::RESERVED,
};
use crate::{
    event::{Event, RESERVED_PREFIX},
    store::{JobRow, bounded, catalog::converters::ConverterSet},
    subscription::{Digest, Document, Hook, Link, Standing},
    tenant::share::Share,
};

/// All that a tenant is told when the operator's transform fails.
const HELD: &str = "the operator's rules for this tenant cannot be applied to the event now";

/// An event that its tenant may see. Only this file makes one, and whatever sends or shows an event takes one.
#[derive(Clone)]
pub struct Visible(Arc<Event>);

impl Deref for Visible {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.0
    }
}

/// The plugins that one tenant's events go through.
pub struct Chain {
    standing: Arc<Standing>,
    /// The tenant's match plugins, and then its transforms.
    links: Vec<(Hook, Arc<Link>)>,
    /// Its `request` and `response`.
    pub(super) exchange: Vec<(Hook, Arc<Link>)>,
    drafts: Drafts,
}

/// Scripts that a preview tries, and that are not stored.
pub type Drafts = HashMap<Digest, Arc<Module>>;

/// Where an event comes from.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Provenance {
    #[default]
    Stored,
    /// It is an example in the catalog. No real event waits, so nobody is told if a converter or a rule fails on it.
    Example,
    /// As an example, but the tenant made it. The operator's transforms do not run, or the tenant could try them out.
    Tenant,
    /// The operator tries rules on it, and is the one to be told why they fail.
    Rehearsal,
}

/// What decides a chain's result, beside the event.
#[derive(Clone, Copy, Default)]
pub struct Occasion {
    /// When the attempt or the request began, which is what a script's clock shows.
    pub now: DateTime<Utc>,
    /// The major to convert the event to.
    pub major: Option<u32>,
    /// For making a body again: the converters are those of this revision.
    pub converters_revision: Option<i64>,
    pub provenance: Provenance,
}

impl Occasion {
    pub fn at(now: DateTime<Utc>) -> Self {
        Self { now, ..Self::default() }
    }

    pub fn of_job(job: &JobRow, now: DateTime<Utc>) -> Self {
        Self { major: job.major(), ..Self::at(now) }
    }
}

impl Chain {
    /// Without a `document`, it has the operator's rules alone.
    pub fn new(standing: Arc<Standing>, document: Option<&Document>) -> Arc<Self> {
        Self::with_drafts(standing, document, Drafts::new())
    }

    pub fn with_drafts(standing: Arc<Standing>, document: Option<&Document>, drafts: Drafts) -> Arc<Self> {
        let chains = document.into_iter().flat_map(Document::chains);
        let all =
            chains.flat_map(|(hook, links)| links.iter().map(move |link| (hook, Arc::new(link.clone()))));
        let (links, exchange) = all.partition(|(hook, _)| hook.is_chain());
        Arc::new(Self { standing, links, exchange, drafts })
    }

    /// Whether some jobs may be skipped.
    pub fn may_skip(&self) -> bool {
        self.standing.rules.types.is_some() || self.links.iter().any(|(hook, _)| *hook == Hook::Match)
    }

    pub fn has_transforms(&self) -> bool {
        !self.standing.rules.transforms().is_empty()
            || self.links.iter().any(|(hook, _)| *hook == Hook::Transform)
    }

    /// Whether any may change an event or skip it.
    pub fn has_plugins(&self) -> bool {
        !self.links.is_empty() || !self.standing.rules.transforms().is_empty()
    }

    pub fn has_exchange(&self) -> bool {
        !self.exchange.is_empty()
    }

    /// The event as it is, if the tenant may see it and no plugin has to run on it.
    pub fn untouched(&self, event: &Arc<Event>, occasion: Occasion) -> Option<Visible> {
        let rules = &self.standing.rules;
        let has_no_step =
            occasion.major.is_none() && self.links.is_empty() && self.operators(event, occasion).is_empty();
        (has_no_step && rules.allows(event)).then(|| match rules.without_withheld(event) {
            Cow::Borrowed(_) => Visible(event.clone()),
            Cow::Owned(without) => Visible(without.into()),
        })
    }

    /// The operator's transforms leave alone the hub's own events, and those that the tenant supplies.
    fn operators(&self, event: &Event, occasion: Occasion) -> &[Link] {
        let is_exempt =
            occasion.provenance == Provenance::Tenant || event.kind().starts_with(RESERVED_PREFIX);
        if is_exempt { &[] } else { self.standing.rules.transforms() }
    }
}

pub enum Decision {
    Send(Visible),
    /// A match plugin said no, or the operator withholds the type.
    Skip,
    /// The tenant's plugin failed. Nothing may be sent: the original event may hold what a transform would remove.
    Fail(String),
    /// The operator's transform or a converter failed. Only its owner is told why, and the tenant is told this.
    Hold(String),
}

pub struct Processed {
    pub decision: Decision,
    /// What the tenant's own plugins logged.
    pub log: String,
    /// The match plugin that said no, by its place in the chain.
    pub declined_by: Option<usize>,
    /// That of the converters, if any ran.
    pub converters_revision: Option<i64>,
    /// Counts what the transforms added to the event's size, for as long as it is kept.
    pub _growth: Option<Share>,
}

impl From<Decision> for Processed {
    fn from(decision: Decision) -> Self {
        Self { decision, log: String::new(), declined_by: None, converters_revision: None, _growth: None }
    }
}

impl Host {
    /// An error means that the hub could not load one of the tenant's modules. That is not the plugin's failure.
    pub async fn process(
        &self,
        chain: &Arc<Chain>,
        payer: &Payer,
        event: Arc<Event>,
        occasion: Occasion,
    ) -> Result<Processed, LoadError> {
        if let Some(event) = chain.untouched(&event, occasion) {
            return Ok(Decision::Send(event).into());
        } else if !chain.standing.rules.allows_as(&event, occasion.major) {
            return Ok(Decision::Skip.into());
        }
        let converters = match (occasion.major, occasion.converters_revision) {
            (None, _) => None,
            (_, None) => Some(Box::pin(self.converters()).await?),
            (_, Some(revision)) => Some(Box::pin(bounded(self.store.converter_set(revision))).await?.into()),
        };
        let steps = match self.plan(chain, payer, &event, occasion, converters.as_deref()).await? {
            Ok(steps) => steps,
            Err(end) => return Ok(self.conclude(end, event, occasion).await),
        };
        let growth = self.growth.share(&payer.tenant);
        let mut run =
            Run::new(self.sandbox.clone(), chain.standing.clone(), steps, event, occasion.now, growth);
        loop {
            let mut running = Some(run);
            run = match self.threads.run(payer.clone(), move || running.take_if(Run::step)).await {
                Some(Run { end: Some(end), event, log, growth, .. }) => {
                    let converters_revision = converters.map(|converters| converters.revision);
                    let concluded = self.conclude(end, event, occasion).await;
                    return Ok(Processed { log, converters_revision, _growth: Some(growth), ..concluded });
                }
                Some(run) => run,
                None => return Ok(Decision::Fail("the sandbox failed".into()).into()),
            };
            // There was no memory for a transform's output, so wait for some.
            run.turn = Some(run.growth.turn().await);
        }
    }

    /// Loads the modules. The operator's transforms get the highest major that the tenant may know of, and any further
    /// converter follows them, so that none can bring back what they withhold.
    async fn plan(
        &self,
        chain: &Chain,
        payer: &Payer,
        event: &Event,
        occasion: Occasion,
        converters: Option<&ConverterSet>,
    ) -> Result<Result<Vec<Step>, End>, LoadError> {
        let (rules, mut steps, mut later) = (&chain.standing.rules, Vec::new(), Vec::new());
        let withhold = || (!rules.withheld().is_empty()).then_some(Step::Withhold);
        let majors =
            occasion.major.zip(event.major()).into_iter().flat_map(|(wanted, own)| (wanted + 1..=own).rev());
        for major in majors {
            let Some(converter) = converters.and_then(|all| all.by_type.get(event, major)).cloned() else {
                return Ok(Err(End::NoConverter(major)));
            };
            let module = match self.module(&payer.tenant, &converter.digest, Location::Plugins).await {
                Err(error @ LoadError::Store(_)) => return Err(error),
                Err(error) => return Ok(Err(End::ConverterFailed(converter, error.to_string()))),
                Ok(module) => module,
            };
            match later.is_empty() && !rules.allows_as(event, Some(major)) {
                true => steps.push(Step::Convert(converter, module)),
                false => later.extend([Step::Convert(converter, module)].into_iter().chain(withhold())),
            }
        }
        for (at, link) in chain.operators(event, occasion).iter().enumerate() {
            match self.module_of(chain, payer, Hook::Transform, link).await {
                Ok(module) => steps.push(Step::Rule(at, module)),
                Err(error @ LoadError::Store(_)) => return Err(error),
                Err(error) => return Ok(Err(End::RuleFailed(error.to_string()))),
            }
        }
        steps.extend(withhold().into_iter().chain(later));
        for (at, (hook, link)) in chain.links.iter().enumerate() {
            match self.tenants_module(chain, payer, *hook, link).await? {
                Ok(module) => steps.push(Step::Own { at, hook: *hook, link: link.clone(), module }),
                Err(refusal) => return Ok(Err(End::Failed(refusal))),
            }
        }
        Ok(Ok(steps))
    }

    /// The inner error is why the tenant may not run it.
    pub(super) async fn tenants_module(
        &self,
        chain: &Chain,
        payer: &Payer,
        hook: Hook,
        link: &Link,
    ) -> Result<Result<Arc<Module>, String>, LoadError> {
        if self.is_reserved(&chain.standing.rules, link).await? {
            return Ok(Err(format!("{hook} plugin `{}`: {RESERVED}", link.plugin)));
        }
        self.module_of(chain, payer, hook, link).await.map(Ok)
    }

    async fn module_of(
        &self,
        chain: &Chain,
        payer: &Payer,
        hook: Hook,
        link: &Link,
    ) -> Result<Arc<Module>, LoadError> {
        let module = match &link.digest {
            Some(digest) if chain.drafts.contains_key(digest) => Ok(chain.drafts[digest].clone()),
            Some(digest) => self.module(&payer.tenant, digest, Location::Plugins).await,
            None => Err(LoadError::Internal("it is not pinned".into())),
        };
        module.map_err(|error| match error {
            LoadError::Store(_) => error,
            _ => LoadError::Internal(format!("{hook} plugin `{}`: {error}", link.plugin)),
        })
    }

    /// `event` is as the last step left it.
    async fn conclude(&self, end: End, event: Arc<Event>, occasion: Occasion) -> Processed {
        let is_reported = occasion.provenance == Provenance::Stored;
        let held =
            |major, what| Decision::Hold(format!("the producer's converter of version {major} {what}"));
        Processed::from(match end {
            End::Done => Decision::Send(Visible(event)),
            End::Declined(at) => return Processed { declined_by: Some(at), ..Decision::Skip.into() },
            End::Failed(error) => Decision::Fail(error),
            End::RuleFailed(error) if occasion.provenance == Provenance::Rehearsal => Decision::Hold(error),
            End::RuleFailed(error) => {
                if is_reported {
                    Box::pin(self.report_rule(&event, error)).await;
                }
                Decision::Hold(HELD.into())
            }
            End::NoConverter(major) => held(major, "is missing"),
            End::ConverterFailed(converter, error) => {
                if is_reported {
                    Box::pin(self.report_converter(&converter, &event, &error)).await;
                }
                held(converter.major as u32, "fails on it")
            }
        })
    }

    /// Tells the operator of its transform's failure, unless it has just been told of one.
    async fn report_rule(&self, event: &Event, error: String) {
        let tenant = event.tenant();
        let report = async {
            let (source, id) = (event.source(), event.id());
            tracing::warn!(%tenant, source, id, "the operator's transform failed, so events wait; see /admin/tenants");
            let error = format!("{}: {error}", event.label());
            let _ = bounded(self.store.note_transform_error(tenant, &error)).await;
        };
        self.reported.get_with_by_ref(tenant, report).await;
    }
}
