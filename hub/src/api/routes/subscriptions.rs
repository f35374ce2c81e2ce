//! `/v1/subscriptions`, and what helps to write one: the preview and `/v1/aws-trust`.

use super::{
    prelude::*,
    views::{SubscriptionView, view},
};
use crate::subscription::{Document, MAX_DOCUMENT_BYTES, moved_secrets, patch_warnings};

pub const DOCUMENT: BodyLimit = BodyLimit { what: "a subscription's document", bytes: MAX_DOCUMENT_BYTES };
const USUAL_OVERLAP: Span = Span::seconds(24 * 3600);

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rotation {
    /// How long the old secret still signs: 24h by default, and 720h at most.
    overlap: Option<Span>,
    /// The new secret, in place of one that the hub makes. It must fit the sink's `signature`.
    secret: Option<String>,
}

/// Create a subscription
///
/// The answer has its signing `secret`, which is not shown again.
#[utoipa::path(
    post, path = "/v1/subscriptions", request_body = Document,
    responses((status = 201, body = SubscriptionView)),
)]
pub async fn create_subscription(
    app: App,
    caller: Caller,
    NewId(id): NewId,
    request: Request,
) -> Result<impl IntoResponse> {
    let document = body::read_json(&app, request, DOCUMENT).await?;
    let created = app.subscriptions.create(&caller, id, &document.bytes).await?;
    let warnings = app.samples.warnings(&caller, &created).await?;
    let secret = created.secrets.to_show().map(Into::into);
    let view = SubscriptionView { secret, warnings, ..view(&app, &caller, created) };
    Ok((StatusCode::CREATED, [(header::LOCATION, format!("/v1/subscriptions/{id}"))], view))
}

/// List subscriptions, newest first
///
/// With `state` or `q`, a page before the last may be short.
#[utoipa::path(
    get, path = "/v1/subscriptions", params(Paging, SubscriptionFilter),
    responses((status = 200, body = Page<SubscriptionView>)),
)]
pub async fn list_subscriptions(app: App, caller: Caller, params: Params) -> Reply<Page<SubscriptionView>> {
    let Page { items, next_cursor } =
        app.subscription_lists.list(&caller, &params.query()?, params.page()?).await?;
    Ok(Json(Page { items: items.into_iter().map(|item| view(&app, &caller, item)).collect(), next_cursor }))
}

/// Get a subscription
#[utoipa::path(get, path = "/v1/subscriptions/{id}", responses((status = 200, body = SubscriptionView)))]
pub async fn get_subscription(app: App, Owned(caller, subscription): Owned) -> SubscriptionView {
    view(&app, &caller, subscription)
}

/// Change a subscription
///
/// The body is a JSON merge patch, whose read-only fields are ignored. A change to `types`, `source` or
/// `filters` affects new events. Any other also applies to waiting jobs, and makes their retries due. A patch that
/// changes nothing writes nothing.
#[utoipa::path(
    patch, path = "/v1/subscriptions/{id}", request_body = Object,
    params(Unchanged),
    responses((status = 200, body = SubscriptionView)),
)]
pub async fn patch_subscription(
    app: App,
    caller: Caller,
    params: Params,
    if_match: IfMatch,
    request: Request,
) -> Result<SubscriptionView> {
    let (id, patch) = (params.subscription()?, body::read_json(&app, request, DOCUMENT).await?);
    let (before, saved) =
        app.subscriptions.change_if(&caller, id, Change::Patch(&patch.bytes), &if_match).await?;
    let (old_sink, secret) = (before.document.sink.clone(), before.secrets.to_show().map(Into::into));
    let moved_secrets = moved_secrets(&before.document, &saved.document);
    // The chains are left out, since a config may be JSON that no `Value` can hold.
    let (r#match, transform) = Default::default();
    let shown =
        serde_json::json!(SubscriptionView { secret, r#match, transform, ..view(&app, &caller, before) });
    let mut warnings = patch_warnings(&patch.bytes, &shown, &old_sink, &saved.document.sink);
    warnings.extend(moved_secrets);
    warnings.extend(app.samples.warnings(&caller, &saved).await?);
    Ok(SubscriptionView { warnings, ..view(&app, &caller, saved) })
}

/// Pause a subscription
///
/// Its jobs keep queueing.
#[utoipa::path(post, path = "/v1/subscriptions/{id}/pause", responses((status = 200, body = SubscriptionView)))]
pub async fn pause_subscription(app: App, caller: Caller, params: Params) -> Result<SubscriptionView> {
    let paused = app.subscriptions.change(&caller, params.subscription()?, Change::Pause).await?;
    Ok(view(&app, &caller, paused))
}

/// Resume a paused or disabled subscription
///
/// It closes the breaker and makes every retry due.
#[utoipa::path(post, path = "/v1/subscriptions/{id}/resume", responses((status = 200, body = SubscriptionView)))]
pub async fn resume_subscription(app: App, caller: Caller, params: Params) -> Result<SubscriptionView> {
    let resumed = app.subscriptions.change(&caller, params.subscription()?, Change::Resume).await?;
    Ok(view(&app, &caller, resumed))
}

/// Rotate the signing secret
///
/// The answer has the new `secret`. Both sign until the overlap ends.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/rotate-secret",
    request_body = Option<Rotation>, responses((status = 200, body = SubscriptionView)),
)]
pub async fn rotate_secret(
    app: App,
    caller: Caller,
    params: Params,
    Input(Rotation { overlap, secret }): Input<Rotation>,
) -> Result<SubscriptionView> {
    let change = Change::RotateSecret(overlap.unwrap_or(USUAL_OVERLAP), secret.as_deref());
    let rotated = app.subscriptions.change(&caller, params.subscription()?, change).await?;
    let secret = rotated.secrets.to_show().map(Into::into);
    Ok(SubscriptionView { secret, ..view(&app, &caller, rotated) })
}

/// Delete a subscription, with the jobs that it is owed
#[utoipa::path(
    delete, path = "/v1/subscriptions/{id}",
    params(Unchanged),
    responses((status = 204)),
)]
pub async fn delete_subscription(
    app: App,
    caller: Caller,
    params: Params,
    if_match: IfMatch,
) -> Result<StatusCode> {
    app.subscriptions
        .delete(&caller, params.subscription()?, &if_match)
        .await
        .map(|()| StatusCode::NO_CONTENT)
}

/// Preview a subscription
///
/// Shows what it would match and send. Nothing is sent or saved.
#[utoipa::path(
    post, path = "/v1/subscriptions/preview", request_body = PreviewRequest,
    responses((status = 200, body = Preview)),
)]
pub async fn preview(app: App, caller: Caller, request: Request) -> Result<Response> {
    let bytes = MAX_DOCUMENT_BYTES + 2 * (app.config.limits.data_bytes + MAX_ATTRIBUTE_BYTES);
    let body = body::read_json(&app, request, BodyLimit { what: "a preview's request", bytes }).await?;
    app.previews.of_request(&caller, body).await.map(body::respond)
}

/// Get the external id and the trust policy
///
/// A role needs them before an SQS or EventBridge sink can use it.
#[utoipa::path(get, path = "/v1/aws-trust", responses((status = 200, body = AwsTrust)))]
pub async fn get_aws_trust(app: App, caller: Caller) -> Reply<AwsTrust> {
    app.subscriptions.aws_trust(&caller).map(Json)
}
