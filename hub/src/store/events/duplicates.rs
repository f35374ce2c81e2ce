//! Compares duplicates with the stored events that they repeat.

use futures_util::TryStreamExt;

use super::sealed::{EventRow, meaning_of};
use crate::{
    event::Event,
    store::{Result, Store, column},
};

/// The window for duplicates is two weeks. A third covers a week's end since the batch was stored.
const ORIGINALS: &str = "
    SELECT place, attributes, sealed, CASE WHEN sealed IS NULL THEN sha256(data) END AS data_sha256
    FROM unnest($1::uuid[]) WITH ORDINALITY d (key, place),
    LATERAL (SELECT attributes, sealed, data FROM event_inbox
             WHERE key = d.key AND week BETWEEN week_of(hub_now()) - 14 AND week_of(hub_now()) AND week >= recent_weeks_begin()
             ORDER BY week DESC LIMIT 1) e";

#[derive(sqlx::FromRow)]
struct Original {
    place: i64,
    #[sqlx(flatten)]
    row: EventRow,
}

impl Store {
    /// For each duplicate, whether it differs from the stored event in type, subject, version or data.
    pub async fn conflicts(&self, duplicates: &[&Event]) -> Result<Vec<bool>> {
        let (keys, vault) = (column(duplicates, |event| event.key()), self.vault());
        let mut db = self.connect().await?;
        // The originals may be far larger than their duplicates, so they are read one at a time.
        let mut originals = sqlx::query_as(ORIGINALS).bind(&keys).fetch(&mut *db);

        let mut differs = vec![false; duplicates.len()];
        while let Some(Original { place, row }) = originals.try_next().await? {
            let at = place as usize - 1;
            let stored = row.open_head(vault, duplicates[at].tenant(), keys[at])?.meaning(vault);
            differs[at] = stored.is_some_and(|stored| stored != meaning_of(vault, duplicates[at]));
        }
        Ok(differs)
    }
}
