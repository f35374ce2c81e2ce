//! Compares duplicates with the stored events that they repeat.

use futures_util::TryStreamExt;
use ring::digest::{SHA256, digest};

use crate::{
    event::Event,
    store::{Result, Store, column, lanes::jobs::stored_event},
};

/// The attributes that say what an event means. Others, such as `time`, may change when it is sent again.
const COMPARED: [&str; 3] = ["type", "subject", "schemaversion"];

/// The window for duplicates is two weeks. A third covers a week's end since the batch was stored.
const ORIGINALS: &str = "
    SELECT n, e.attributes, sha256(coalesce(e.data, '')) FROM unnest($1::uuid[]) WITH ORDINALITY d (key, n),
    LATERAL (SELECT attributes, data FROM event_inbox
             WHERE key = d.key AND week BETWEEN week_of(hub_now()) - 14 AND week_of(hub_now()) AND week >= recent_weeks_begin()
             ORDER BY week DESC LIMIT 1) e";

impl Store {
    /// For each duplicate, whether its data or one of the [`COMPARED`] attributes differs from the stored event's.
    pub async fn conflicts(&self, duplicates: &[&Event]) -> Result<Vec<bool>> {
        let (query, mut db) = (sqlx::query_as::<_, (i64, String, Vec<u8>)>(ORIGINALS), self.connect().await?);
        // The originals may be far larger than their duplicates, so they are read one at a time.
        let mut originals = query.bind(column(duplicates, |event| event.key())).fetch(&mut *db);
        let mut differs = vec![false; duplicates.len()];
        while let Some((place, attributes, data_hash)) = originals.try_next().await? {
            let (at, event) = (place as usize - 1, duplicates[place as usize - 1]);
            let data = event.data().map_or(&[][..], |data| data);
            let stored = stored_event(event.tenant(), attributes, None)?;
            let is_same = COMPARED.iter().all(|name| stored.get(name) == event.get(name))
                && digest(&SHA256, data).as_ref() == data_hash;
            differs[at] = !is_same && !stored.is_erased();
        }
        Ok(differs)
    }
}
