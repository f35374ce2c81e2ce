//! A subscription as a response shows it.

use chrono::{DateTime, Utc};
use uuid::Uuid;

use super::prelude::*;
use crate::{
    subscription::{Delivery, Document, Link, Selection, Signature, Sink, Status, Subscription},
    tenant::access::Scope,
};

#[derive(Serialize, ToSchema)]
#[schema(as = Subscription)]
pub struct SubscriptionView {
    pub id: Uuid,
    pub name: Option<String>,
    pub status: Status,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disabled_reason: Option<String>,
    #[serde(flatten)]
    pub selection: Selection,
    pub r#match: Vec<Link>,
    pub transform: Vec<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub request: Option<Link>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub response: Option<Link>,
    pub sink: SinkView,
    pub delivery: Delivery,
    /// Only when the subscription is created and when its secret is rotated. Never for `ed25519`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// For `ed25519`: what verifies the current secret's signatures.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub public_key: Option<String>,
    /// While an earlier secret still signs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub previous_secret_expires_at: Option<DateTime<Utc>>,
    /// Only when it is saved: types that are deprecated or not in the catalog, pointers and attributes that fit no
    /// recent event or example, and what a patch ignored or dropped.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    pub warnings: Vec<String>,
    pub created_at: DateTime<Utc>,
    pub updated_at: DateTime<Utc>,
    #[serde(skip)]
    pub version: i64,
}

impl IntoResponse for SubscriptionView {
    fn into_response(self) -> Response {
        ([(header::ETAG, etag(self.version))], Json(self)).into_response()
    }
}

#[derive(Serialize, ToSchema)]
pub struct SinkView {
    #[serde(flatten)]
    #[schema(value_type = Sink)]
    sink: serde_json::Value,
    /// In place of a secret URL: its scheme, host and port.
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    /// The values of a URL's query are left out, because the caller may only read.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[schema(required = false)]
    query_hidden: bool,
    /// A webhook's headers, in lower case and without their values.
    #[serde(skip_serializing_if = "Option::is_none")]
    header_names: Option<Vec<String>>,
    /// With a `role_arn`: as `GET /v1/aws-trust` gives it.
    #[serde(skip_serializing_if = "Option::is_none")]
    external_id: Option<String>,
    /// With a `role_arn`: what to paste as the role's trust policy.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    trust_policy: Option<serde_json::Value>,
}

/// Without its credentials.
pub fn sink_view(app: &Services, caller: &Caller, mut sink: Sink) -> SinkView {
    let names = sink.take_credentials().into_keys().filter(|name| !name.starts_with(':'));
    let mut names = Vec::from_iter(names.map(|name| name.to_ascii_lowercase()));
    names.sort();
    let query_hidden = caller.scope() == Scope::Read && !sink.take_query_values().is_empty();
    let header_names = matches!(sink, Sink::Webhook(_)).then_some(names);
    let trust = sink.role_arn().and_then(|_| app.subscriptions.aws_trust(caller).ok());
    let (external_id, trust_policy) = trust.map(|trust| (trust.external_id, trust.trust_policy)).unzip();
    let origin = match &sink {
        Sink::Webhook(webhook) if webhook.secret_url => Some(webhook.url.origin().ascii_serialization()),
        _ => None,
    };
    let mut sink = serde_json::json!(sink);
    sink.as_object_mut().filter(|_| origin.is_some()).map(|members| members.remove("url"));
    SinkView { sink, origin, query_hidden, header_names, external_id, trust_policy }
}

/// Without the signing secret, and without the sink's credentials.
pub fn view(app: &Services, caller: &Caller, subscription: Subscription) -> SubscriptionView {
    let (selection, version) = (subscription.document.selection(), subscription.version());
    let Document { name, r#match, transform, request, response, sink, delivery, .. } = subscription.document;
    let public_key = subscription.secrets.public_key().filter(|_| sink.signature() == Signature::Ed25519);
    SubscriptionView {
        id: subscription.id,
        name,
        status: subscription.status,
        disabled_reason: subscription.disabled_reason,
        selection,
        r#match,
        transform,
        request,
        response,
        sink: sink_view(app, caller, sink),
        delivery,
        secret: None,
        public_key,
        warnings: Vec::new(),
        previous_secret_expires_at: subscription.secrets.overlap_end(Utc::now()),
        created_at: subscription.created_at,
        updated_at: subscription.updated_at,
        version,
    }
}
