//! Finds an event's subscriptions in memory. Those with another type or required attribute cost nothing.

use std::{
    borrow::Cow,
    cell::OnceCell,
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    sync::Arc,
};

use smallvec::{SmallVec, smallvec};
use uuid::Uuid;

use super::candidates::{Candidates, Target};
use crate::{
    event::{Event, RESERVED_PREFIX},
    store::lanes::selections::{Indexed, IngestRules, Selects, WRITES_AT_ONCE},
    subscription::{
        Converters, LaneId, MAX_SELECTOR_BYTES, Rules, Selection, Selector, TenantLimits, cesql::Cost,
    },
    tenant::TenantId,
};

/// The subscriptions that have one selector name. Each is filed under the hash of an attribute that it
/// requires, if it has one, and has the major that it asks for.
type Subscribers = BTreeMap<(Option<u64>, LaneId, Option<u32>), (Arc<Selection>, Cost)>;

/// Two attributes with one hash cost only time, since a subscription's filters still run on the event.
fn hash(attribute: (&str, &str)) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(attribute)
}

/// One tenant's subscriptions, by the names in their type selectors.
#[derive(Default)]
struct Selectors {
    exact: HashMap<String, Subscribers>,
    prefixes: HashMap<String, Subscribers>,
    /// How many of the tenant's subscriptions are in `Index::unreadable`.
    unreadable: usize,
    rules: IngestRules,
    is_deleted: bool,
    last_deleted_lane: Option<LaneId>,
}

#[derive(Default)]
pub struct Index {
    /// Each write to a subscription takes the next revision. The index has all of them up to this one.
    pub revision: i64,
    /// The last page of writes was full. A subscription that was written again since `revision` may be missing.
    is_partial: bool,
    tenants: HashMap<TenantId, Selectors>,
    /// For the tenants that state no rule of their own.
    defaults: IngestRules,
    lanes: HashMap<LaneId, Arc<Selection>>,
    converters: Converters,
    /// The subscriptions that this replica cannot parse, as when a later release wrote them.
    unreadable: BTreeMap<LaneId, Uuid>,
    /// An estimate of the memory that the subscriptions take in a replica, here and elsewhere.
    pub bytes: usize,
}

fn bytes_of(selection: &Selection) -> usize {
    let text = serde_json::to_vec(&selection.filters).map_or(0, |json| json.len());
    (3 << 10) + 512 * selection.types.len() + 16 * text
}

impl Selectors {
    /// The majors in which the event may make a job, highest first. `None` is the event as it is.
    fn forms_of(
        &self,
        event: &Event,
        defaults: &IngestRules,
        converters: &Converters,
    ) -> SmallVec<[Option<u32>; 2]> {
        if self.is_deleted || event.is_system() || event.is_erased() {
            return SmallVec::new();
        }
        let allowed = self.rules.types.as_ref().or(defaults.types.as_ref());
        let lower = converters.majors_of(event).into_iter().flat_map(|majors| majors.rev().skip(1).map(Some));
        let is_allowed =
            |major: &Option<u32>| allowed.is_none_or(|types| Selector::any_allows(types, event, *major));
        [None].into_iter().chain(lower).filter(is_allowed).collect()
    }

    fn lanes(&self) -> BTreeSet<LaneId> {
        let subscribers = self.exact.values().chain(self.prefixes.values());
        subscribers.flat_map(|filed| filed.keys().map(|(_, lane, _)| *lane)).collect()
    }

    fn by_name(&mut self, wildcard: bool) -> &mut HashMap<String, Subscribers> {
        if wildcard { &mut self.prefixes } else { &mut self.exact }
    }

    /// The subscribers of every selector that `name` matches, except `*`.
    fn matching(&self, name: &str) -> impl Iterator<Item = &Subscribers> {
        let dots = name
            .match_indices('.')
            .take_while(|(at, _)| *at < MAX_SELECTOR_BYTES && !self.prefixes.is_empty());
        dots.filter_map(|(at, _)| self.prefixes.get(&name[..=at])).chain(self.exact.get(name))
    }
}

impl Index {
    /// Holds just one subscription, so that a replay or a preview selects exactly as ingest does.
    pub fn with(tenant: &TenantId, selection: Selection, rules: &Rules, converters: Converters) -> Self {
        let mut index = Self { converters, ..Self::default() };
        let rules = IngestRules {
            types: rules.types.clone(),
            withheld_attributes: rules.withheld_attributes.clone(),
            limits: None,
        };
        index.tenants.insert(tenant.clone(), Selectors { rules, ..Selectors::default() });
        index.file(tenant.clone(), LaneId(0), Selects::These(selection));
        index
    }

    /// Applies writes that follow a revision which the index has had. Returns whether it now has all that was written
    /// before they were read. If not, read again from its revision.
    pub fn apply_page(&mut self, writes: Vec<Indexed>) -> bool {
        let is_full = writes.len() == WRITES_AT_ONCE;
        // Another reload has gone past these, and only its next page may have their subscriptions.
        if self.is_partial && writes.first().is_some_and(|first| first.revision <= self.revision) {
            return false;
        }
        for written in writes {
            if written.revision > self.revision {
                self.apply(written);
                self.is_partial = is_full;
            }
        }
        !is_full
    }

    fn apply(&mut self, Indexed { lane, tenant, revision, selects }: Indexed) {
        self.revision = revision;
        match selects {
            Selects::Tenant { rules, .. } if tenant == TenantId::nobody() => self.defaults = rules,
            Selects::Tenant { rules, is_deleted, last_deleted_lane } => {
                let selectors = self.tenants.entry(tenant.clone()).or_default();
                selectors.rules = rules;
                selectors.is_deleted = is_deleted;
                // A replica that was away during the deletion finds no row of these subscriptions any more.
                if selectors.last_deleted_lane.replace(last_deleted_lane) != Some(last_deleted_lane) {
                    for lane in selectors.lanes().range(..=last_deleted_lane) {
                        self.file(tenant.clone(), *lane, Selects::Nothing);
                    }
                }
            }
            Selects::Converter { source, event_key, major, exists } => {
                self.converters.set(&source, &event_key, major, exists.then_some(()))
            }
            selects => self.file(tenant, lane, selects),
        }
    }

    /// Replaces what one subscription selects.
    fn file(&mut self, tenant: TenantId, lane: LaneId, selects: Selects) {
        let selectors = self.tenants.entry(tenant).or_default();
        if let Some(old) = self.lanes.remove(&lane) {
            self.bytes -= bytes_of(&old);
            let required = old.required_attribute().map(hash);
            for selector in &old.types {
                let by_name = selectors.by_name(selector.wildcard);
                by_name.get_mut(&selector.name).map(|filed| filed.remove(&(required, lane, selector.major)));
                if by_name.get(&selector.name).is_some_and(Subscribers::is_empty) {
                    by_name.remove(&selector.name);
                }
            }
        }
        selectors.unreadable -= usize::from(self.unreadable.remove(&lane).is_some());
        let selection = match selects {
            Selects::These(selection) => Arc::new(selection),
            Selects::Nothing | Selects::Tenant { .. } | Selects::Converter { .. } => return,
            Selects::Unknown(id) => {
                selectors.unreadable += 1;
                self.unreadable.insert(lane, id);
                return;
            }
        };
        let (required, cost) = (selection.required_attribute().map(hash), selection.cost());
        for selector in &selection.types {
            let subscribers = selectors.by_name(selector.wildcard).entry(selector.name.clone()).or_default();
            subscribers.insert((required, lane, selector.major), (selection.clone(), cost));
        }
        self.bytes += bytes_of(&selection);
        self.lanes.insert(lane, selection);
    }

    pub fn unreadable(&self) -> impl ExactSizeIterator<Item = &Uuid> {
        self.unreadable.values()
    }

    /// False if the tenant has an unreadable subscription, which [`Self::select`] would wrongly leave out.
    pub fn can_match(&self, event: &Event) -> bool {
        self.unreadable.is_empty()
            || event.is_system()
            || self.tenants.get(event.tenant()).is_none_or(|selectors| selectors.unreadable == 0)
    }

    pub fn is_deleted(&self, tenant: &TenantId) -> bool {
        self.tenants.get(tenant).is_some_and(|selectors| selectors.is_deleted)
    }

    /// Whether the tenant may not know of an event. `None` is a record that is no event, and so may be of any type.
    pub fn withholds(&self, tenant: &TenantId, event: Option<&Event>) -> bool {
        let own = self.tenants.get(tenant).and_then(|selectors| selectors.rules.types.as_ref());
        let allows = |types: &Vec<Selector>| match event {
            Some(event) => Selector::any_allows(types, event, None),
            None => types.iter().any(|it| it.wildcard && it.name.is_empty() && it.major.is_none()),
        };
        self.is_deleted(tenant)
            || event.is_some_and(Event::is_system)
            || !own.or(self.defaults.types.as_ref()).is_none_or(allows)
    }

    pub fn limits_of(&self, tenant: &TenantId) -> TenantLimits {
        let own = self.tenants.get(tenant).and_then(|selectors| selectors.rules.limits);
        TenantLimits::over(own, self.defaults.limits).unwrap_or_default()
    }

    /// The lanes that get a job for this event. Each is listed once, however many of its selectors match.
    pub fn select(&self, event: &Event) -> Vec<LaneId> {
        self.candidates(event).select().lanes
    }

    /// For an index with one subscription: the lower major in which that would get the event.
    pub fn converts_to(&self, event: &Event) -> Option<u32> {
        self.candidates(event).found.first().and_then(|(target, ..)| target.major)
    }

    /// The subscriptions that have the event's type, and require no attribute that it lacks.
    pub fn candidates<'a>(&'a self, event: &'a Event) -> Candidates<'a> {
        self.candidates_within(event, usize::MAX).expect("no search takes that many steps")
    }

    /// `None` if finding them takes more than this many steps.
    pub fn candidates_within<'a>(&'a self, event: &'a Event, mut steps: usize) -> Option<Candidates<'a>> {
        let selectors = self.tenants.get(event.tenant());
        let forms =
            selectors.map(|it| it.forms_of(event, &self.defaults, &self.converters)).unwrap_or_default();
        let Some(selectors) = selectors.filter(|_| !forms.is_empty()) else {
            return Some(Candidates { event: Cow::Borrowed(event), found: Vec::new() });
        };
        let major = event.major();
        let withheld =
            selectors.rules.withheld_attributes.as_ref().or(self.defaults.withheld_attributes.as_ref());
        let event = event.without(withheld.map_or(&[][..], Vec::as_slice));

        // The hub's own events must be asked for by name, and are never matched by an event key.
        let everything = selectors.prefixes.get("").filter(|_| !event.kind().starts_with(RESERVED_PREFIX));
        let key = event.event_key().filter(|key| !key.starts_with(RESERVED_PREFIX));
        let names = [Some(event.kind()), key.as_deref()].into_iter().flatten();
        let (hashes, no_hashes) = (OnceCell::new(), BTreeSet::new());

        let mut found = Vec::new();
        for subscribers in names.flat_map(|name| selectors.matching(name)).chain(everything) {
            // Those that require an attribute sort last. Without any, the event's attributes are not hashed.
            let hashes = match subscribers.last_key_value() {
                Some(((Some(_), ..), _)) => {
                    hashes.get_or_init(|| event.attributes().iter().map(hash).collect())
                }
                _ => &no_hashes,
            };
            let filed_under = |required| {
                subscribers.range((required, LaneId(i64::MIN), None)..(required, LaneId(i64::MAX), None))
            };
            // It looks up each attribute, or tries each subscriber, whichever are fewer.
            let ranges: SmallVec<[_; 16]> = match subscribers.len() <= hashes.len() {
                true => smallvec![subscribers.range(..)],
                false => hashes.iter().copied().map(Some).chain([None]).map(filed_under).collect(),
            };
            steps = steps.checked_sub(ranges.len())?;
            for ((required, lane, wanted), (selection, cost)) in ranges.into_iter().flatten() {
                steps = steps.checked_sub(1)?;
                if let Some(major) = forms.iter().find(|form| wanted.is_none() || *wanted == form.or(major))
                    && required.is_none_or(|hash| hashes.contains(&hash))
                {
                    found.push((Target { lane: *lane, major: *major }, selection, *cost));
                }
            }
        }
        // Of the majors that a lane's selectors take, the highest is kept.
        found.sort_by_key(|(target, ..)| (target.lane, target.major.map(Reverse)));
        found.dedup_by_key(|(target, ..)| target.lane);
        Some(Candidates { event, found })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;
    use crate::event::testing::event;

    fn write(index: &mut Index, tenant: &str, selection: serde_json::Value) {
        let selects = from_value::<Option<_>>(selection).unwrap().map_or(Selects::Nothing, Selects::These);
        index.apply(Indexed { lane: LaneId(1), tenant: TenantId::stored(tenant), revision: 1, selects });
    }

    #[test]
    fn a_selector_matches_the_type_or_the_key() {
        let posted = [
            ("type", "studio.lerian.ledger.transaction.posted"),
            ("resourcetype", "transaction"),
            ("eventtype", "posted"),
            ("schemaversion", "v2.1.0"),
        ];
        let notice = [("type", "hub.subscription.disabled")];
        let impostor = [("resourcetype", "hub"), ("eventtype", "subscription.disabled")];
        let cases: [(&str, &[_], bool); 14] = [
            ("transaction.posted", &posted, true),
            ("studio.lerian.ledger.transaction.posted@2", &posted, true),
            ("transaction.*", &posted, true),
            ("studio.lerian.*@2", &posted, true),
            ("*", &posted, true),
            ("*@1", &posted, false),
            ("*@1", &[], true),
            ("Transaction.posted", &posted, false),
            ("transaction", &posted, false),
            ("transaction.posted.*", &posted, false),
            ("*", &[("systemevent", "true")], false),
            ("*", &notice, false),
            ("hub.*", &notice, true),
            ("hub.*", &impostor, false),
        ];
        for (selector, attributes, expected) in cases {
            let mut index = Index::default();
            write(&mut index, "a", json!({"types": [selector, selector]}));
            assert_eq!(index.select(&event(attributes)).len(), usize::from(expected), "{selector}");
        }
    }

    #[test]
    fn only_the_subscriptions_of_an_events_own_subject_are_tried() {
        let mut index = Index::default();
        for lane in 0..1000 {
            let filters = json!([{"all": [{"exact": {"source": "s", "subject": lane.to_string()}}]}]);
            let selects = Selects::These(from_value(json!({"types": ["t"], "filters": filters})).unwrap());
            index.apply(Indexed { lane: LaneId(lane), tenant: TenantId::stored("a"), revision: 1, selects });
        }
        let event = event(&[("subject", "7")]);
        assert_eq!((index.candidates(&event).found.len(), index.select(&event)), (1, vec![LaneId(7)]));
    }

    #[test]
    fn the_index_selects_what_trying_every_subscription_would() {
        fn filter(random: &mut fastrand::Rng) -> serde_json::Value {
            let name = ["subject", "source", "region"][random.usize(..3)];
            let texts = json!({name: random.choice(["s", "x"])});
            match random.u8(..8) {
                0 => json!({"not": filter(random)}),
                1 => json!({"any": [filter(random), filter(random)]}),
                2 => json!({"all": [filter(random), filter(random)]}),
                3 => json!({"prefix": texts}),
                _ => json!({"exact": texts}),
            }
        }
        let (mut random, mut index, mut selected) = (fastrand::Rng::with_seed(1), Index::default(), 0);
        for revision in 0..2000 {
            let filters = Vec::from_iter((0..random.u8(..3)).map(|_| filter(&mut random)));
            let (types, source) = ([random.choice(["t", "*"])], random.choice([None, Some("s"), Some("x")]));
            let selection =
                from_value(json!({"types": types, "source": source, "filters": filters})).unwrap();
            let (lane, selects) = (LaneId(random.i64(0..20)), Selects::These(selection));
            index.apply(Indexed { lane, tenant: TenantId::stored("a"), revision, selects });

            let event =
                event(&["subject", "source", "region"].map(|name| (name, ["s", "x"][random.usize(..2)])));
            let admits = |lane: &LaneId| {
                index
                    .lanes
                    .get(lane)
                    .is_some_and(|its| its.admits(&crate::subscription::cesql::FilterInput::new(&event)).0)
            };
            let expected = Vec::from_iter((0..20).map(LaneId).filter(admits));
            assert_eq!(index.select(&event), expected, "at revision {revision}");
            selected += expected.len();
        }
        assert!(selected > 2000);
    }

    #[test]
    fn selectors_that_do_not_fit_count_as_steps_too() {
        let (mut index, event) = (Index::default(), event(&[]));
        write(&mut index, "a", json!({"types": Vec::from_iter((2..1000).map(|major| format!("t@{major}")))}));
        assert!(index.candidates_within(&event, 900).is_none());
        assert!(index.candidates_within(&event, 1000).is_some_and(|found| found.found.is_empty()));
    }

    #[test]
    fn a_deletion_that_was_missed_still_ends_the_earlier_lanes() {
        let (mut index, tenant) = (Index::default(), TenantId::stored("a"));
        for lane in [1, 2] {
            index.file(
                tenant.clone(),
                LaneId(lane),
                Selects::These(from_value(json!({"types": ["t"]})).unwrap()),
            );
        }
        let made_again = Selects::Tenant {
            rules: IngestRules::default(),
            is_deleted: false,
            last_deleted_lane: LaneId(1),
        };
        index.apply(Indexed { lane: LaneId(1), tenant, revision: 9, selects: made_again });
        assert_eq!(index.select(&event(&[])), [LaneId(2)]);
    }

    #[test]
    fn a_page_that_another_reload_has_half_overtaken_is_not_the_last() {
        let written = |lane, revision| {
            let selects = Selects::These(from_value(json!({"types": ["t"]})).unwrap());
            Indexed { lane: LaneId(lane), tenant: TenantId::stored("a"), revision, selects }
        };
        // Lane 1 has revision 1 when the short page is read, and 500 when the full one is.
        let (mut index, short) = (Index::default(), || vec![written(1, 1), written(2, 2)]);
        assert!(!index.apply_page((2..).map(|lane| written(lane, lane)).take(WRITES_AT_ONCE).collect()));
        assert!(!index.apply_page(short()));

        assert!(index.apply_page(vec![written(1, 500)]));
        assert!(index.apply_page(short()) && index.select(&event(&[])).contains(&LaneId(1)));
    }

    #[test]
    fn a_write_replaces_what_the_lane_selected() {
        let mut index = Index::default();
        let mut matches = |selection| {
            write(&mut index, "a", selection);
            [&[][..], &[("tenantid", "b")]].map(|attributes| index.select(&event(attributes)).len())
        };
        assert_eq!(matches(json!({"types": ["t", "*"], "source": "s"})), [1, 0]);
        assert_eq!(matches(json!({"types": ["t"], "source": "other"})), [0, 0]);
        assert_eq!(matches(json!({"types": ["t"]})), [1, 0]);
        assert_eq!(matches(serde_json::Value::Null), [0, 0]);
    }
}
