//! What the reconciler reads of the subscriptions.

use serde::Deserialize;
use uuid::Uuid;

use super::{Result, Store};
use crate::subscription::Selector;

pub struct Selecting {
    pub lane: i64,
    pub id: Uuid,
    pub tenant: String,
    /// `None` if a later release wrote what this one cannot read.
    pub asked: Option<Asked>,
}

/// The part of a subscription's document that the catalog bears on.
#[derive(Deserialize)]
pub struct Asked {
    pub name: Option<String>,
    pub types: Vec<Selector>,
    pub source: Option<String>,
}

impl Store {
    /// Of every tenant, in the order of their lanes.
    pub async fn selections(&self, after: i64, limit: i64) -> Result<Vec<Selecting>> {
        let query = sqlx::query_as(
            "SELECT lane, id, tenant, document FROM subscriptions WHERE lane > $1 AND status <> 'deleted' ORDER BY lane LIMIT $2",
        );
        let rows: Vec<(i64, Uuid, String, String)> =
            query.bind(after).bind(limit).fetch_all(&mut *self.connect().await?).await?;
        let open = |(lane, id, tenant, document): (_, _, _, String)| Selecting {
            lane,
            id,
            tenant,
            asked: serde_json::from_str(&document).ok(),
        };
        Ok(rows.into_iter().map(open).collect())
    }
}
