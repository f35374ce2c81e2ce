//! All that lanes need in order to run, in one statement for any number of them.

use std::collections::HashMap;

use super::row::{Row, select};
use crate::{
    store::{
        Result, Store, Watermark,
        access::tenants::{StandingRow, standing},
    },
    subscription::{LaneId, Standing, Subscription},
    tenant::vault::Vault,
};

/// A change of a tenant's state raises its lanes' generations. The two are read at one moment, so none is missed.
///
/// No argument of `job_facts` may be a subquery, or Postgres would plan that function again at each call.
const LOAD: &str = concat!(
    "SELECT s.*, tail, generation, retry_generation, reset_generation, standing.*,
            (SELECT true FROM delivery_retries WHERE lane = n ORDER BY sequence LIMIT 1) IS NULL
            AND (SELECT true FROM lanes l, job_facts(n, l.cursor + 1, tail) WHERE l.lane = n LIMIT 1) IS NULL AS is_clear
     FROM unnest($1::bigint[]) n, tail_of(n), LATERAL (",
    select!("subscriptions WHERE lane = n AND status <> 'deleted' OFFSET 0"),
    ") s, LATERAL (",
    standing!("s.tenant"),
    " OFFSET 0) standing
     WHERE cardinality($1) = 1 OR $3 >= octet_length(s.document) + octet_length(s.secrets) + octet_length(rules)
         + octet_length(defaults) + coalesce(octet_length(rule_secrets), 0) + coalesce(octet_length(default_secrets), 0)"
);

/// The most that one lane's document, rules and secrets may take if it is loaded with others.
const SHARED_LOAD_BYTES: i32 = 32 << 10;

/// The generations that last asked a lane to make its retries due, and to close its breaker and end its wait.
#[derive(Clone, Copy, sqlx::FromRow)]
pub struct Asked {
    pub retry_generation: i64,
    pub reset_generation: i64,
}

/// Not yet decrypted or parsed, so one that cannot be read stops no other.
#[derive(sqlx::FromRow)]
pub struct LaneRow {
    #[sqlx(flatten)]
    subscription: Row,
    #[sqlx(flatten)]
    standing: StandingRow,
    #[sqlx(flatten)]
    pub watermark: Watermark,
    #[sqlx(flatten)]
    pub asked: Asked,
    /// No job is owed, and nothing has happened to any job after the cursor.
    pub is_clear: bool,
}

impl LaneRow {
    pub fn open(self, vault: &Vault) -> Result<(Subscription, Standing)> {
        let subscription = self.subscription.open(vault)?;
        let standing = self.standing.open(vault, &subscription.tenant)?;
        Ok((subscription, standing))
    }
}

impl Store {
    /// It leaves out a lane whose subscription has been deleted. Of several lanes, it also leaves out the large ones.
    pub async fn load_lanes(
        &self,
        lanes: &[LaneId],
        must_be_listed: bool,
    ) -> Result<HashMap<LaneId, LaneRow>> {
        let query =
            sqlx::query_as::<_, LaneRow>(LOAD).bind(lanes).bind(must_be_listed).bind(SHARED_LOAD_BYTES);
        let rows = query.fetch_all(&mut *self.connect().await?).await?;
        Ok(rows.into_iter().map(|row| (row.watermark.lane, row)).collect())
    }
}
