//! Each producer's status: its manifest, and what became of the last one that it offered.

use chrono::{DateTime, Utc};
use sqlx::types::Json;

use crate::{
    manifest::{Outcome, Reported, Verdict},
    store::{Entry, Result, Store},
};

#[derive(sqlx::FromRow)]
pub struct ProducerRow {
    /// Its place in the list.
    pub position: String,
    /// `None` for a URL that has yet to serve an acceptable manifest.
    pub source: Option<String>,
    pub poll: Option<String>,
    pub url: Option<String>,
    pub accepted_at: Option<DateTime<Utc>>,
    pub events: i64,
    pub validator: Option<String>,
    pub validators: Vec<String>,
    pub attempted_at: Option<DateTime<Utc>>,
    pub outcome: Option<Outcome>,
    pub findings: Option<Json<Vec<Reported>>>,
}

/// A URL that has no manifest is shown only while it is listed, in `$1`.
const PRODUCERS: &str = r#"
    SELECT position, source, poll, url, accepted_at, attempted_at, outcome, findings,
           (SELECT count(*) FROM catalog_entries e WHERE e.source = s.source AND accepted_at IS NOT NULL) AS events,
           (SELECT digest FROM producer_validators v WHERE v.source = s.source AND name = 'default') AS validator,
           ARRAY(SELECT name FROM producer_validators v WHERE v.source = s.source ORDER BY name) AS validators
    FROM (SELECT coalesce(m.source, nullif(a.pushed, '')) AS source, coalesce(m.poll, nullif(a.poll, '')) AS poll,
                 a.url, m.accepted_at, a.at AS attempted_at, a.outcome, a.findings
          FROM manifests m FULL JOIN manifest_attempts a
            ON a.poll = coalesce(m.poll, '') AND a.pushed = CASE WHEN m.poll IS NULL THEN m.source ELSE '' END) s,
         LATERAL (SELECT concat(source, '!', poll) COLLATE "C" AS position) p
    WHERE (source IS NOT NULL OR poll = ANY ($1)) AND ($2::text IS NULL OR source = $2) AND position > $3
    ORDER BY position LIMIT $4"#;

impl Store {
    pub async fn producers(
        &self,
        listed: &[&str],
        source: Option<&str>,
        after: &str,
        limit: i64,
    ) -> Result<Vec<ProducerRow>> {
        let query = sqlx::query_as(PRODUCERS).bind(listed).bind(source).bind(after).bind(limit);
        Ok(query.fetch_all(&mut *self.connect().await?).await?)
    }

    pub async fn record_push(&self, source: &str, verdict: &Verdict) -> Result<()> {
        let query = sqlx::query(
            "INSERT INTO manifest_attempts (poll, pushed, at, outcome, findings) VALUES ('', $1, now(), $2, $3)
             ON CONFLICT (poll, pushed) DO UPDATE SET at = excluded.at, outcome = excluded.outcome, findings = excluded.findings",
        );
        let query = query.bind(source).bind(verdict.outcome).bind(Json(&verdict.findings));
        self.execute(query).await.map(drop)
    }

    /// Removes a source's manifest and entries, and leaves its validators. False if it had none.
    pub async fn retire_source(&self, actor: &str, source: &str) -> Result<bool> {
        let query = sqlx::query(
            "WITH manifest AS (DELETE FROM manifests WHERE source = $1 RETURNING poll),
             attempts AS (
                 DELETE FROM manifest_attempts WHERE pushed = $1 OR poll = (TABLE manifest) RETURNING poll)
             SELECT WHERE EXISTS (TABLE manifest) OR EXISTS (TABLE attempts)",
        );
        self.execute_audited(query.bind(source), Entry::new(actor, "producer.retired", source)).await
    }
}
