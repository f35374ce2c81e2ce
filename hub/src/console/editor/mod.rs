//! The form that creates, changes and previews a subscription.

mod document;
mod view;

use std::sync::Arc;

use axum::{
    extract::State,
    response::{IntoResponse, Redirect, Response},
};
use http::{StatusCode, header::LOCATION};
use uuid::Uuid;

use super::{form::Form, frame::Page, subscription::secret, subscriptions::path};
use crate::{
    api::{
        Api, Problem, Result,
        auth::Tenant,
        changes::Change,
        extract::Owned,
        preview::{PREVIEW_BYTES, Preview},
        query::Params,
    },
    store::api_keys::hash,
    subscription::{Delivery, Sink, Subscription},
    tenant::TenantId,
};

struct Editor<'a> {
    api: &'a Api,
    tenant: &'a TenantId,
    /// `None` for a new one.
    saved: Option<&'a Subscription>,
    form: Form,
}

pub async fn new(State(api): State<Arc<Api>>, Tenant(tenant): Tenant, mut params: Params) -> Result<Page> {
    let mut form = Form::default();
    form.add("nonce", Uuid::new_v4());
    form.add("sink.kind", "webhook");
    params.take::<String>("type")?.into_iter().for_each(|selector| form.add("type", selector));
    document::show_delivery(&mut form, &Delivery::default());
    Editor { api: &api, tenant: &tenant, saved: None, form }.page(None, None).await
}

pub async fn edit(State(api): State<Arc<Api>>, Owned(saved): Owned) -> Result<Page> {
    let form = document::show(&saved.document);
    Editor { api: &api, tenant: &saved.tenant, saved: Some(&saved), form }.page(None, None).await
}

pub async fn submit_new(State(api): State<Arc<Api>>, Tenant(tenant): Tenant, form: Form) -> Result<Response> {
    Editor { api: &api, tenant: &tenant, saved: None, form }.submit().await
}

pub async fn submit_edit(State(api): State<Arc<Api>>, Owned(saved): Owned, form: Form) -> Result<Response> {
    Editor { api: &api, tenant: &saved.tenant, saved: Some(&saved), form }.submit().await
}

impl Editor<'_> {
    async fn submit(mut self) -> Result<Response> {
        document::keep_secrets(&mut self.form, &self.api.parts.vault, self.tenant);
        let refusal = if self.form.get("action") == "save" {
            match self.save().await {
                Ok(response) => return Ok(response),
                Err(refusal) => refusal,
            }
        } else {
            let _share = self.api.reserve(Some(self.tenant), PREVIEW_BYTES).await?;
            match self.preview().await {
                Ok(preview) => return Ok(self.page(Some(&preview), None).await?.into_response()),
                Err(refusal) => refusal,
            }
        };
        self.form.faulty = refusal.field.as_deref().map(|field| document::control(&self.form, field));
        Ok((refusal.status(), self.page(None, Some(&refusal)).await?).into_response())
    }

    async fn preview(&self) -> Result<Preview> {
        let draft = self.api.draft(self.tenant, &document::draft(&self.form)?).await?;
        self.api.preview(self.tenant, &draft, None).await
    }

    async fn save(&self) -> Result<Response> {
        let text = document::read(&self.form, self.saved.map(|saved| &saved.document))?;
        if let Some(saved) = self.saved {
            return Ok(Redirect::to(&path(
                &self.api.change(self.tenant, saved.id, Change::Patch(&text)).await?,
            ))
            .into_response());
        }
        // A form that is sent twice makes one subscription. The hash keeps it from naming any other.
        let nonce = self
            .form
            .given("nonce")
            .ok_or_else(|| Problem::invalid("", "the form is incomplete: load it again"))?;
        let digest = hash(&format!("{}\n{nonce}", self.tenant));
        let id = uuid::Builder::from_custom_bytes(std::array::from_fn(|at| digest[at])).into_uuid();
        let created = self.api.create(self.tenant, id, &text).await?;
        Ok(match created.document.sink {
            Sink::Webhook(_) if created.created_at == created.updated_at => (
                StatusCode::CREATED,
                [(LOCATION, path(&created))],
                secret(&created, "The subscription is created"),
            )
                .into_response(),
            _ => Redirect::to(&path(&created)).into_response(),
        })
    }
}
