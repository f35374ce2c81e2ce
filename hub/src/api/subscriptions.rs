//! `/v1/subscriptions`.

use std::sync::Arc;

use axum::{Json, body::Body, extract::State, response::IntoResponse};
use chrono::{DateTime, Utc};
use http::{HeaderMap, StatusCode, header::LOCATION};
use secrecy::ExposeSecret;
use serde::Serialize;
use uuid::Uuid;

use super::{
    Api, Problem, Result,
    auth::Tenant,
    body::Limit,
    query::{Page, Params},
};
use crate::{
    event::TenantId,
    parts::Parts,
    sink::signing::new_secret,
    store::subscriptions::Refusal,
    subscription::{Delivery, Document, Link, MAX_DOCUMENT_BYTES, Selection, Sink, Status, Subscription},
};

const DOCUMENT: Limit = Limit { what: "a subscription's document", bytes: MAX_DOCUMENT_BYTES };

/// How often a change is worked out again because another got in first.
const SAVE_ATTEMPTS: usize = 20;

#[derive(Serialize)]
pub struct View {
    id: Uuid,
    name: Option<String>,
    status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    disabled_reason: Option<String>,
    #[serde(flatten)]
    selection: Selection,
    r#match: Vec<Link>,
    transform: Vec<Link>,
    sink: SinkView,
    delivery: Delivery,
    #[serde(skip_serializing_if = "Option::is_none")]
    secret: Option<String>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

#[derive(Serialize)]
struct SinkView {
    #[serde(flatten)]
    sink: Sink,
    header_names: Vec<String>,
}

impl From<Subscription> for View {
    fn from(subscription: Subscription) -> Self {
        let Subscription { id, status, disabled_reason, document, created_at, updated_at, .. } = subscription;
        let selection = document.selection();
        let Document { name, r#match, transform, mut sink, delivery, .. } = document;
        let sink = SinkView { header_names: std::mem::take(&mut sink.headers).into_keys().collect(), sink };
        Self {
            id,
            name,
            status,
            disabled_reason,
            selection,
            r#match,
            transform,
            sink,
            delivery,
            secret: None,
            created_at,
            updated_at,
        }
    }
}

impl Api {
    /// The tenant's subscription that the path names.
    pub async fn subscription(&self, tenant: &TenantId, params: &Params) -> Result<Subscription> {
        let found =
            self.parts.store.subscription(&self.parts.vault, tenant, params.path("id", "subscription")?);
        found.await?.ok_or_else(|| Problem::not_found("subscription"))
    }

    /// The checks that need more than the document. `old` is what it replaces.
    async fn vet(&self, tenant: &TenantId, document: &mut Document, old: Option<&Document>) -> Result<()> {
        let url = &document.sink.url;
        if old.is_none_or(|old| old.sink.url != *url) {
            self.parts.outbound.check(url).await.map_err(|refusal| Problem::invalid("sink.url", refusal))?;
        }
        Ok(self.parts.plugins.pin(tenant, document, old).await?)
    }

    /// Returns false if another change got in first. No lock is held while a change is being vetted.
    async fn save(&self, changed: &mut Subscription) -> Result<bool> {
        let Parts { store, vault, config, wakeups, .. } = &self.parts;
        match store.save_subscription(vault, Some(&config.limits), changed).await? {
            Ok(news) => wakeups.announce(news, Vec::new()),
            Err(Refusal::Outdated) => return Ok(false),
            Err(refusal) => return Err(self.refuse(refusal)),
        }
        Ok(true)
    }

    async fn change(&self, tenant: &TenantId, params: &Params, change: Change<'_>) -> Result<Json<View>> {
        for _ in 0..SAVE_ATTEMPTS {
            let mut subscription = self.subscription(tenant, params).await?;
            match change {
                Change::Pause => subscription.pause(),
                Change::Resume => subscription.resume(),
                Change::Patch(patch) => {
                    let mut document = subscription.document.patched(patch)?;
                    self.vet(tenant, &mut document, Some(&subscription.document)).await?;
                    subscription.revise(document);
                }
            }
            if self.save(&mut subscription).await? {
                return Ok(Json(subscription.into()));
            }
        }
        Err(self.refuse(Refusal::Outdated))
    }

    fn refuse(&self, refusal: Refusal) -> Problem {
        let limits = &self.parts.config.limits;
        match refusal {
            Refusal::TooMany => Problem::invalid(
                "",
                format!("a tenant may have {} subscriptions at most", limits.subscriptions),
            ),
            Refusal::SelectorsTooLarge => Problem::invalid(
                "types",
                format!("a tenant's selectors and filters may be {} bytes in all", limits.selector_bytes),
            ),
            Refusal::Outdated => Problem::new(
                StatusCode::CONFLICT,
                "the subscription or one of its plugins changed meanwhile: try again",
            ),
        }
    }
}

#[derive(Clone, Copy)]
enum Change<'a> {
    Patch(&'a [u8]),
    Pause,
    Resume,
}

pub async fn create(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    headers: HeaderMap,
    body: Body,
) -> Result<impl IntoResponse> {
    let mut document = Document::parse(&api.read_json(Some(&tenant), &headers, body, DOCUMENT).await?.bytes)?;
    api.vet(&tenant, &mut document, None).await?;
    let (Parts { store, vault, config, .. }, secret) = (&api.parts, new_secret());
    let created = store.create_subscription(vault, &config.limits, &tenant, &document, &secret).await?;
    let view = View {
        secret: Some(secret.expose_secret().into()),
        ..created.map_err(|why| api.refuse(why))?.into()
    };
    Ok((StatusCode::CREATED, [(LOCATION, format!("/v1/subscriptions/{}", view.id))], Json(view)))
}

pub async fn list(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    mut params: Params,
) -> Result<Json<Page<View>>> {
    let (after, limit) = params.page()?;
    params.finish()?;
    let rows = api.parts.store.subscriptions(&api.parts.vault, &tenant, after, limit + 1).await?;
    Ok(Json(Page::of(rows, limit, |row| row.id, View::from)))
}

pub async fn get(State(api): State<Arc<Api>>, Tenant(tenant): Tenant, params: Params) -> Result<Json<View>> {
    Ok(Json(api.subscription(&tenant, &params).await?.into()))
}

pub async fn patch(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
    headers: HeaderMap,
    body: Body,
) -> Result<Json<View>> {
    let patch = api.read_json(Some(&tenant), &headers, body, DOCUMENT).await?;
    api.change(&tenant, &params, Change::Patch(&patch.bytes)).await
}

pub async fn pause(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<Json<View>> {
    api.change(&tenant, &params, Change::Pause).await
}

pub async fn resume(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<Json<View>> {
    api.change(&tenant, &params, Change::Resume).await
}

pub async fn delete(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    params: Params,
) -> Result<StatusCode> {
    let deleted = api.parts.store.delete_subscription(&tenant, params.path("id", "subscription")?).await?;
    api.parts.wakeups.announce(deleted.ok_or_else(|| Problem::not_found("subscription"))?, Vec::new());
    Ok(StatusCode::NO_CONTENT)
}
