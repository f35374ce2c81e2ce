//! A few of a tenant's recent events and the catalog's examples, and what they say about a subscription or a rule.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::ControlFlow,
};

use serde_json::Value;

use super::{DataField, prelude::*};
use crate::{
    catalog::fields_of,
    ingest::Index,
    plugin::{Provenance, Visible},
    subscription::{Filter, Rules, Selection, pointer_fits, pointers_in},
};

/// Of the latest `SEARCHED` events, `OF_EACH_TYPE` are taken, and then examples, up to `MOST` and `MOST_BYTES` in all.
const SEARCHED: usize = 200;
const OF_EACH_TYPE: usize = 10;
const MOST: usize = 60;
const MOST_BYTES: usize = 256 << 10;
const MAX_WARNINGS: usize = 10;
/// Every event has these.
const ALWAYS_THERE: [&str; 5] = ["specversion", "id", "source", "type", "tenantid"];

/// What rules make of one event.
pub struct Rehearsed {
    pub event_id: String,
    pub event_type: String,
    /// `None` if its type is withheld. An error is that of a transform.
    pub outcome: Result<Option<Visible>, String>,
}

pub struct Samples {
    store: Store,
    plugins: Arc<Host>,
    catalog: Arc<Catalog>,
}

fn type_of(event: &Event) -> String {
    event.event_key().unwrap_or_else(|| event.kind().into())
}

fn data_of(event: &Event) -> Option<Value> {
    serde_json::from_slice(event.data()?).ok()
}

/// Warns of each pointer that fits none of the events. With no event, only the usual mistake is known.
fn unfit_pointers<'a>(pointers: Vec<(&str, String)>, events: impl Iterator<Item = &'a Event>) -> Vec<String> {
    let data = Vec::from_iter(events.filter_map(data_of));
    let fits = |pointer: &str| data.iter().any(|data| pointer_fits(data, pointer));
    let warning = |(plugin, pointer): (&str, String)| {
        let meant = pointer
            .trim()
            .strip_prefix("/data")
            .filter(|rest| rest.starts_with('/') && (data.is_empty() || fits(rest)));
        let advice =
            meant.map(|meant| format!(": a pointer begins inside the data, so write `{meant:.200}`"));
        format!(
            "`{pointer:.200}`, in `{plugin}`, fits no recent event or example{}",
            advice.unwrap_or_default()
        )
    };
    pointers
        .into_iter()
        .filter(|(_, pointer)| !fits(pointer) && (!data.is_empty() || pointer.starts_with("/data/")))
        .take(MAX_WARNINGS)
        .map(warning)
        .collect()
}

fn unfit_attributes<'a>(
    names: BTreeSet<&str>,
    place: &str,
    events: impl Iterator<Item = &'a Event> + Clone,
) -> Vec<String> {
    let is_unfit = |name: &&str| {
        events.clone().next().is_some() && events.clone().all(|event| event.get(name).is_none())
    };
    let warning = |name| format!("the attribute `{name:.200}`, in {place}, fits no recent event or example");
    names.into_iter().filter(is_unfit).take(MAX_WARNINGS).map(warning).collect()
}

impl Samples {
    pub fn new(Parts { store, plugins, catalog, .. }: Parts) -> Self {
        Self { store, plugins, catalog }
    }

    /// What its owner may not have meant: types that are deprecated or not in the catalog, and pointers and attributes
    /// that fit no sample.
    pub async fn warnings(&self, caller: &Caller, of: &Subscription) -> Result<Vec<String>> {
        caller.require_viewer(of)?;
        let (document, standing) = (&of.document, caller.standing());
        let mut warnings = self.catalog.warnings(document.selection(), standing.clone()).await;
        let pointers = pointers_in(&document.r#match, &document.transform);
        let attributes = BTreeSet::from_iter(
            document.filters.iter().flat_map(Filter::attributes).filter(|name| !ALWAYS_THERE.contains(name)),
        );
        if !pointers.is_empty() || !attributes.is_empty() {
            let seen =
                self.as_seen(caller, Selection { filters: Vec::new(), ..document.selection() }).await?;
            warnings.extend(unfit_attributes(attributes, "a filter", seen.iter().map(|event| &**event)));
            warnings.extend(unfit_pointers(pointers, seen.iter().map(|event| &**event)));
        }
        Ok(warnings)
    }

    /// As [`Self::warnings`], for the rules that hold for a tenant.
    pub async fn rule_warnings(
        &self,
        caller: &Caller,
        tenant: &TenantId,
        rules: &Rules,
    ) -> Result<Vec<String>> {
        caller.require_any(&[Scope::Admin, Scope::Manage])?;
        let (pointers, attributes) = (
            pointers_in(&[], rules.transforms()),
            BTreeSet::from_iter(rules.withheld().iter().map(AsRef::as_ref)),
        );
        let types =
            Selection { types: rules.types.clone().unwrap_or_default(), source: None, filters: Vec::new() };
        let mut warnings = self.catalog.warnings(types, Arc::default()).await;
        if pointers.is_empty() && attributes.is_empty() {
            return Ok(warnings);
        }
        let events = self.as_they_came(tenant, &|event| rules.allows(event)).await?;
        // An example has only made-up attributes.
        let stored = events.iter().filter(|(_, is_example)| !is_example).map(|(event, _)| &**event);
        warnings.extend(unfit_attributes(attributes, "the withheld attributes", stored));
        warnings.extend(unfit_pointers(pointers, events.iter().map(|(event, _)| &**event)));
        Ok(warnings)
    }

    /// The fields of each type of event that the caller's tenant gets, by the type's selector.
    pub async fn fields(&self, caller: &Caller) -> Result<BTreeMap<String, Vec<DataField>>> {
        let everything = Selection { types: Vec::from_iter("*".parse()), source: None, filters: Vec::new() };
        let mut data = BTreeMap::<_, Vec<_>>::new();
        for event in self.as_seen(caller, everything).await? {
            data.entry(format!("{}@{}", type_of(&event), event.major().unwrap_or(1)))
                .or_default()
                .extend(data_of(&event));
        }
        Ok(data.into_iter().map(|(kind, data)| (kind, fields_of(None, &data))).collect())
    }

    /// What a tenant would get under these rules, which need not be saved.
    pub async fn rehearse(&self, caller: &Caller, tenant: &TenantId, rules: Rules) -> Result<Vec<Rehearsed>> {
        caller.require(Scope::Manage)?;
        let (chain, payer) = (
            Chain::new(Standing { rules, ..Standing::default() }.into(), None),
            Payer { tenant: tenant.clone(), lane: None },
        );
        let (occasion, mut all) =
            (Occasion { provenance: Provenance::Rehearsal, ..Occasion::at(Utc::now()) }, Vec::new());
        for (event, _) in self.as_they_came(tenant, &|_| true).await?.into_iter().take(2 * OF_EACH_TYPE) {
            let (event_id, event_type) = (event.id().into(), event.kind().into());
            let outcome = match self.plugins.process(&chain, &payer, event, occasion).await?.decision {
                Decision::Send(visible) => Ok(Some(visible)),
                Decision::Skip => Ok(None),
                Decision::Fail(error) | Decision::Hold(error) => Err(error),
            };
            all.push(Rehearsed { event_id, event_type, outcome });
        }
        Ok(all)
    }

    /// The samples that a selection takes, as a subscription's first plugin would get them.
    async fn as_seen(&self, caller: &Caller, selection: Selection) -> Result<Vec<Visible>> {
        let (tenant, standing) = (caller.require_reader()?, caller.standing());
        let index = Index::with(
            tenant,
            selection,
            &standing.rules,
            self.plugins.converters().await?.by_type.outline(),
        );
        let (chain, payer, mut seen) =
            (Chain::new(standing.clone(), None), Payer { tenant: tenant.clone(), lane: None }, Vec::new());
        for (event, _) in self.as_they_came(tenant, &|event| !index.select(event).is_empty()).await? {
            let occasion = Occasion {
                major: index.converts_to(&event),
                provenance: Provenance::Example,
                ..Occasion::at(Utc::now())
            };
            if let Decision::Send(visible) =
                self.plugins.process(&chain, &payer, event, occasion).await?.decision
            {
                seen.push(visible);
            }
        }
        Ok(seen)
    }

    /// Each comes with whether it is an example.
    async fn as_they_came(
        &self,
        tenant: &TenantId,
        is_wanted: &(impl Fn(&Event) -> bool + Sync),
    ) -> Result<Vec<(Arc<Event>, bool)>> {
        let (mut counts, mut taken, mut bytes) = (BTreeMap::<_, usize>::new(), 0, 0);
        let mut take = |event: &Event, size: usize| {
            let count = counts.entry((type_of(event), event.major())).or_default();
            let fits = *count < OF_EACH_TYPE && taken < MOST && bytes + size <= MOST_BYTES;
            if fits {
                (*count, taken, bytes) = (*count + 1, taken + 1, bytes + size);
            }
            fits
        };
        let mut stored = Vec::new();
        let walk = self.store.walk_latest(tenant, SEARCHED, |one, event| {
            let is_usable = !event.is_system() && !event.is_erased() && is_wanted(event);
            stored.extend((is_usable && take(event, one.size)).then_some(one));
            ControlFlow::Continue(())
        });
        walk.await?;
        let recent = self
            .store
            .load_events(tenant, &stored)
            .await?
            .into_iter()
            .filter_map(|job| Some((job.event?, false)));
        let catalog = self.catalog.snapshot();
        let examples =
            catalog.examples(tenant, is_wanted).take(4 * MOST).filter(|event| take(event, event.size()));
        Ok(recent.chain(examples.map(|event| (event.into(), true))).collect())
    }
}
