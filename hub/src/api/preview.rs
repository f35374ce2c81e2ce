//! `/v1/subscriptions/preview`: what a subscription would do with some events. It sends nothing.

use std::{
    ops::ControlFlow,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    extract::{Request, State},
    response::Response,
};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::{
    Api, Problem, Result,
    auth::Tenant,
    body::{Held, Limit},
    events::CloudEvent,
};
use crate::{
    event::{Event, MAX_ATTRIBUTE_BYTES, json},
    ingest::Index,
    plugin::{Chain, Decision, Payer},
    subscription::{Document, MAX_DOCUMENT_BYTES, from_json, keyword},
    tenant::TenantId,
};

/// Of this many of the latest events, those that the subscription selects are shown first of all.
const SEARCHED: usize = 1000;
const SHOWN: usize = 20;

/// No further event is tried after this much.
pub const PREVIEW_BYTES: usize = 4 << 20;
const TIME: Duration = Duration::from_secs(5);

keyword!(Outcome { Sent = "sent", NotSelected = "not_selected", Skipped = "skipped", Failed = "failed" });

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PreviewRequest {
    /// A subscription's document, whose `sink` may be left out; or the id of a saved one.
    #[schema(value_type = Value)]
    subscription: Box<RawValue>,
    /// A structured CloudEvent. Without it, the latest stored events are tried.
    #[schema(value_type = Option<CloudEvent>)]
    event: Option<Box<RawValue>>,
}

#[derive(Serialize, ToSchema)]
pub struct Preview {
    /// Newest first.
    pub items: Vec<Trial>,
}

#[derive(Serialize, ToSchema)]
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
    pub error: Option<String>,
    /// What the plugins logged.
    pub log: String,
}

impl Api {
    /// Takes an unsaved document, with or without a sink, and pins its plugins as saving it would.
    pub async fn draft(&self, tenant: &TenantId, text: &[u8]) -> Result<Document> {
        let mut document =
            Document::parse(br#"{"types": ["*"], "sink": {"kind": "pull"}}"#)?.patched(text)?;
        self.parts.plugins.pin(tenant, &mut document, None).await?;
        Ok(document)
    }

    pub async fn preview(
        &self,
        tenant: &TenantId,
        document: &Document,
        event: Option<Event>,
    ) -> Result<Preview> {
        let _under_way = self.limits.trial(tenant)?;
        let (index, chain) = (Index::with(tenant, document.selection()), Chain::of(document));
        let events = match event {
            Some(event) => vec![Arc::new(event)],
            None => self.latest_events(tenant, &index).await?,
        };
        let (payer, started) = (Payer { tenant: tenant.clone(), lane: None }, Instant::now());
        let (mut items, mut bytes) = (Vec::new(), 0);
        for event in events {
            let (event_id, event_type) = (event.id().to_owned(), event.kind().to_owned());
            let mut trial = Trial {
                event_id,
                event_type,
                matched: false,
                outcome: Outcome::NotSelected,
                event: None,
                error: None,
                log: String::new(),
            };
            if !index.select(&event).is_empty() {
                let processed = self.run_plugins(chain.as_ref(), &payer, event).await?;
                trial.log = processed.log;
                match processed.decision {
                    Decision::Send(sent) => {
                        bytes += sent.size();
                        (trial.matched, trial.outcome, trial.event) =
                            (true, Outcome::Sent, Some(sent.to_raw()));
                    }
                    Decision::Skip => trial.outcome = Outcome::Skipped,
                    Decision::Fail(error) => (trial.outcome, trial.error) = (Outcome::Failed, Some(error)),
                }
            }
            items.push(trial);
            if bytes > PREVIEW_BYTES || started.elapsed() > TIME {
                break;
            }
        }
        Ok(Preview { items })
    }

    async fn latest_events(&self, tenant: &TenantId, index: &Index) -> Result<Vec<Arc<Event>>> {
        let (mut found, mut selected) = (Vec::new(), 0);
        let walk = self.parts.store.walk_latest(tenant, SEARCHED, |stored, event| {
            let is_selected = !index.select(event).is_empty();
            if !event.is_system() {
                found.push((!is_selected, found.len(), stored));
            }
            selected += usize::from(is_selected);
            if selected < SHOWN { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        });
        walk.await?;
        found.sort_by_key(|(is_left_out, ..)| *is_left_out);
        let mut bytes = 0;
        found.truncate(SHOWN);
        found.retain(|(.., stored)| {
            let sum = bytes + stored.size;
            std::mem::replace(&mut bytes, sum) < PREVIEW_BYTES
        });
        found.sort_by_key(|(_, age, _)| *age);
        let stored: Vec<_> = found.into_iter().map(|(.., stored)| stored).collect();
        Ok(self
            .parts
            .store
            .load_events(tenant, &stored)
            .await?
            .into_iter()
            .filter_map(|job| job.event)
            .collect())
    }
}

/// Preview a subscription
///
/// Shows what it would match and send. Nothing is sent or saved.
#[utoipa::path(
    post, path = "/v1/subscriptions/preview", operation_id = "preview", request_body = PreviewRequest,
    responses((status = 200, body = Preview)),
)]
pub async fn preview(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    request: Request,
) -> Result<Response> {
    let data_bytes = api.parts.config.limits.data_bytes;
    let limit = Limit {
        what: "a preview's request",
        bytes: MAX_DOCUMENT_BYTES + 2 * (data_bytes + MAX_ATTRIBUTE_BYTES),
    };
    let body = api.json_body(request, limit).await?;
    let PreviewRequest { subscription, event } = from_json(&body.bytes)?;
    let document = match serde_json::from_str::<String>(subscription.get()) {
        Ok(id) => {
            api.subscription(&tenant, id.trim().parse().map_err(|_| Problem::not_found("subscription"))?)
                .await?
                .document
        }
        Err(_) => api
            .draft(&tenant, subscription.get().as_bytes())
            .await
            .map_err(|problem| problem.within("subscription"))?,
    };
    let parse = |event: Box<RawValue>| json::parse(event.get().as_bytes())?.finish(Some(&tenant), data_bytes);
    let event = event.map(parse).transpose().map_err(|error| Problem::from(error).within("event"))?;
    drop(body);
    let share = api.reserve(Some(&tenant), PREVIEW_BYTES).await?;
    Ok(Held::respond(&api.preview(&tenant, &document, event).await?, share))
}
