//! What a subscription would do with some events. Nothing is sent or saved.

use std::{ops::ControlFlow, time::Instant};

use super::{CloudEvent, Subscriptions, drafts::Draft, prelude::*};
use crate::{
    event::{is_extension, json},
    ingest::Index,
    plugin::HELD,
    subscription::{Filter, Rules, Selection, cesql::FilterInput, from_json},
};

/// A preview looks at the latest `SEARCHED` events, and shows `SHOWN`. It prefers those that are selected.
const SEARCHED: usize = 1000;
const SHOWN: usize = 20;

/// No further event is tried after this much.
const PREVIEW_BYTES: usize = 4 << 20;
const PREVIEW_TIME: Duration = Duration::from_secs(5);

keyword!(Outcome { Sent = "sent", NotSelected = "not_selected", Skipped = "skipped", Failed = "failed" });

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewRequest {
    /// A subscription's document, whose `sink` may be left out; or the id of a saved one. An entry of its
    /// `match` or `transform` may have a `script` in place of `plugin`.
    #[schema(value_type = Value)]
    subscription: Box<RawValue>,
    /// A structured CloudEvent. The operator's transforms do not run on it. Without it, the latest stored
    /// events are tried.
    #[schema(value_type = Option<CloudEvent>)]
    event: Option<Box<RawValue>>,
}

#[derive(Serialize, ToSchema)]
pub struct Preview {
    /// Newest first.
    pub items: Vec<Trial>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Trial {
    pub event_id: String,
    pub event_type: String,
    /// Whether it would be sent.
    pub matched: bool,
    /// `not_selected` by `types`, `source` or `filters`; `skipped` by a match plugin; `failed` in a plugin.
    pub outcome: Outcome,
    /// What would be sent, as a structured CloudEvent.
    #[schema(value_type = Option<CloudEvent>)]
    pub event: Option<Box<RawValue>>,
    /// Which selector, filter or match plugin said no.
    pub reason: Option<String>,
    pub error: Option<String>,
    /// What the plugins logged.
    pub log: String,
}

pub struct Previews {
    store: Store,
    plugins: Arc<Host>,
    tenants: Arc<Tenants>,
    subscriptions: Arc<Subscriptions>,
    limits: Arc<RequestLimits>,
    data_bytes: usize,
}

impl Previews {
    pub fn new(parts: Parts, subscriptions: Arc<Subscriptions>, limits: Arc<RequestLimits>) -> Self {
        let Parts { config, store, plugins, tenants, .. } = parts;
        Self { store, plugins, tenants, subscriptions, limits, data_bytes: config.limits.data_bytes }
    }

    /// Previews an unsaved document on the latest events.
    pub async fn of_draft(&self, caller: &Caller, text: &[u8]) -> Result<(Preview, Share)> {
        self.run(caller, self.draft(caller, text).await?, None).await
    }

    /// Compiling a draft's scripts counts as a preview under way.
    async fn draft(&self, caller: &Caller, text: &[u8]) -> Result<Draft> {
        let _under_way = self.limits.start_trial(caller.require_reader()?)?;
        Draft::read(&self.plugins, caller, text).await
    }

    /// Previews what a [`PreviewRequest`] in JSON asks for.
    pub async fn of_request(&self, caller: &Caller, body: impl AsRef<[u8]>) -> Result<(Preview, Share)> {
        let (tenant, request) = (caller.require_reader()?, from_json::<PreviewRequest>(body.as_ref())?);
        let text = request.subscription.get();
        let draft = match serde_json::from_str::<String>(text) {
            Ok(id) => {
                let id = id.trim().parse().map_err(|_| Error::not_found("subscription"))?;
                Draft {
                    document: self.subscriptions.get(caller, id).await?.document,
                    scripts: Default::default(),
                }
            }
            Err(_) => self.draft(caller, text.as_bytes()).await.map_err(|why| why.within("subscription"))?,
        };
        let parse =
            |event: &RawValue| json::parse(event.get().as_bytes())?.finish(Some(tenant), self.data_bytes);
        let event = request.event.as_deref().map(parse).transpose();
        let event = event.map_err(|why| Error::from(why).within("event"))?;
        // The preview waits for memory, so it must not hold any meanwhile.
        drop((body, request));
        self.run(caller, draft, event).await
    }

    /// The share is the memory that the preview takes.
    async fn run(&self, caller: &Caller, draft: Draft, event: Option<Event>) -> Result<(Preview, Share)> {
        let tenant = caller.require_reader()?;
        let share = self.limits.reserve_page(tenant, PREVIEW_BYTES).await?;
        // The rules may have changed while the body came, or while it waited for memory.
        let standing = super::access::admitted(&self.tenants, tenant, caller.scope()).await?;
        let _under_way = self.limits.start_trial(tenant)?;
        let index = Index::with(tenant, draft.document.selection(), &standing.rules);
        let chain =
            Chain::for_preview(standing.clone(), Some(&draft.document), draft.scripts, event.is_some());
        // The operator's transform fails on an event if it removes an extension that is not listed as withheld. What
        // a preview shows of such an event, or whether it shows it, must not depend on that extension.
        let could_guess = event.is_none()
            && !standing.rules.transforms().is_empty()
            && draft.document.filters.iter().flat_map(Filter::attributes).any(is_extension);
        let events = match event {
            Some(event) => vec![Arc::new(event)],
            None if could_guess => {
                let unfiltered = Selection { filters: Vec::new(), ..draft.document.selection() };
                let unfiltered = Index::with(tenant, unfiltered, &standing.rules);
                self.latest_events(tenant, &standing.rules, &draft.document, &unfiltered).await?
            }
            None => self.latest_events(tenant, &standing.rules, &draft.document, &index).await?,
        };
        let operators_rules = Chain::new(standing.clone(), None);
        let (payer, started) = (Payer { tenant: tenant.clone(), lane: None }, Instant::now());
        let (mut items, mut bytes) = (Vec::new(), 0);
        let now = Utc::now();
        for event in events {
            let (event_id, event_type) = (event.id().to_owned(), event.kind().to_owned());
            let mut trial = Trial { event_id, event_type, outcome: Outcome::NotSelected, ..Trial::default() };
            if could_guess
                && let Decision::Hold =
                    self.plugins.process(&operators_rules, &payer, event.clone(), now).await?.decision
            {
                (trial.outcome, trial.error) = (Outcome::Failed, Some(HELD.into()));
            } else if index.select(&event).is_empty() {
                trial.reason = Some(why_not(&draft.document, &standing.rules, &event));
            } else {
                let processed = self.plugins.process(&chain, &payer, event, now).await?;
                trial.log = processed.log;
                trial.reason = processed.declined_by.map(|at| {
                    format!("match plugin {}, `{}`, said no", at + 1, draft.document.r#match[at].plugin)
                });
                match processed.decision {
                    Decision::Send(sent) => {
                        bytes += sent.size();
                        (trial.matched, trial.outcome, trial.event) =
                            (true, Outcome::Sent, Some(sent.to_raw()));
                    }
                    Decision::Skip => trial.outcome = Outcome::Skipped,
                    Decision::Fail(error) => (trial.outcome, trial.error) = (Outcome::Failed, Some(error)),
                    Decision::Hold => (trial.outcome, trial.error) = (Outcome::Failed, Some(HELD.into())),
                }
            }
            items.push(trial);
            if bytes > PREVIEW_BYTES || started.elapsed() > PREVIEW_TIME {
                break;
            }
        }
        Ok((Preview { items }, share))
    }

    /// The latest events that `index` selects, and if those are too few, others of its types before any. Newest first.
    async fn latest_events(
        &self,
        tenant: &TenantId,
        rules: &Rules,
        document: &Document,
        index: &Index,
    ) -> Result<Vec<Arc<Event>>> {
        let by_type = Index::with(tenant, only_types(document), rules);
        let (mut found, mut selected) = (Vec::new(), 0);
        let walk = self.store.walk_latest(tenant, SEARCHED, |stored, event| {
            let is_selected = !index.select(event).is_empty();
            if !event.is_system() && !event.is_erased() && rules.allows(event) {
                let has_other_type = !is_selected && by_type.select(event).is_empty();
                found.push(((!is_selected, has_other_type), found.len(), stored));
            }
            selected += usize::from(is_selected);
            if selected < SHOWN { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        walk.await?;
        found.sort_by_key(|(distance, ..)| *distance);
        found.truncate(SHOWN);
        let mut bytes = 0;
        found.retain(|(.., stored)| {
            let fits = bytes < PREVIEW_BYTES;
            bytes += stored.size;
            fits
        });
        found.sort_by_key(|(_, age, _)| *age);
        let stored: Vec<_> = found.into_iter().map(|(.., stored)| stored).collect();
        let jobs = self.store.load_events(tenant, &stored).await?;
        Ok(jobs.into_iter().filter_map(|job| job.event).collect())
    }
}

fn only_types(document: &Document) -> Selection {
    Selection { types: document.types.clone(), source: None, filters: Vec::new() }
}

/// Says which part of the selection leaves the event out, by trying each part alone.
fn why_not(document: &Document, rules: &Rules, event: &Event) -> String {
    let takes = |selection| !Index::with(event.tenant(), selection, rules).select(event).is_empty();
    let types = only_types(document);
    if event.is_system() {
        return "it is a system event, which is stored and never delivered".into();
    } else if !takes(types.clone()) {
        return format!("no selector takes its type, `{}`", event.kind());
    } else if !takes(Selection { source: document.source.clone(), ..types.clone() }) {
        return format!("it is from another source, `{}`", event.source());
    }
    if let (_, Some(error)) =
        Filter::all_hold(&document.filters, &FilterInput::new(&rules.without_withheld(event)))
    {
        return error.to_string();
    }
    let mut filters = document.filters.iter().enumerate();
    match filters.find(|(_, filter)| !takes(Selection { filters: vec![(*filter).clone()], ..types.clone() }))
    {
        Some((at, filter)) => format!("filter {} does not hold: `{filter:.200}`", at + 1),
        None => "the filters together take more work than one event may".into(),
    }
}
