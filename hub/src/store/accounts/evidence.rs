//! What a body was made from, beside its event: an edition of its subscription, and the operator's rules and the
//! converters of the time.
//!
//! No body is stored. Plugins are pure functions, so the hub makes it again, and the attempt's hash proves it the same.

use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    store::{Error, Result, Store, delete_chunk},
    subscription::{Document, LaneId, Subscription},
    tenant::{TenantId, vault::Vault},
};

/// A subscription as its deliveries need it. It may have been deleted.
pub struct History {
    pub lane: LaneId,
    pub tenant: TenantId,
    /// The number of its last document, and [what matters](Document::into_edition) of that.
    pub edition: i32,
    pub document: Document,
}

impl From<&Subscription> for History {
    fn from(of: &Subscription) -> Self {
        let document = of.document.clone().into_edition();
        Self { lane: of.lane, tenant: of.tenant.clone(), edition: of.edition, document }
    }
}

impl History {
    /// For its row in `past_editions`.
    pub(in crate::store) fn seal(&self, vault: &Vault) -> Vec<u8> {
        let json = serde_json::to_vec(&(&self.document, self.document.plugin_secrets()))
            .expect("string keys always serialize");
        vault.seal_content(&["edition", &format!("{} {}", self.lane.0, self.edition)], &json)
    }
}

/// An attempt is in its job's week, and no job is later than the rules or the edition that sent it.
const UNUSED: [(&str, &str); 3] = [
 ("converters", "ended_at < least(hub_now() - interval '1 day', (SELECT min(week) FROM lane_weeks))"),
    (
        "past_editions",
        "ended_at < hub_now() - interval '1 day'
         AND (SELECT true FROM lane_weeks w WHERE w.lane = past_editions.lane AND first_sequence <= tail LIMIT 1) IS NULL",
    ),
    ("past_rules", "ended_at < least(hub_now() - interval '1 day', (SELECT min(week) FROM lane_weeks))"),
];

pub(in crate::store) async fn prune_past_plugins(db: &mut PgConnection) -> Result<()> {
    sqlx::query("DELETE FROM past_plugins WHERE NOT is_past_plugin(digest)").execute(db).await?;
    Ok(())
}

impl Store {
    /// `None` if the tenant has had no such subscription, or nothing is left of its deliveries.
    pub async fn history(&self, tenant: &TenantId, id: Uuid) -> Result<Option<History>> {
        if let Some(subscription) = self.subscription(self.vault(), tenant, id).await? {
            return Ok(Some(History::from(&subscription)));
        }

        let query = sqlx::query_as(
            "SELECT lane, edition FROM subscriptions WHERE id = $1 AND tenant = $2 AND last_tail IS NOT NULL",
        );
        let deleted =
            query.bind(id).bind(tenant.as_str()).fetch_optional(&mut *self.connect().await?).await?;
        let Some((lane, edition)) = deleted else { return Ok(None) };
        let document = self.past_edition(lane, edition).await?;
        Ok(document.map(|document| History { lane, tenant: tenant.clone(), edition, document }))
    }

    pub async fn edition(&self, of: &History, edition: i32) -> Result<Option<Document>> {
        if edition == of.edition {
            return Ok(Some(of.document.clone()));
        }

        match self.past_edition(of.lane, edition).await? {
            // It has been saved since `of` was read.
            None if edition > of.edition => {
                let newer = self.readable_subscription(self.vault(), of.lane).await?;
                Ok(newer.filter(|newer| newer.edition == edition).map(|newer| newer.document.into_edition()))
            }
            past => Ok(past),
        }
    }

    async fn past_edition(&self, lane: LaneId, edition: i32) -> Result<Option<Document>> {
        let query = sqlx::query_scalar("SELECT sealed FROM past_editions WHERE lane = $1 AND edition = $2");
        let sealed: Option<Vec<u8>> =
            query.bind(lane).bind(edition).fetch_optional(&mut *self.connect().await?).await?;
        let open = |sealed: Vec<u8>| {
            let json = self.vault().open_content(&["edition", &format!("{} {edition}", lane.0)], &sealed);
            let stored = json.and_then(|json| serde_json::from_slice(&json).ok());
            let (mut document, secrets): (Document, _) =
                stored.ok_or_else(|| Error::Corrupt("an earlier document of a subscription".into()))?;
            document.restore_plugin_secrets(secrets);
            Ok(document)
        };
        sealed.map(open).transpose()
    }

    /// Deletes a chunk of what no attempt can refer to any more. Returns whether there may be more.
    pub async fn prune_evidence(&self) -> Result<bool> {
        let mut deleted = 0;
        for (table, is_unused) in UNUSED {
            deleted += self.execute(sqlx::query(delete_chunk(table, is_unused))).await?;
        }
        prune_past_plugins(&mut *self.connect().await?).await?;
        self.prune_converter_files().await?;
        Ok(deleted > 0)
    }
}
