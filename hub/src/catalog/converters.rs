//! Tries a converter on its manifest's examples, and finds the subscribers that a new manifest leaves without one.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Catalog,
    examples::examples_of,
    prepare::parse_stored,
    schema::{Compiler, Fault},
    snapshot::names_of,
    validators::account,
};
use crate::{
    manifest::{Entry, Finding, Manifest, is_json},
    plugin::{Guest, LoadError, Location, Module},
    store::{
        self, bounded,
        catalog::{converters::ConverterName, manifests::LiveEntry},
        lanes::selections::TypesAndSource,
    },
    subscription::{Converters, Hook},
    tenant::TenantId,
};

/// How many subscriptions are read at once.
const PAGE: i64 = 1000;

/// The majors that subscribers can have, by event key.
type Majors<'a> = BTreeMap<&'a str, BTreeSet<u32>>;

fn entry_of<'a>(manifest: &'a Manifest, key: &str, major: u32) -> Option<&'a Entry> {
    manifest.entries.iter().find(|entry| !entry.is_command && entry.event_key == key && entry.major == major)
}

fn majors_in<'a, T>(manifest: &'a Manifest, converters: &Converters<T>) -> Majors<'a> {
    let mut all = Majors::new();
    for Entry { event_key, major, .. } in
        manifest.entries.iter().filter(|entry| !entry.is_command && !entry.is_system)
    {
        all.entry(event_key).or_default().extend(converters.majors_from(&manifest.source, event_key, *major));
    }
    all
}

impl Catalog {
    /// Returns what its producer should know, or `None` if the source would have too many.
    pub async fn put_converter(
        &self,
        actor: &str,
        name: ConverterName<'_>,
        file: &[u8],
    ) -> Result<Option<Vec<String>>, LoadError> {
        let (ConverterName { source, event_key, major }, tenant) = (name, account(name.source));
        let (module, _) = self.plugins.examine(&tenant, file).await?;
        if !module.hooks().contains(&Hook::Transform) {
            return Err(LoadError::Invalid("it has no transform hook".into()));
        }
        let checked = self.plugins.check_config(&tenant, module.clone(), Hook::Transform, "{}").await;
        checked.map_err(|why| {
            LoadError::Invalid(format!("a converter has no config, and it wants one: {why}"))
        })?;

        let (stored, mut warnings) = (bounded(self.store.manifest(source)).await?, Vec::new());
        let turn = self.reading.lock().await;
        let manifest = tokio::task::block_in_place(|| stored.as_ref().and_then(parse_stored));
        drop(turn);
        if let Some(manifest) = manifest {
            let schema = self.schema_below(&manifest, name).await?;
            let is_checked = schema.is_some();
            if let Some(Finding { message, .. }) = self.try_examples(&manifest, name, module, schema).await {
                return Err(LoadError::Invalid(message));
            } else if entry_of(&manifest, event_key, major).is_none() {
                warnings.push(format!(
                    "the manifest does not declare `{event_key}@{major}`, so no example was tried"
                ));
            } else if !is_checked && entry_of(&manifest, event_key, major - 1).is_none() {
                warnings.push(format!(
                    "the manifest does not declare `{event_key}@{}`, so the output was not checked",
                    major - 1
                ));
            }
        }
        let is_stored = self.store.write_converter(actor, name, Some(file)).await?;
        // If this fails, the periodic sync does it.
        let _ = self.sync().await;
        Ok(is_stored.then_some(warnings))
    }

    /// What a converter's output must fit, also once the manifest has dropped that major.
    async fn schema_below(
        &self,
        manifest: &Manifest,
        name: ConverterName<'_>,
    ) -> store::Result<Option<String>> {
        match entry_of(manifest, name.event_key, name.major - 1) {
            Some(below) => Ok(below.schema.clone().filter(|_| is_json(below.content_type.as_deref()))),
            None => bounded(self.store.output_schema(name)).await,
        }
    }

    /// The first of the manifest's examples on which the converter fails, or makes what the lower major's schema refuses.
    async fn try_examples(
        &self,
        manifest: &Manifest,
        name: ConverterName<'_>,
        module: Arc<Module>,
        schema: Option<String>,
    ) -> Option<Finding> {
        let ConverterName { source, event_key, major } = name;
        let entry = entry_of(manifest, event_key, major)?;
        let fault = |at: usize, why: String| {
            let message = format!("on example {} of `{event_key}@{major}`, the converter {why}", at + 1);
            Finding::warning(format!("{}/examples/{at}", entry.pointer), message)
        };
        let (live, mut outputs) = (LiveEntry::new(source, entry), Vec::new());
        for example in Vec::from_iter(examples_of(&live, &TenantId::stored("example"), |_| true).flatten()) {
            let convert = move |guest: &mut Guest| guest.convert(&example);
            match self.plugins.call(&account(source), module.clone(), Some(Hook::Transform), convert).await {
                Ok(output) => outputs.push(output),
                Err(why) => return Some(fault(outputs.len(), format!("fails: {why}"))),
            }
        }
        let schema = schema.filter(|_| !outputs.is_empty())?;
        let check = move |compiler: &Compiler| {
            let schema = compiler.compile(&schema).ok()?;
            let mut checked =
                outputs.iter().map(|output| schema.check(output.data().map(|data| &data[..]))).enumerate();
            checked.find_map(|(at, outcome)| Some((at, outcome.err()?)))
        };
        let (at, Fault { pointer, message }) = Compiler::on_own_thread(check).await??;
        Some(fault(at, format!("breaks the schema of version {} at `{pointer}`: {message}", major - 1)))
    }

    /// These are only warnings: a manifest and its converters cannot change in one request.
    pub(super) async fn converter_warnings(
        &self,
        new: &Manifest,
        previous: Option<&Manifest>,
    ) -> Result<Vec<Finding>, LoadError> {
        let (source, mut findings, mut converters) = (&new.source, Vec::new(), Converters::default());
        for status in bounded(self.store.converters_of(source)).await? {
            let (event_key, major) = (&status.converter.event_key, status.converter.major as u32);
            converters.set(source, event_key, major, Some(()));
            if entry_of(new, event_key, major).is_some_and(|entry| !entry.examples.is_empty()) {
                let module = self
                    .plugins
                    .module(&account(source), &status.converter.digest, Location::Plugins)
                    .await?;
                let name = ConverterName { source, event_key, major };
                findings
                    .extend(self.try_examples(new, name, module, self.schema_below(new, name).await?).await);
            }
        }
        if let Some(previous) = previous {
            let [before, after] = [previous, new].map(|manifest| majors_in(manifest, &converters));
            for ((key, major), count) in self.stranded(source, &before, &after).await? {
                let subscribers =
                    if count == 1 { "1 subscriber".into() } else { format!("{count} subscribers") };
                let message = format!(
                    "`{key}@{major}` is dropped, and has {subscribers} and no converter that makes it"
                );
                findings.push(Finding::warning("/events", message));
            }
        }
        Ok(findings)
    }

    /// Counts the subscriptions that name a major which is gone, and take none that is left.
    async fn stranded<'a>(
        &self,
        source: &str,
        before: &Majors<'a>,
        after: &Majors<'_>,
    ) -> store::Result<BTreeMap<(&'a str, u32), usize>> {
        let none = BTreeSet::new();
        let dropped = Vec::from_iter(before.iter().flat_map(|(key, majors)| {
            let left = after.get(key).unwrap_or(&none);
            majors.difference(left).map(move |major| (*key, *major, names_of(source, key), left))
        }));
        let (mut counts, mut last_lane) = (BTreeMap::new(), Some(0).filter(|_| !dropped.is_empty()));
        while let Some(after) = last_lane {
            let page = bounded(self.store.selections(after, PAGE)).await?;
            last_lane = page.last().map(|last| last.lane);
            let selections = page.into_iter().filter_map(|subscribed| subscribed.selects);
            for TypesAndSource { types, .. } in
                selections.filter(|it| it.source.as_ref().is_none_or(|own| own == source))
            {
                for (key, major, names, left) in &dropped {
                    // A bare `*` asks for nothing in particular.
                    let takes = |major: &u32| {
                        let mut named = types
                            .iter()
                            .filter(|it| !it.name.is_empty() || it.major.is_some() || !left.is_empty());
                        named.any(|selector| names.iter().any(|name| selector.matches(name, Some(*major))))
                    };
                    if takes(major) && !left.iter().any(takes) {
                        *counts.entry((*key, *major)).or_default() += 1;
                    }
                }
                tokio::task::consume_budget().await;
            }
        }
        Ok(counts)
    }
}
