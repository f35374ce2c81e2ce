//! Trying a change without making it, as `streaming-hub apply` does before its first change.

use super::{
    plugins::PluginFile,
    prelude::*,
    subscriptions::DOCUMENT,
    views::{SinkView, sink_view},
};
use crate::subscription::{Delivery, Document, Hook, Link, Selection, dropped_credentials};

/// A subscription's document as it would be saved, with no credential.
#[derive(Serialize, ToSchema)]
pub struct CheckedSubscription {
    name: Option<String>,
    #[serde(flatten)]
    selection: Selection,
    r#match: Vec<Link>,
    transform: Vec<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    request: Option<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    response: Option<Link>,
    sink: SinkView,
    delivery: Delivery,
    /// Whether a patch would change a header's value, a plugin's secret or another credential.
    credentials_differ: bool,
    /// Whether a patch has a `secret` other than the one that signs now. Only a rotation changes that.
    secret_differs: bool,
    /// The headers and credentials that a patch would drop, because it moves the sink.
    dropped: Vec<String>,
}

#[derive(serde::Deserialize)]
struct GivenSecret {
    secret: Option<String>,
}

fn checked(app: &Services, caller: &Caller, document: Document) -> CheckedSubscription {
    let (selection, Document { name, r#match, transform, request, response, sink, delivery, .. }) =
        (document.selection(), document);
    let sink = sink_view(app, caller, sink);
    CheckedSubscription {
        name,
        selection,
        r#match,
        transform,
        request,
        response,
        sink,
        delivery,
        credentials_differ: false,
        secret_differs: false,
        dropped: Vec::new(),
    }
}

/// Check a new subscription
///
/// It is refused as creating it would be, except for the tenant's limits. Nothing is saved.
#[utoipa::path(
    post, path = "/v1/subscriptions/check", request_body = Document,
    responses((status = 200, body = CheckedSubscription)),
)]
pub async fn check_subscription(app: App, caller: Caller, request: Request) -> Reply<CheckedSubscription> {
    let body = body::read_json(&app, request, DOCUMENT).await?;
    let (document, _) = app.subscriptions.check_new(&caller, &body.bytes).await?;
    Ok(Json(checked(&app, &caller, document)))
}

/// Check a patch
///
/// It is refused as the patch would be, except for the tenant's limits. Nothing is saved.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/check", request_body = Object,
    responses((status = 200, body = CheckedSubscription)),
)]
pub async fn check_patch(app: App, Owned(caller, of): Owned, request: Request) -> Reply<CheckedSubscription> {
    let patch = body::read_json(&app, request, DOCUMENT).await?;
    let (old, new) =
        (&of.document, app.subscriptions.check_patch(&caller, &of, &patch.bytes).await?.document);
    let credentials_differ = old.sink.clone().take_credentials() != new.sink.clone().take_credentials()
        || old.plugin_secrets() != new.plugin_secrets();
    let dropped = dropped_credentials(&patch.bytes, &old.sink, &new.sink);
    let secret_differs =
        patch.object::<GivenSecret>()?.secret.is_some_and(|given| !of.secrets.is_current(&given));
    Ok(Json(CheckedSubscription {
        credentials_differ,
        secret_differs,
        dropped,
        ..checked(&app, &caller, new)
    }))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct CheckQuery {
    /// A hook that it must have.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(inline)]
    hook: Option<Hook>,
    /// JSON that it must take for that hook. The default is `{}`.
    #[serde(default, deserialize_with = "parameter::lines")]
    config: Option<String>,
}

/// Check a plugin's file
///
/// It is refused as uploading it would be. Nothing is stored.
#[utoipa::path(
    post, path = "/v1/plugins/{name}/check",
    params(CheckQuery),
    request_body(content = PluginFile, content_type = "application/octet-stream"),
    responses((status = 204)),
)]
pub async fn check_plugin(app: App, caller: Caller, params: Params, request: Request) -> Result<StatusCode> {
    let CheckQuery { hook, config } = params.query()?;
    let config = config.unwrap_or("{}".into());
    let (name, file) = (params.path::<String>("name", "plugin")?, body::read_plugin(&app, request).await?);
    app.plugins.check(&caller, &name, &file.bytes, hook.map(|hook| (hook, &*config))).await?;
    Ok(StatusCode::NO_CONTENT)
}
