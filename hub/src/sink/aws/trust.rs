//! Which roles and queues a tenant may name, and what its role must trust.

use ring::hmac;
use serde::Serialize;
use serde_json::{Value, json};
use url::{Host, Url};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    config::AwsSettings,
    subscription::{Arn, InputError, QUEUE_URL_FORM},
    tenant::TenantId,
};

/// What lets the hub assume a role for one tenant, and for no other.
#[derive(Serialize, ToSchema)]
pub struct AwsTrust {
    /// The hub chose it for this tenant, and it changes only if the tenant is deleted and made again.
    #[schema(read_only)]
    pub external_id: String,
    /// To paste as the role's trust policy.
    #[schema(value_type = Object, read_only)]
    pub trust_policy: Value,
}

pub struct Trust {
    settings: AwsSettings,
    seed: hmac::Key,
}

impl Trust {
    pub fn new(settings: &AwsSettings, seed: Uuid) -> Self {
        Self { settings: settings.clone(), seed: hmac::Key::new(hmac::HMAC_SHA256, seed.as_bytes()) }
    }

    /// A tenant that is made again after a deletion gets another, so that it cannot use the earlier one's roles.
    pub(super) fn external_id(&self, tenant: &TenantId, deletions: i32) -> String {
        let name = if deletions == 0 { tenant.to_string() } else { format!("{tenant}\0{deletions}") };
        let tag = hmac::sign(&self.seed, name.as_bytes());
        format!("hub-{}", hex::encode(&tag.as_ref()[..16]))
    }

    pub(super) fn requires_external_id(&self) -> bool {
        self.settings.require_external_id.unwrap_or(self.settings.endpoint.is_none())
    }

    fn principal(&self) -> Result<&str, &'static str> {
        let unset = "this hub assumes no roles, since its operator has not set \
            STREAMING_HUB_AWS_HUB_PRINCIPAL_ARN: give the sink access_key_id and secret_access_key";
        self.settings.principal.as_deref().ok_or(unset)
    }

    pub fn of(&self, tenant: &TenantId, deletions: i32) -> Result<AwsTrust, &'static str> {
        let external_id = self.external_id(tenant, deletions);
        let principal = json!({"AWS": self.principal()?});
        let assume = json!({
            "Effect": "Allow",
            "Principal": principal,
            "Action": "sts:AssumeRole",
            "Condition": {"StringEquals": {"sts:ExternalId": external_id}},
        });
        // STS passes on the transitive tags and the source identity of the hub's own session, as under EKS
        // Pod Identity, and checks each as an action of its own. AWS's examples keep them apart from the
        // external id's condition. They grant nothing without the first statement.
        let pass_on = json!({
            "Effect": "Allow",
            "Principal": principal,
            "Action": ["sts:TagSession", "sts:SetSourceIdentity"],
        });
        let trust_policy = json!({"Version": "2012-10-17", "Statement": [assume, pass_on]});
        Ok(AwsTrust { external_id, trust_policy })
    }

    pub(super) fn check_role(&self, arn: &str) -> Result<(), &'static str> {
        match Arn::parse(self.principal()?).and_then(|own| own.role())
            == Arn::parse(arn).and_then(|arn| arn.role())
        {
            true => Err("the hub's own role is never used for a sink"),
            false => Ok(()),
        }
    }

    /// For when a subscription is saved.
    pub fn check(&self, role_arn: Option<&str>, foreign_queue: Option<Url>) -> Result<(), InputError> {
        if let Some(arn) = role_arn {
            self.check_role(arn).map_err(|why| InputError::invalid("sink.role_arn", why))?;
        }
        // Such a host would never be called. Saying so beats a queue that seems not to exist.
        if foreign_queue
            .is_some_and(|url| Some(machine(&url)) != self.settings.endpoint.as_ref().map(machine))
        {
            let problem = format!("{QUEUE_URL_FORM}; only the operator can choose another endpoint");
            return Err(InputError::invalid("sink.queue_url", problem));
        }
        Ok(())
    }
}

/// The host, with one name for loopback.
fn machine(url: &Url) -> String {
    match url.host() {
        Some(Host::Ipv4(address)) if address.is_loopback() => "localhost".into(),
        Some(Host::Ipv6(address)) if address.is_loopback() => "localhost".into(),
        _ => url.host_str().unwrap_or_default().into(),
    }
}
