//! Idempotency keys. One request at a time holds a key, until it has an answer or its hold lapses.

use std::time::Duration;

use sqlx::PgConnection;
use uuid::Uuid;

use crate::{
    store::{Result, Store, delete_chunk},
    tenant::TenantId,
};

/// One request's claim to a key.
pub struct Hold {
    pub key: Vec<u8>,
    pub fingerprint: Vec<u8>,
    pub holder: Uuid,
    pub tenant: Option<TenantId>,
    /// The answer may hold an event's data.
    pub shows_events: bool,
}

pub enum KeyState {
    /// The caller may go ahead, and gives this id to what it creates.
    Held(Uuid),
    Busy,
    Answered {
        fingerprint: Vec<u8>,
        answer: Vec<u8>,
    },
}

/// The same request after a crash gets the same `effect`, and so finds what the first one created.
const TAKE: &str = "
    INSERT INTO idempotency_keys AS k (key, fingerprint, effect, holder, held_until, expires_at, tenant, shows_events)
    VALUES ($1, $2, $3, $3, now() + make_interval(secs => $4), hub_now() + make_interval(secs => $5), $6, $7)
    ON CONFLICT (key) DO UPDATE SET fingerprint = $2, holder = $3, held_until = excluded.held_until,
        expires_at = excluded.expires_at, answer = NULL, tenant = $6, shows_events = $7,
        effect = CASE WHEN k.answer IS NULL AND k.fingerprint = $2 THEN k.effect ELSE $3 END
    WHERE CASE WHEN k.answer IS NULL THEN k.held_until < now() OR k.holder = $3 ELSE k.expires_at < hub_now() END
    RETURNING effect";

/// Drops the stored answers that may hold an event's data: a tenant's, or with [`TenantId::nobody`] everyone's. A
/// repeat is then carried out again.
pub(in crate::store) async fn forget_events(tx: &mut PgConnection, tenant: &TenantId) -> Result<()> {
    let query = sqlx::query(match *tenant == TenantId::nobody() {
        true => "DELETE FROM idempotency_keys WHERE tenant > $1 AND shows_events",
        false => "DELETE FROM idempotency_keys WHERE tenant = $1 AND shows_events",
    });
    query.bind(tenant.as_str()).execute(tx).await?;
    Ok(())
}

impl Store {
    /// Also renews a hold that the caller has.
    pub async fn hold_key(&self, hold: &Hold, time: Duration, lifetime: Duration) -> Result<KeyState> {
        let mut db = self.connect().await?;
        let take = sqlx::query_scalar(TAKE).bind(&hold.key).bind(&hold.fingerprint).bind(hold.holder);
        let take = take.bind(time.as_secs_f64()).bind(lifetime.as_secs_f64());
        let take = take.bind(hold.tenant.as_ref().map(TenantId::as_str)).bind(hold.shows_events);
        if let Some(effect) = take.fetch_optional(&mut *db).await? {
            return Ok(KeyState::Held(effect));
        }
        let answered = sqlx::query_as(
            "SELECT fingerprint, answer FROM idempotency_keys WHERE key = $1 AND answer IS NOT NULL",
        );
        let answered = answered.bind(&hold.key).fetch_optional(&mut *db).await?;
        Ok(answered
            .map_or(KeyState::Busy, |(fingerprint, answer)| KeyState::Answered { fingerprint, answer }))
    }

    /// Without an answer, the key is free for the next request.
    pub async fn release_key(&self, hold: &Hold, answer: Option<&[u8]>) -> Result<()> {
        let query = sqlx::query(
            "UPDATE idempotency_keys SET answer = $3, held_until = '-infinity' WHERE key = $1 AND holder = $2",
        );
        self.execute(query.bind(&hold.key).bind(hold.holder).bind(answer)).await.map(drop)
    }

    /// For a request that was refused, and so changed nothing.
    pub async fn forget_key(&self, hold: &Hold) -> Result<()> {
        let query = sqlx::query("DELETE FROM idempotency_keys WHERE key = $1 AND holder = $2");
        self.execute(query.bind(&hold.key).bind(hold.holder)).await.map(drop)
    }

    /// Deletes a chunk of expired keys. Returns whether there may be more.
    pub async fn reap_keys(&self) -> Result<bool> {
        let query =
            sqlx::query(delete_chunk("idempotency_keys", "expires_at < hub_now() AND held_until < now()"));
        Ok(self.execute(query).await? > 0)
    }
}
