//! Works out every change, and has the hub check each one, before any is made.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{Method, header::CONTENT_TYPE};
use serde::{Deserialize, de::IgnoredAny};
use serde_json::value::RawValue;
use uuid::Uuid;
use yaml_rust2::Yaml;

use super::{
    current::{Current, Existing, call, document_of},
    diff,
    file::{Entry, Wanted},
    links::{self, HOOKS},
    yaml::{self, member_mut},
};
use crate::{
    cli::remote::{Remote, printable},
    subscription::{Digest, Status},
};

/// A longer config does not fit in a URL, and is checked when its subscription is saved.
const MAX_QUERY_BYTES: usize = 60_000;

/// How many entries the hub is asked to check at once.
const CHECKS_AT_ONCE: usize = 8;

pub struct Step {
    /// Such as `~ subscription ledger`.
    pub title: String,
    /// What differs, with no secret.
    pub details: Vec<String>,
    pub action: Action,
}

pub enum Action {
    Upload { name: String, file: Bytes },
    Create { document: String, has_secret: bool },
    Patch { id: Uuid, etag: String, patch: String },
    Delete { id: Uuid, etag: String },
}

#[derive(Deserialize)]
struct Checked {
    credentials_differ: bool,
    secret_differs: bool,
    dropped: Vec<String>,
}

struct Planner<'a> {
    remote: &'a Remote,
    current: &'a Current,
    /// The file's plugins that the hub does not have yet.
    pending: BTreeMap<String, Bytes>,
    /// Those of all the file's plugins.
    digests: BTreeMap<String, Digest>,
}

/// An error lists every fault.
pub async fn plan(remote: &Remote, wanted: Wanted, prune: bool) -> Result<Vec<Step>> {
    ensure!(
        !prune || wanted.subscriptions.is_some(),
        "--prune needs `subscriptions` in the file; `[]` deletes them all"
    );
    let (current, mut pending) = (&Current::read(remote).await?, wanted.plugins);
    let digests = pending.iter().map(|(name, file)| (name.clone(), Digest::of(file))).collect();
    pending.retain(|name, file| {
        current.plugins.get(name).is_none_or(|known| known.digest != Digest::of(file).to_string())
    });
    let (planner, mut steps, mut faults) =
        (Planner { remote, current, pending, digests }, Vec::new(), Vec::new());
    for (name, file) in &planner.pending {
        faults
            .extend(planner.check_plugin(name, "").await.err().map(|why| format!("plugin {name}: {why:#}")));
        let title = format!("{} plugin {name}", if current.plugins.contains_key(name) { '~' } else { '+' });
        let action = Action::Upload { name: name.clone(), file: file.clone() };
        steps.push(Step { title, details: vec![Digest::of(file).to_string()], action });
    }
    let (entries, mut kept) = (wanted.subscriptions.unwrap_or_default(), BTreeSet::new());
    let mut uses = BTreeMap::<_, usize>::new();
    entries.iter().for_each(|entry| *uses.entry(&entry.name).or_default() += 1);
    let found = Vec::from_iter(entries.iter().map(|entry| {
        let existing = planner.find(entry, uses[&entry.name])?;
        ensure!(existing.is_none_or(|existing| kept.insert(existing.id)), "it is in the file twice");
        Ok(existing)
    }));
    let mut planned = stream::iter(entries.iter().zip(found))
        .map(async |(entry, existing)| (entry, async { planner.step(entry, existing?).await }.await))
        .buffered(CHECKS_AT_ONCE);
    while let Some((entry, step)) = planned.next().await {
        match step {
            Ok(step) => steps.extend(step),
            Err(why) => faults.push(format!("subscription {}: {why:#}", entry.label)),
        }
    }
    ensure!(faults.is_empty(), "nothing was changed:\n  {}", faults.join("\n  "));
    for extra in
        current.subscriptions.iter().filter(|one| prune && !kept.contains(&one.id) && !one.is_temporary())
    {
        let (extra, etag) = extra.again(remote).await?;
        let title = format!("- subscription {}", extra.label());
        steps.push(Step { title, details: Vec::new(), action: Action::Delete { id: extra.id, etag } });
    }
    Ok(steps)
}

impl Planner<'_> {
    /// `namesakes` is how many entries of the file have its name.
    fn find(&self, entry: &Entry, namesakes: usize) -> Result<Option<&Existing>> {
        if let Some(id) = entry.id {
            let found = self.current.with_id(id);
            return found.map(Some).context("the hub has none with its `id`: leave that out to make one");
        }
        ensure!(namesakes == 1, "another in the file has this name");
        match Vec::from_iter(self.current.named(&entry.label))[..] {
            [] => Ok(None),
            [only] => Ok(Some(only)),
            [one, other, ..] => {
                bail!("{} and {} on the hub share this name: give each its `id`", one.id, other.id)
            }
        }
    }

    /// `None` if nothing differs.
    async fn step(&self, entry: &Entry, existing: Option<&Existing>) -> Result<Option<Step>> {
        let (mut document, label) = (entry.document.clone(), &entry.label);
        for required in ["types", "sink"] {
            ensure!(!document[required].is_badvalue(), "{required}: is required");
        }
        self.pin_own_plugins(&mut document);
        let Some(existing) = existing else {
            let headers = member_mut(&mut document, "sink").and_then(|sink| member_mut(sink, "headers"));
            if let Some(Yaml::Hash(headers)) = headers {
                headers.retain(|_, value| !value.is_null());
            }
            let (after, _) = self.check("/subscriptions/check", &document, None).await?;
            let action = Action::Create {
                document: yaml::to_json(&document)?,
                has_secret: document["secret"].as_str().is_some(),
            };
            return Ok(Some(Step {
                title: format!("+ subscription {label}"),
                details: diff::lines(&Yaml::Null, &after),
                action,
            }));
        };
        let (existing, etag) = existing.again(self.remote).await?;
        // A file that does not name an ordering must not change the order of events when the default changes.
        if document["delivery"]["ordering"].is_badvalue() {
            if document["delivery"].is_badvalue() || document["delivery"].is_null() {
                yaml::set(&mut document, "delivery", Yaml::Hash(Default::default()));
            }
            if let Some(delivery) = member_mut(&mut document, "delivery") {
                yaml::set(delivery, "ordering", existing.document["delivery"]["ordering"].clone());
            }
        }
        let mut patch = diff::patch("", &existing.document, document);
        keep_spelling_of_configs(&mut patch, &existing);
        let (after, checked) =
            self.check(&format!("/subscriptions/{}/check", existing.id), &patch, Some(&existing)).await?;
        ensure!(
            !checked.secret_differs,
            "secret: is not the one that signs now. To change it, use POST /v1/subscriptions/{}/rotate-secret",
            existing.id
        );
        yaml::remove(&mut patch, "secret");
        warn_of_what_stays(&existing, &patch, &checked.dropped);
        let mut details = diff::lines(&existing.document, &after);
        details.extend(checked.credentials_differ.then(|| "its headers or credentials differ".into()));
        details
            .extend(checked.dropped.iter().map(|name| format!("`{name}` is dropped, since the sink moves")));
        let action = Action::Patch { id: existing.id, etag, patch: yaml::to_json(&patch)? };
        Ok((!details.is_empty()).then(|| Step { title: format!("~ subscription {label}"), details, action }))
    }

    /// A file that has a plugin means that one, also where an entry has used the operator's of the same name.
    fn pin_own_plugins(&self, document: &mut Yaml) {
        for hook in HOOKS {
            for link in links::of_mut(document, hook) {
                let name = links::plugin_of(link);
                if let Some(digest) = self.digests.get(&name).filter(|_| link["digest"].as_str().is_none()) {
                    yaml::set(link, "digest", yaml::text(digest));
                }
            }
        }
    }

    /// Returns the document as it would be saved. The hub cannot look up a pending plugin, so its links are
    /// checked against its file, and are put back afterwards.
    async fn check(
        &self,
        path: &str,
        document: &Yaml,
        existing: Option<&Existing>,
    ) -> Result<(Yaml, Checked)> {
        let (mut sent, mut held_back) = (document.clone(), Vec::new());
        for hook in HOOKS {
            for (at, link) in links::of(document, hook).iter().enumerate().rev() {
                let name = links::plugin_of(link);
                let digest = link["digest"].as_str().map(|digest| digest.parse::<Digest>().ok());
                let is_meant = |file: &&Bytes| digest.is_none_or(|digest| digest == Some(Digest::of(file)));
                let Some(file) = self.pending.get(&name).filter(is_meant) else {
                    continue;
                };
                let mut pinned = serde_json::from_str::<crate::subscription::Link>(&yaml::to_json(link)?)
                    .with_context(|| hook.place(at))?;
                let query = url::form_urlencoded::Serializer::new(String::new())
                    .extend_pairs([("hook", hook.as_str()), ("config", pinned.config())])
                    .finish();
                // A secret must not be in a URL, so a config that has one is checked when its subscription is saved.
                let mut stored = existing.into_iter().flat_map(|existing| existing.chains()).flatten();
                let has_secrets = pinned.secrets.is_some()
                    || stored.any(|old| old.plugin == pinned.plugin && !old.secret_names.is_empty());
                if query.len() <= MAX_QUERY_BYTES && !has_secrets {
                    self.check_plugin(&name, &query).await.with_context(|| hook.place(at))?;
                }
                pinned.digest = Some(Digest::of(file));
                held_back.push((hook, at, yaml::from_json(&serde_json::value::to_raw_value(&pinned)?)));
                links::edit(&mut sent, hook, |links| drop(links.remove(at)));
            }
            ensure!(
                links::of(document, hook).len() <= crate::subscription::MAX_CHAIN,
                "{hook}: has too many plugins"
            );
        }
        let request = self.remote.request(Method::POST, path).header(CONTENT_TYPE, "application/json");
        let (_, json): (_, Box<RawValue>) = call(self.remote, request.body(yaml::to_json(&sent)?)).await?;
        let mut after = document_of(&json);
        for (hook, at, link) in held_back.into_iter().rev() {
            links::edit(&mut after, hook, |links| links.insert(at, link));
        }
        Ok((after, serde_json::from_str(json.get())?))
    }

    async fn check_plugin(&self, name: &str, query: &str) -> Result<()> {
        let request = self.remote.request(Method::POST, &format!("/plugins/{name}/check?{query}"));
        call::<IgnoredAny>(self.remote, request.body(self.pending[name].clone())).await?;
        Ok(())
    }
}

/// Says what the file would seem to change, and does not.
fn warn_of_what_stays(existing: &Existing, patch: &Yaml, dropped: &[String]) {
    let warn = |what: String| {
        eprintln!("Warning: subscription {}: {}", printable(&existing.label()), printable(&what))
    };
    if existing.status != Status::Active {
        warn(format!("it is {}, and sends nothing until it is resumed", existing.status));
    }
    let headers = &patch["sink"]["headers"];
    for name in existing.sink.header_names.iter().filter(|name| !headers.is_null() && !dropped.contains(name))
    {
        if !yaml::members(headers).any(|(given, _)| given.trim().eq_ignore_ascii_case(name)) {
            warn(format!("the header {name} is not in the file, and stays; `null` removes it"));
        }
    }
}

/// The hub keeps a config's text. One that says the same is sent as it is stored, so that it is no change.
fn keep_spelling_of_configs(patch: &mut Yaml, existing: &Existing) {
    for (hook, stored) in HOOKS.into_iter().zip(existing.chains()) {
        let links = links::of_mut(patch, hook).iter_mut();
        for (link, config) in
            links.zip(stored).filter_map(|(link, stored)| Some((link, stored.config.as_ref()?)))
        {
            if link["config"] == yaml::from_json(config) {
                yaml::set(link, "config", yaml::verbatim(config));
            }
        }
    }
}
