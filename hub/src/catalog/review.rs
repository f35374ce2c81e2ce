//! Decides whether a manifest replaces its source's last one, and stores it if so.

use std::{collections::BTreeMap, sync::Arc};

use bytes::Bytes;

use super::{
    Catalog,
    fetch::{Fetched, Poll},
    prepare::{Prepared, parse_stored, prepare},
    schema::Compiler,
};
use crate::{
    manifest::{Manifest, Outcome, Reported, Verdict},
    plugin::LoadError,
    store::{
        HUB, bounded,
        catalog::manifests::{Accepted, Saving, StoredManifest},
    },
};

/// An error is an outage, of Postgres or of the plugins' compiler. A bad manifest is a [`Verdict`].
pub(super) type Result<T, E = LoadError> = std::result::Result<T, E>;

/// How many times a manifest is reviewed if others of its source keep being saved meanwhile.
const ATTEMPTS: usize = 5;

#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Poll(&'a Poll, &'a Fetched),
    /// By this actor.
    Push(&'a str),
    DryRun,
}

pub enum Submitted {
    Judged(Verdict),
    /// The source is polled, so it cannot be pushed.
    Polled,
}

impl Catalog {
    pub async fn push(&self, actor: &str, source: &str, body: Bytes, dry_run: bool) -> Result<Submitted> {
        if !dry_run && self.owning_poll(bounded(self.store.manifest(source)).await?.as_ref()).is_some() {
            return Ok(Submitted::Polled);
        }
        let verdict = match self.parse(body).await {
            Ok(manifest) if manifest.source != source => {
                let message = format!(
                    "the manifest is of the source `{}`, and was sent for `{source}`",
                    manifest.source
                );
                Verdict::refusal("source", "/publisher", message)
            }
            Ok(manifest) => {
                self.review(&manifest, if dry_run { Origin::DryRun } else { Origin::Push(actor) }).await?
            }
            Err(verdict) => verdict,
        };
        if !dry_run {
            bounded(self.store.record_push(source, &verdict)).await?;
        }
        Ok(Submitted::Judged(verdict))
    }

    /// The item of `MANIFEST_SOURCES` that owns this manifest.
    fn owning_poll(&self, stored: Option<&StoredManifest>) -> Option<&Poll> {
        let key = stored?.poll.as_ref()?;
        self.polls.iter().find(|poll| poll.key == *key)
    }

    pub(super) async fn parse(&self, bytes: Bytes) -> Result<Manifest, Verdict> {
        let _turn = self.reading.lock().await;
        let parsed = tokio::task::block_in_place(|| Manifest::parse(&bytes));
        parsed.map_err(|findings| Verdict::of(Reported::all("structure", findings).collect()))
    }

    pub(super) async fn review(&self, manifest: &Manifest, origin: Origin<'_>) -> Result<Verdict> {
        for _ in 0..ATTEMPTS {
            if let Some(verdict) = self.try_review(manifest, origin).await? {
                return Ok(verdict);
            }
        }
        Ok(Verdict::refusal("source", "", "other manifests of this source keep getting in first: try again"))
    }

    /// `None` if the last manifest changed while this one was being judged against it.
    async fn try_review(&self, manifest: &Manifest, origin: Origin<'_>) -> Result<Option<Verdict>> {
        let stored = bounded(self.store.manifest(&manifest.source)).await?;
        if let Some(conflict) = self.ownership_conflict(&manifest.source, stored.as_ref(), origin).await? {
            return Ok(Some(Verdict::refusal("source", "/publisher", conflict)));
        }
        let known = stored.as_ref().map(|stored| stored.fetched.clone()).unwrap_or_default();
        let is_polled = self.owning_poll(stored.as_ref()).is_some();
        let (fetched, known) = match origin {
            Origin::Poll(_, fetched) => (fetched.clone(), known),
            // A dry run fetches nothing, so it uses the schemas that the last poll fetched.
            Origin::DryRun if is_polled => {
                (known.into_iter().map(|(uri, text)| (uri, Ok(text))).collect(), BTreeMap::new())
            }
            Origin::DryRun | Origin::Push(_) => Default::default(),
        };

        let turn = self.reading.lock().await;
        let previous = tokio::task::block_in_place(|| stored.as_ref().and_then(parse_stored)).map(Arc::new);
        let manifest = manifest.clone();
        let prepared =
            Compiler::on_own_thread(move |compiler| prepare(compiler, manifest, &fetched, &known)).await;
        drop(turn);
        let Some(Prepared { manifest, fetched, weight, findings, broken_examples }) = prepared else {
            return Ok(Some(Verdict::refusal("schemas", "", "the schemas could not be compiled")));
        };

        let (manifest, mut findings) =
            (Arc::new(manifest), Vec::from_iter(Reported::all("schemas", findings)));
        findings.extend(Reported::all("examples", broken_examples));
        findings.extend(self.run_validators(&manifest, previous.as_ref()).await?);
        findings.extend(Reported::all(
            "converters",
            self.converter_warnings(&manifest, previous.as_deref()).await?,
        ));
        let verdict = Verdict::of(findings);
        if verdict.outcome != Outcome::Accepted {
            return Ok(Some(verdict));
        }

        let limit = self.config.producers.catalog_bytes;
        let accepted = Accepted {
            actor: if let Origin::Push(actor) = origin { actor } else { HUB },
            manifest: &manifest,
            fetched: &fetched,
            weight: weight as i64,
            poll: if let Origin::Poll(poll, _) = origin { Some(&poll.key) } else { None },
            replaces: stored.as_ref(),
            dry_run: matches!(origin, Origin::DryRun),
        };
        Ok(match bounded(self.store.save_manifest(&accepted, limit as i64)).await? {
            Saving::Done => {
                // This replica uses the new manifest before it answers. If this fails, the periodic sync does it.
                let _ = self.sync().await;
                Some(verdict)
            }
            Saving::Outdated => None,
            Saving::Full => {
                let message =
                    format!("the catalog may take {limit} bytes at most (STREAMING_HUB_MAX_CATALOG_BYTES)");
                Some(Verdict::refusal("schemas", "", message))
            }
        })
    }

    /// Why this origin may not write this source's rows, if so. A source whose URL has left the list is
    /// free to move to another, or to be pushed.
    async fn ownership_conflict(
        &self,
        source: &str,
        stored: Option<&StoredManifest>,
        origin: Origin<'_>,
    ) -> Result<Option<String>> {
        let retire = "if that one is gone for good, the operator can retire it from the catalog";
        let poll = match origin {
            Origin::DryRun => return Ok(None),
            Origin::Push(_) => return Ok(self.owning_poll(stored).map(|_| format!("`{source}` is polled"))),
            Origin::Poll(poll, _) => poll,
        };
        if let Some(owner) = self.owning_poll(stored).filter(|owner| owner.key != poll.key) {
            return Ok(Some(format!("`{source}` belongs to {}", owner.shown)));
        } else if stored.is_some_and(|stored| stored.poll.is_none()) {
            return Ok(Some(format!("`{source}` belongs to a producer that pushes its manifest; {retire}")));
        }
        // A URL may not change its source, or it would avoid its validator and the comparison with its past.
        let served = bounded(self.store.source_of_poll(&poll.key)).await?.filter(|served| served != source);
        Ok(served.map(|served| format!("this URL serves `{served}`, and now claims `{source}`; {retire}")))
    }
}
