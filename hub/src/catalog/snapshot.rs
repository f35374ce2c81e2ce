//! The catalog as one replica holds it in memory. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    ops::Bound,
    sync::Arc,
};

use super::check::{Checker, Violation};
use crate::{
    event::{Event, RESERVED_PREFIX, TYPE_PREFIX},
    store::catalog::manifests::LiveEntry,
    subscription::{Converters, Rules, Selector},
};

const TOPIC_PREFIX: &str = "lerian.streaming.";

const MAX_WARNINGS: usize = 10;

/// The search for the nearest name compares this many names, by this many of their last characters.
const COMPARED_NAMES: usize = 5000;
const COMPARED_CHARS: usize = 48;

/// One source's live entries.
#[derive(Default)]
pub struct Producer {
    pub digest: Vec<u8>,
    /// The major versions that the source declares, under each name that a selector could use.
    names: BTreeMap<String, Vec<u32>>,
    /// What tenants can subscribe to.
    offers: Vec<Offer>,
    /// The entries that have examples, without their schemas.
    pub(super) with_examples: Vec<LiveEntry>,
    topics: BTreeSet<String>,
    /// The topics that its entries name outright, each with its form for the entry's major version.
    named_topics: BTreeSet<[String; 2]>,
    /// By event key.
    checkers: HashMap<String, Vec<(u32, Checker)>>,
}

#[derive(Clone)]
struct Offer {
    names: [String; 3],
    major: u32,
    deprecated: bool,
}

/// Each name that a selector could use for the entry.
pub(super) fn names_of(source: &str, key: &str) -> [String; 3] {
    [key.into(), format!("{TYPE_PREFIX}{source}.{key}"), format!("{TYPE_PREFIX}{key}")]
}

/// Whether a tenant under these rules may know of the entry.
pub fn is_offered(entry: &LiveEntry, rules: &Rules) -> bool {
    rules.allows_type(&names_of(&entry.source, &entry.event_key), entry.major as u32)
}

impl Producer {
    fn offer(&mut self, offer: Offer) {
        offer.names.iter().for_each(|name| self.names.entry(name.clone()).or_default().push(offer.major));
        self.offers.push(offer);
    }

    pub fn add(&mut self, entry: &LiveEntry, checker: Option<Checker>) {
        let (LiveEntry { source, event_key: key, .. }, major) = (entry, entry.major as u32);
        if !entry.is_system {
            self.offer(Offer { names: names_of(source, key), major, deprecated: entry.deprecated });
            let has_examples = !entry.examples.is_empty();
            self.with_examples.extend(has_examples.then(|| LiveEntry { schema: None, ..entry.clone() }));
        }
        let version = if major > 1 { format!(".v{major}") } else { String::new() };
        let topics = match &entry.topic {
            Some(topic) => [topic.clone(), format!("{topic}{version}")],
            None => [format!("{TOPIC_PREFIX}{source}"), format!("{TOPIC_PREFIX}{key}{version}")],
        };
        self.named_topics.extend(entry.topic.is_some().then(|| topics.clone()));
        self.topics.extend(topics);
        if let Some(checker) = checker {
            self.checkers.entry(key.clone()).or_default().push((major, checker));
        }
    }

    /// Also offers the lower majors that converters make of those which it declares.
    pub fn add_converted<T>(&mut self, source: &str, converters: &Converters<T>) {
        for Offer { names, major, deprecated } in self.offers.clone() {
            for major in converters.majors_from(source, &names[0], major) {
                if !self.names[&names[0]].contains(&major) {
                    self.offer(Offer { names: names.clone(), major, deprecated });
                }
            }
        }
    }

    /// The majors of every name that the selector's name matches.
    fn majors<'a>(&'a self, Selector { name, wildcard, .. }: &'a Selector) -> impl Iterator<Item = u32> {
        let from = self.names.range::<str, _>((Bound::Included(name.as_str()), Bound::Unbounded));
        let matching =
            from.take_while(move |(known, _)| *known == name || (*wildcard && known.starts_with(name)));
        matching.flat_map(|(_, majors)| majors).copied()
    }
}

#[derive(Default)]
pub struct Snapshot {
    pub producers: BTreeMap<String, Arc<Producer>>,
}

impl Snapshot {
    /// An event of a source that has no schemas costs one look-up and no allocation.
    pub fn checker(&self, event: &Event) -> Option<&Checker> {
        let checkers =
            &self.producers.get(event.source()).filter(|producer| !producer.checkers.is_empty())?.checkers;
        let (major, mut all) =
            (event.major()?, event.catalog_keys().filter_map(|key| checkers.get(&*key)).flatten());
        all.find(|(of, _)| *of == major).map(|(_, found)| found)
    }

    /// Checks the event against its schema. It blocks, for longer the larger the event is.
    pub fn check(&self, event: &Event) -> Result<(), Violation> {
        self.checker(event).map_or(Ok(()), |checker| checker.check(event))
    }

    pub fn is_empty(&self) -> bool {
        self.producers.values().all(|producer| producer.topics.is_empty())
    }

    pub fn has_topic(&self, topic: &str) -> bool {
        self.producers.values().any(|producer| producer.topics.contains(topic))
    }

    /// Each source with a topic that its manifest names and that is not read. A manifest that names none may be
    /// that of a producer which uses HTTP.
    pub fn unread_topics(&self, is_read: impl Fn(&str) -> bool) -> impl Iterator<Item = (String, String)> {
        let mut unread = BTreeSet::new();
        for (source, producer) in &self.producers {
            let missed =
                producer.named_topics.iter().filter(|forms| !forms.iter().any(|topic| is_read(topic)));
            unread.extend(missed.map(|[topic, _]| (source.clone(), topic.clone())));
        }
        unread.into_iter()
    }

    /// The producer of this source, or all of them.
    fn of<'a>(&'a self, source: Option<&'a str>) -> impl Iterator<Item = &'a Producer> {
        let bound = source.map_or(Bound::Unbounded, Bound::Included);
        self.producers.range::<str, _>((bound, bound)).map(|(_, producer)| &**producer)
    }

    /// Whether this source can still give the event in this major.
    pub fn offers(&self, event: &Event, major: u32) -> bool {
        let Some(producer) = self.producers.get(event.source()) else { return false };
        event
            .catalog_keys()
            .any(|key| producer.names.get(&*key).is_some_and(|majors| majors.contains(&major)))
    }

    /// An event key that a selector asks for in one major, and that is offered only in higher ones which no selector
    /// takes. It comes with that major, and the lowest that is offered.
    pub fn out_of_reach(
        &self,
        types: &[Selector],
        source: Option<&str>,
        rules: &Rules,
    ) -> Option<(&str, u32, u32)> {
        let is_taken = |offer: &Offer, major| {
            types.iter().any(|selector| offer.names.iter().any(|name| selector.matches(name, Some(major))))
        };
        for (selector, wanted) in types.iter().filter_map(|selector| Some((selector, selector.major?))) {
            for producer in
                self.producers.iter().filter(|it| source.is_none_or(|source| it.0 == source)).map(|it| it.1)
            {
                if !producer.majors(selector).any(|major| major > wanted) {
                    continue;
                }
                let is_named =
                    |offer: &&Offer| offer.names.iter().any(|name| selector.matches(name, Some(wanted)));
                let found =
                    producer.offers.iter().filter(|offer| offer.major > wanted).filter(is_named).find(
                        |offer| {
                            let mut majors = producer.names[&offer.names[0]].iter();
                            majors.all(|major| *major >= offer.major && !is_taken(offer, *major))
                                && rules.allows_type(&offer.names, wanted)
                        },
                    );
                if let Some(offer) = found {
                    return Some((&offer.names[0], wanted, offer.major));
                }
            }
        }
        None
    }

    /// Whether a selector asks for something that no live entry offers. A bare `*` asks for nothing in
    /// particular, and the hub's own events are in no manifest.
    pub fn lacks(&self, selector: &Selector, source: Option<&str>) -> bool {
        let is_everything = selector.name.is_empty() && selector.major.is_none() && source.is_none();
        let mut majors = self.of(source).flat_map(|producer| producer.majors(selector));
        !is_everything
            && !selector.name.starts_with(RESERVED_PREFIX)
            && !majors.any(|major| selector.major.is_none_or(|wanted| wanted == major))
    }

    /// What to tell a tenant under these rules that saves these selectors.
    pub fn warnings(&self, types: &[Selector], source: Option<&str>, rules: &Rules) -> Vec<String> {
        let offered = rules.types.as_ref().map(|_| self.offered_under(rules));
        let offered = offered.as_ref().unwrap_or(self);
        let deprecated =
            types.iter().filter(|selector| offered.is_deprecated(selector, source)).take(MAX_WARNINGS);
        let deprecated =
            deprecated.map(|selector| format!("`{selector}` is deprecated: its producer means to remove it"));
        offered.unknown(types, source).into_iter().chain(deprecated).collect()
    }

    /// Just the names that such a tenant may know of.
    fn offered_under(&self, rules: &Rules) -> Self {
        let restricted = |(source, all): (&String, &Arc<Producer>)| {
            let mut producer = Producer::default();
            let allowed = all.offers.iter().filter(|offer| rules.allows_type(&offer.names, offer.major));
            allowed.for_each(|offer| producer.offer(offer.clone()));
            (source.clone(), producer.into())
        };
        Self { producers: self.producers.iter().map(restricted).collect() }
    }

    /// Whether the selector matches something, and only what is deprecated.
    fn is_deprecated(&self, selector: &Selector, source: Option<&str>) -> bool {
        let offers = self.of(source).flat_map(|producer| &producer.offers);
        let is_matched =
            |offer: &&Offer| offer.names.iter().any(|name| selector.matches(name, Some(offer.major)));
        let mut matched = offers.filter(is_matched).peekable();
        !selector.name.is_empty() && matched.peek().is_some() && matched.all(|offer| offer.deprecated)
    }

    /// Warns of the selectors that match nothing. An empty catalog gives no warnings.
    fn unknown(&self, types: &[Selector], source: Option<&str>) -> Vec<String> {
        let offering = || self.producers.iter().filter(|(_, producer)| !producer.names.is_empty());
        if offering().next().is_none() {
            return Vec::new();
        }
        let lacking = types.iter().filter(|selector| self.lacks(selector, source));
        if let Some(source) = source.filter(|source| offering().all(|(known, _)| known != source)) {
            let near = nearest(source, offering().map(|(known, _)| known.as_str())).unwrap_or_default();
            let warning = format!("the source `{source}` is not in the catalog; the nearest is `{near}`");
            return lacking.take(1).map(|_| warning.clone()).collect();
        }
        let warning = |selector: &Selector| {
            if let Some(source) = source.filter(|_| !self.lacks(selector, None)) {
                return format!(
                    "`{selector}` comes from another source than `{source}`, so none will arrive"
                );
            }
            let near = self.suggestion(selector, source);
            format!("`{selector}` is not in the catalog; the nearest is `{near}`")
        };
        lacking.take(MAX_WARNINGS).map(warning).collect()
    }

    /// The nearest selector of the same form that matches something in the catalog.
    fn suggestion(&self, asked: &Selector, source: Option<&str>) -> Selector {
        let is_type = |name: &str| name.starts_with("studio.");
        let names = self.of(source).flat_map(|producer| producer.names.keys());
        let names =
            names.filter(|name| is_type(name) == is_type(&asked.name)).map(|name| match asked.wildcard {
                true => &name[..name.rfind('.').map_or(0, |dot| dot + 1)],
                false => name.as_str(),
            });
        let mut near = asked.clone();
        if self.lacks(&Selector { major: None, ..asked.clone() }, source) {
            near.name = nearest(&asked.name, names).unwrap_or_default().to_owned();
        }
        let majors = || self.of(source).flat_map(|producer| producer.majors(&near));
        let major = asked.major.and_then(|wanted| majors().min_by_key(|major| major.abs_diff(wanted)));
        Selector { major, ..near }
    }
}

fn nearest<'a>(asked: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let ending = |name: &str| name.to_lowercase().chars().rev().take(COMPARED_CHARS).collect::<String>();
    let asked = ending(asked);
    known.take(COMPARED_NAMES).min_by_key(|name| strsim::levenshtein(&asked, &ending(name)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn catalog() -> Snapshot {
        let mut snapshot = Snapshot::default();
        for (source, entries) in [
            ("ledger", &[("transaction.posted", 1), ("transaction.posted", 2), ("balance.changed", 1)][..]),
            ("cards", &[("card.issued", 2)]),
        ] {
            let mut producer = Producer::default();
            for (key, major) in entries {
                let entry = LiveEntry {
                    source: source.into(),
                    event_key: (*key).into(),
                    major: *major,
                    ..Default::default()
                };
                producer.add(&entry, None);
            }
            snapshot.producers.insert(source.into(), producer.into());
        }
        snapshot
    }

    #[test]
    fn a_selector_that_nothing_offers_gets_the_nearest_that_is() {
        for (selector, source, near) in [
            ("transaction.posted@2", None, None),
            ("studio.lerian.ledger.transaction.posted", Some("ledger"), None),
            ("studio.lerian.card.issued", None, None),
            ("studio.lerian.ledger.*@2", None, None),
            ("*", None, None),
            ("hub.subscription.disabled", Some("hub"), None),
            ("Transaction.Posted", None, Some("transaction.posted")),
            ("transaction.posted@3", None, Some("transaction.posted@2")),
            ("cards.issued@1", None, Some("card.issued@2")),
            ("balances.*", None, Some("balance.*")),
            ("*@7", None, Some("*@2")),
            ("studio.lerian.ledger.balance.change", None, Some("studio.lerian.ledger.balance.changed")),
            // It comes from another source, and the warning names the one that was asked for.
            ("balance.changed", Some("cards"), Some("cards")),
            ("*", Some("Ledger"), Some("ledger")),
        ] {
            let warnings = catalog().unknown(&[selector.parse().unwrap()], source);
            let suggested = warnings.first().map(|warning| warning.rsplit('`').nth(1).unwrap());
            assert_eq!(suggested, near, "{selector}");
        }
        assert!(Snapshot::default().unknown(&["a.b".parse().unwrap()], None).is_empty());
    }

    #[test]
    fn an_entry_that_names_no_topic_has_the_conventional_ones() {
        let has = |topic| catalog().has_topic(&format!("lerian.streaming.{topic}"));
        assert_eq!(["ledger", "card.issued.v2", "card.issued", "fees"].map(has), [true, true, false, false]);
    }
}
