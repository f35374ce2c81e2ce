//! A subscription as a row of `subscriptions`, in which its secrets and credentials are sealed.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::{
    store::{Error, Result},
    subscription::{Asks, Credentials, Document, LaneId, Secrets, SecretsByPlace, Status, Subscription},
    tenant::{TenantId, vault::Vault},
};

/// The plaintext of the `secrets` column.
#[derive(Serialize, Deserialize)]
struct Confidential {
    secrets: Secrets,
    credentials: Credentials,
    #[serde(default, skip_serializing_if = "SecretsByPlace::is_empty")]
    plugins: SecretsByPlace,
}

#[derive(sqlx::FromRow)]
pub struct Row {
    pub lane: LaneId,
    id: Uuid,
    tenant: String,
    pub revision: i64,
    edition: i32,
    status: String,
    disabled_reason: Option<String>,
    document: String,
    secrets: Vec<u8>,
    created_at: DateTime<Utc>,
    updated_at: DateTime<Utc>,
}

/// Selects a [`Row`]. The columns are named, since a prepared `*` fails once a migration adds one.
macro_rules! select {
    ($from:literal) => {
        concat!(
            "SELECT lane, id, tenant, revision, edition, status, disabled_reason, document, secrets, created_at, updated_at FROM ",
            $from
        )
    };
}
pub(super) use select;

impl Row {
    pub fn open(self, vault: &Vault) -> Result<Subscription> {
        let corrupt = |part| Error::Corrupt(format!("the {part} of subscription {}", self.id));
        let plain = vault.open(&[&self.tenant, &self.id.to_string()], &self.secrets);
        let Confidential { secrets, credentials, plugins } =
            plain.and_then(|plain| serde_json::from_slice(&plain).ok()).ok_or_else(|| corrupt("secrets"))?;
        let mut document: Document = serde_json::from_str(&self.document).map_err(|_| corrupt("document"))?;
        document.sink.restore_credentials(credentials);
        document.restore_plugin_secrets(plugins);
        Ok(Subscription {
            status: Status::try_from(self.status).map_err(|_| corrupt("status"))?,
            lane: self.lane,
            id: self.id,
            tenant: TenantId::stored(&self.tenant),
            disabled_reason: self.disabled_reason,
            document,
            secrets,
            revision: self.revision,
            edition: self.edition,
            asks: Asks::default(),
            created_at: self.created_at,
            updated_at: self.updated_at,
        })
    }
}

/// The columns that a write sets. It is sent as one JSON object, which `jsonb_populate_record` reads by name.
#[derive(Default, Serialize)]
pub struct Columns {
    pub status: Status,
    pub disabled_reason: Option<String>,
    pub document: String,
    /// In Postgres' hexadecimal form of `bytea`.
    pub secrets: String,
    pub selector_bytes: i32,
    pub filter_cost: u64,
    pub has_had_batches: bool,
}

impl Columns {
    /// Moves the sink's credentials out of the document, and seals them with the signing secrets and the plugins'.
    pub fn seal(vault: &Vault, tenant: &TenantId, id: Uuid, document: &Document, secrets: &Secrets) -> Self {
        fn json(value: &impl Serialize) -> String {
            serde_json::to_string(value).expect("string keys always serialize")
        }
        let mut document = document.clone();
        let mut credentials = document.sink.take_credentials();
        credentials.extend(document.sink.take_query_values());
        let plain =
            Confidential { secrets: secrets.clone(), credentials, plugins: document.plugin_secrets() };
        let sealed = vault.seal(&[tenant.as_str(), &id.to_string()], json(&plain).as_bytes());
        Self {
            secrets: format!("\\x{}", hex::encode(sealed)),
            selector_bytes: json(&document.selection()).len() as i32,
            filter_cost: document.selection().cost().beyond_ordinary().as_nanos() as u64,
            has_had_batches: document.sink.batch().is_some(),
            document: json(&document),
            ..Self::default()
        }
    }
}
