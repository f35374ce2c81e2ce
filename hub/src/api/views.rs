//! A subscription as a response shows it.

use chrono::{DateTime, Utc};
use secrecy::ExposeSecret;
use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::Api;
use crate::catalog::Catalog;
use crate::subscription::{Delivery, Document, Link, Selection, Sink, Status, Subscription};

#[derive(Serialize, ToSchema)]
#[schema(as = Subscription)]
pub struct View {
    pub id: Uuid,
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
    /// Only when the subscription is created and when its secret is rotated.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub secret: Option<String>,
    /// While an earlier secret still signs.
    #[serde(skip_serializing_if = "Option::is_none")]
    previous_secret_expires_at: Option<DateTime<Utc>>,
    /// Only when it is saved: the types that the catalog does not offer, each with the nearest that it does.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[schema(required = false)]
    warnings: Vec<String>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

#[derive(Serialize, ToSchema)]
struct SinkView {
    #[serde(flatten)]
    sink: Sink,
    /// A webhook's headers, without their values.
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

impl View {
    pub async fn with_warnings(self, catalog: &Catalog) -> Self {
        Self { warnings: catalog.warnings(self.selection.clone()).await, ..self }
    }
}

impl Api {
    pub fn view_with_secret(&self, subscription: Subscription) -> View {
        View { secret: Some(subscription.secrets.current.expose_secret().into()), ..self.view(subscription) }
    }

    pub fn view(&self, subscription: Subscription) -> View {
        let Subscription {
            id,
            tenant,
            status,
            disabled_reason,
            document,
            secrets,
            created_at,
            updated_at,
            ..
        } = subscription;
        let selection = document.selection();
        let Document { name, r#match, transform, mut sink, delivery, .. } = document;
        let names = sink.take_credentials().into_keys().collect();
        let trust = sink.role_arn().and_then(|_| self.parts.outbound.aws.trust.of(&tenant).ok());
        let (external_id, trust_policy) = trust.map(|trust| (trust.external_id, trust.trust_policy)).unzip();
        let header_names = matches!(sink, Sink::Webhook(_)).then_some(names);
        let sink = SinkView { sink, header_names, external_id, trust_policy };
        let previous_secret_expires_at = secrets.overlap_end(Utc::now());
        View {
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
            warnings: Vec::new(),
            previous_secret_expires_at,
            created_at,
            updated_at,
        }
    }
}
