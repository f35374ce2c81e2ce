//! What a subscription would do with some events. Nothing is sent or saved.

use std::{collections::BTreeMap, ops::ControlFlow, time::Instant};

use super::{
    CloudEvent, Subscriptions,
    drafts::Draft,
    prelude::*,
    request_line::{shown_url, shows_secret},
    selectors::Selectors,
};
use crate::{
    event::{is_extension, json},
    ingest::Index,
    plugin::{Exchange, Outgoing, Provenance, ReceiverAnswer, Ruling, Visible},
    sink::webhook_body,
    subscription::{Filter, SECRET, Selection, Sink, from_json},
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
    /// A subscription's document, whose `sink` may be left out; or the id of a saved one. A plugin's entry
    /// may have a `script` in place of `plugin`. A document with the `id` of a saved one has that one's `secrets`.
    #[schema(value_type = Value)]
    subscription: Box<RawValue>,
    /// A structured CloudEvent. The operator's transforms do not run on it. Without it, the latest stored
    /// events are tried, or the catalog's examples if none of those has its types.
    #[schema(value_type = Option<CloudEvent>)]
    event: Option<Box<RawValue>>,
    /// An answer for the `response` plugin to rule on.
    response: Option<ReceiverAnswer>,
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
    /// The event is one of the catalog's examples.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    pub example: bool,
    /// What the `request` plugin makes of it, if there is one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<TrialRequest>,
    /// What the `response` plugin says of the `response` given, unless it leaves that to the hub.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Ruling>,
    /// Which selector, filter or match plugin said no.
    pub reason: Option<String>,
    pub error: Option<String>,
    /// What the plugins logged.
    pub log: String,
}

#[derive(Serialize, ToSchema)]
pub struct TrialRequest {
    pub method: String,
    /// As an attempt would show it. A `read` key gets no path of the plugin's if that has secrets.
    pub url: String,
    /// Only the plugin's own. A `read` key gets no values if the plugin has secrets.
    pub headers: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct Named {
    id: Option<Uuid>,
}

pub struct Previews {
    store: Store,
    catalog: Arc<Catalog>,
    plugins: Arc<Host>,
    tenants: Arc<Tenants>,
    subscriptions: Arc<Subscriptions>,
    limits: Arc<RequestLimits>,
    data_bytes: usize,
}

impl Previews {
    pub fn new(parts: Parts, subscriptions: Arc<Subscriptions>, limits: Arc<RequestLimits>) -> Self {
        let Parts { config, store, catalog, plugins, tenants, .. } = parts;
        Self { store, catalog, plugins, tenants, subscriptions, limits, data_bytes: config.limits.data_bytes }
    }

    /// Previews an unsaved document on the latest events.
    pub async fn of_draft(&self, caller: &Caller, text: &[u8]) -> Result<(Preview, Share)> {
        self.run(caller, self.draft(caller, text).await?, None, None).await
    }

    /// Compiling a draft's scripts counts as a preview under way.
    async fn draft(&self, caller: &Caller, text: &[u8]) -> Result<Draft> {
        let _under_way = self.limits.start_trial(caller.require_reader()?)?;
        // With a saved secret, a config or an event of its own, a reader could have anything signed.
        let id = serde_json::from_slice::<Named>(text)
            .ok()
            .and_then(|named| named.id)
            .filter(|_| caller.scope() == Scope::Tenant);
        let saved = match id {
            Some(id) => self.store.subscription(self.store.vault(), caller.require_tenant()?, id).await?,
            None => None,
        };
        Draft::read(&self.plugins, caller, text, saved.as_ref().map(|saved| &saved.document)).await
    }

    /// Previews what a [`PreviewRequest`] in JSON asks for.
    pub async fn of_request(&self, caller: &Caller, body: impl AsRef<[u8]>) -> Result<(Preview, Share)> {
        let (tenant, request) = (caller.require_reader()?, from_json::<PreviewRequest>(body.as_ref())?);
        let text = request.subscription.get();
        let draft = match serde_json::from_str::<String>(text) {
            Ok(id) => {
                let id = id.trim().parse().map_err(|_| Error::not_found("subscription"))?;
                let document = self.subscriptions.get(caller, id).await?.document;
                let has_own_input = request.event.is_some() || request.response.is_some();
                if has_own_input && caller.scope() == Scope::Read && !document.plugin_secrets().is_empty() {
                    return Err(Error::forbidden(
                        "its plugins have secrets, so a `read` key can try them only on stored events",
                    ));
                }
                Draft { document, scripts: Default::default() }
            }
            Err(_) => self.draft(caller, text.as_bytes()).await.map_err(|why| why.within("subscription"))?,
        };
        let parse =
            |event: &RawValue| json::parse(event.get().as_bytes())?.finish(Some(tenant), self.data_bytes);
        let event = request.event.as_deref().map(parse).transpose();
        let event = event.map_err(|why| Error::from(why).within("event"))?;
        // The preview waits for memory, so it must not hold any meanwhile.
        let answer = request.response.map(ReceiverAnswer::normalized);
        drop((body, request.subscription, request.event));
        self.run(caller, draft, event, answer).await
    }

    /// The share is the memory that the preview takes.
    async fn run(
        &self,
        caller: &Caller,
        Draft { document, scripts }: Draft,
        event: Option<Event>,
        answer: Option<ReceiverAnswer>,
    ) -> Result<(Preview, Share)> {
        let tenant = caller.require_reader()?;
        let share = self.limits.reserve_page(tenant, PREVIEW_BYTES).await?;
        // The rules may have changed while the body came, or while it waited for memory.
        let standing = super::access::admitted(&self.tenants, tenant, caller).await?;
        let _under_way = self.limits.start_trial(tenant)?;
        let converters = self.plugins.converters().await?.by_type.outline();
        let selectors = Selectors { tenant, rules: &standing.rules, document: &document, converters };
        let index = selectors.index(document.selection());
        // The operator's transform fails on an event if it removes an extension that is not listed as withheld. What
        // a preview shows of such an event, or whether it shows it, must not depend on that extension.
        let could_guess = event.is_none()
            && !standing.rules.transforms().is_empty()
            && document.filters.iter().flat_map(Filter::attributes).any(is_extension);
        let (events, provenance) = match event {
            Some(event) => (vec![Arc::new(event)], Provenance::Tenant),
            None if could_guess => {
                self.events(
                    &selectors,
                    &selectors.index(Selection { filters: Vec::new(), ..document.selection() }),
                )
                .await?
            }
            None => self.events(&selectors, &index).await?,
        };

        let chain = Chain::with_drafts(standing.clone(), Some(&document), scripts);
        let (operators_rules, by_type) =
            (Chain::new(standing.clone(), None), selectors.index(selectors.only_types()));
        let (payer, started) = (Payer { tenant: tenant.clone(), lane: None }, Instant::now());
        let (mut items, mut bytes, now) = (Vec::new(), 0, Utc::now());
        for event in events {
            let occasion = Occasion { major: by_type.converts_to(&event), provenance, ..Occasion::at(now) };
            let (event_id, event_type, example) =
                (event.id().into(), event.kind().into(), provenance == Provenance::Example);
            let mut trial =
                Trial { event_id, event_type, example, outcome: Outcome::NotSelected, ..Trial::default() };
            if could_guess
                && let Decision::Hold(why) =
                    self.plugins.process(&operators_rules, &payer, event.clone(), occasion).await?.decision
            {
                trial.fail(why);
            } else if index.select(&event).is_empty() {
                trial.reason = Some(selectors.why_not(&event));
            } else {
                let processed = self.plugins.process(&chain, &payer, event, occasion).await?;
                trial.log = processed.log;
                trial.reason = processed
                    .declined_by
                    .map(|at| format!("match plugin {}, `{}`, said no", at + 1, document.r#match[at].plugin));
                match (processed.decision, self.plugins.exchange(&chain, &payer, now).await?) {
                    (Decision::Send(sent), Ok(exchange)) => {
                        bytes += sent.size();
                        (trial.matched, trial.outcome, trial.event) = (
                            true,
                            Outcome::Sent,
                            (!shows_secret(caller, &document, &sent)).then(|| sent.to_raw()),
                        );
                        if let Some(exchange) = exchange {
                            let tried = trial
                                .try_exchange(caller, &document.sink, &exchange, &sent, answer.clone())
                                .await;
                            trial.log += &exchange.take_trace().log;
                            tried.unwrap_or_else(|error| trial.fail(error));
                        }
                    }
                    (Decision::Skip, _) => trial.outcome = Outcome::Skipped,
                    (Decision::Fail(error) | Decision::Hold(error), _) | (_, Err(error)) => trial.fail(error),
                }
            }
            items.push(trial);
            if bytes > PREVIEW_BYTES || started.elapsed() > PREVIEW_TIME {
                break;
            }
        }
        Ok((Preview { items }, share))
    }

    /// The latest events, or if none of those has the subscription's types, the examples that do.
    async fn events(
        &self,
        selectors: &Selectors<'_>,
        index: &Index,
    ) -> Result<(Vec<Arc<Event>>, Provenance)> {
        let by_type = selectors.index(selectors.only_types());
        let (stored, has_type) = (self.latest_events(selectors, index, &by_type).await?, |event: &Event| {
            !by_type.select(event).is_empty()
        });
        if !stored.iter().any(|event| has_type(event)) {
            let catalog = self.catalog.snapshot();
            let examples =
                Vec::from_iter(catalog.examples(selectors.tenant, &has_type).take(SHOWN).map(Arc::new));
            if !examples.is_empty() {
                return Ok((examples, Provenance::Example));
            }
        }
        Ok((stored, Provenance::Stored))
    }

    /// The latest events that `index` selects, and if those are too few, others of its types before any. Newest first.
    async fn latest_events(
        &self,
        Selectors { tenant, rules, .. }: &Selectors<'_>,
        index: &Index,
        by_type: &Index,
    ) -> Result<Vec<Arc<Event>>> {
        let (mut found, mut selected) = (Vec::new(), 0);
        let walk = self.store.walk_latest(tenant, SEARCHED, |stored, event| {
            let is_selected = !index.select(event).is_empty();
            if !event.is_system() && !event.is_erased() && rules.allows_as(event, by_type.converts_to(event))
            {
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

impl Trial {
    fn fail(&mut self, error: String) {
        (self.matched, self.outcome, self.error) = (false, Outcome::Failed, Some(error));
    }

    async fn try_exchange(
        &mut self,
        caller: &Caller,
        sink: &Sink,
        exchange: &Exchange,
        event: &Visible,
        answer: Option<ReceiverAnswer>,
    ) -> Result<(), String> {
        let Sink::Webhook(webhook) = sink else { return Ok(()) };
        let (body, masks) = (webhook_body(webhook.format, event), &exchange.masks);
        let outgoing = Outgoing { id: "msg_preview".into(), timestamp: Utc::now().timestamp(), body };
        // A signature that is made now would be as good as a real one. An event is left out if it has a secret.
        let hides_values = caller.scope() == Scope::Read && (!masks.is_empty() || self.event.is_none());
        let shown = |(name, value)| (name, if hides_values { SECRET.into() } else { masks.hide_in(value) });
        self.request =
            exchange.request(&webhook.clone().into(), event, outgoing).await?.map(|shape| TrialRequest {
                method: shape.method.to_string(),
                url: shown_url(
                    caller,
                    sink,
                    &if hides_values { String::new() } else { masks.hide_in(shape.path) },
                )
                .unwrap_or_default(),
                headers: shape.headers.into_iter().map(shown).collect(),
            });
        if let Some(answer) = answer {
            self.response = exchange.response(answer, event).await?;
        }
        Ok(())
    }
}
