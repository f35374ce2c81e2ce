//! Fills in a manifest's `dataSchema`s, and tries every schema and example before any replica has to load it.

use std::collections::BTreeMap;

use super::{
    examples::examples_of,
    fetch::Fetched,
    schema::{Compiler, Fault},
};
use crate::{
    event::Event,
    manifest::{Entry, Finding, Manifest, is_json},
    store::catalog::manifests::{LiveEntry, StoredManifest},
    tenant::TenantId,
};

/// The estimated memory of a manifest and of one entry, beside their names and schemas.
const MANIFEST_WEIGHT: usize = 4096;
const ENTRY_WEIGHT: usize = 1024;
const EXAMPLE_BYTES: usize = 64 << 10;

pub struct Prepared {
    pub manifest: Manifest,
    /// The `dataSchema`s that were filled in.
    pub fetched: BTreeMap<String, String>,
    pub weight: usize,
    pub findings: Vec<Finding>,
    pub broken_examples: Vec<Finding>,
}

/// An inline schema that cannot be used is an error. A `dataSchema` is only a URI, which need not lead
/// to a schema at all, so there it is a warning, and the last good copy, from `known`, is used.
pub fn prepare(
    compiler: &Compiler,
    mut manifest: Manifest,
    fresh: &Fetched,
    known: &BTreeMap<String, String>,
) -> Prepared {
    let (mut findings, mut users) = (Vec::new(), BTreeMap::<&str, Vec<&Entry>>::new());
    for entry in &manifest.entries {
        if let Some(Err(Fault { pointer, message })) =
            entry.schema.as_ref().map(|text| compiler.compile(text))
        {
            findings.push(Finding::error(format!("{}/schema{pointer}", entry.pointer), message));
        } else if let Some(uri) = entry.schema_to_fetch() {
            users.entry(uri).or_default().push(entry);
        }
    }

    let mut fetched = BTreeMap::new();
    for (uri, users) in users {
        // Each entry will have a copy of its own, so the weight is counted once for each.
        let usable = |text: &String| {
            let tried = users.iter().try_for_each(|_| compiler.compile(text).map(drop));
            tried.map(|()| text.clone()).map_err(|fault| fault.message)
        };
        let text = match fresh.get(uri) {
            Some(answer) => answer.as_ref().map_err(Clone::clone).and_then(usable),
            None => Err("only a polled manifest's is fetched; put it in `schema`".into()),
        };
        let text = text.map(Some).unwrap_or_else(|why| {
            let copy = known.get(uri).and_then(|text| usable(text).ok());
            let effect =
                if copy.is_some() { "its last good copy is used" } else { "its events are not checked" };
            let message = format!("`dataSchema` cannot be used, so {effect}: {why}");
            findings.push(Finding::warning(format!("{}/dataSchema", users[0].pointer), message));
            copy
        });
        fetched.extend(text.map(|text| (uri.to_owned(), text)));
    }

    fill(&mut manifest, &fetched);
    let examples = |entry: &Entry| entry.examples.iter().map(|data| data.get().len()).sum::<usize>();
    let names = |entry: &Entry| {
        ENTRY_WEIGHT + examples(entry) + 5 * entry.event_key.len() + 2 * manifest.source.len()
    };
    let weight = MANIFEST_WEIGHT + compiler.weight() + manifest.entries.iter().map(names).sum::<usize>();
    // This compiles some schemas again, so it comes after they are weighed.
    let broken_examples =
        manifest.entries.iter().flat_map(|entry| check_examples(compiler, &manifest.source, entry)).collect();
    Prepared { manifest, fetched, weight, findings, broken_examples }
}

fn check_examples(compiler: &Compiler, source: &str, entry: &Entry) -> Vec<Finding> {
    if entry.examples.is_empty() {
        return Vec::new();
    }
    let schema = entry.schema.as_ref().filter(|_| is_json(entry.content_type.as_deref()));
    let (schema, live) = (schema.and_then(|text| compiler.compile(text).ok()), LiveEntry::new(source, entry));
    let fault = |(at, example): (usize, Result<Event, _>)| {
        let place = format!("{}/examples/{at}", entry.pointer);
        match example {
            Ok(event) if event.bytes() > EXAMPLE_BYTES => {
                Some(Finding::error(place, format!("an example may be {EXAMPLE_BYTES} bytes at most")))
            }
            Ok(event) => {
                let Fault { pointer, message } =
                    schema.as_ref()?.check(event.data().map(|data| &data[..])).err()?;
                Some(Finding::error(
                    format!("{place}{pointer}"),
                    format!("the example breaks its schema: {message}"),
                ))
            }
            Err(why) => Some(Finding::error(place, format!("the example makes no event: {why}"))),
        }
    };
    examples_of(&live, &TenantId::stored("example"), |_| true).enumerate().filter_map(fault).collect()
}

/// The last accepted manifest, as its validators saw it.
pub fn parse_stored(stored: &StoredManifest) -> Option<Manifest> {
    let mut manifest = Manifest::parse(stored.document.as_bytes()).ok()?;
    fill(&mut manifest, &stored.fetched);
    Some(manifest)
}

fn fill(manifest: &mut Manifest, fetched: &BTreeMap<String, String>) {
    for entry in &mut manifest.entries {
        if let Some(text) = entry.schema_to_fetch().and_then(|uri| fetched.get(uri)) {
            entry.schema = Some(text.clone());
        }
    }
}
