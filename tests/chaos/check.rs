//! The verdict, from the producers' and the receivers' own records alone.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    fmt,
};

use crate::{load::Stream, receivers::Inbox};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Violation {
    Lost,
    /// Its data, its subject or its signature is wrong.
    Altered,
    /// It is no event of the receiver's tenant.
    Foreign,
    /// It first arrived after a later event that it should have preceded.
    Reordered,
    /// It came under another event's `webhook-id`, so a receiver would drop it as a duplicate.
    Misnamed,
    /// The tenant's usage differs from what its producers and receivers have recorded.
    Miscounted,
}

#[derive(Default)]
pub struct Report {
    pub events: usize,
    pub deliveries: usize,
    pub duplicates: usize,
    /// Each with its subscription and its event's id.
    pub violations: Vec<(Violation, String, String)>,
}

pub fn check(streams: &[Stream], inboxes: &[Inbox]) -> Report {
    let mut report =
        Report { events: streams.iter().map(|stream| stream.events.len()).sum(), ..Report::default() };
    for inbox in inboxes {
        let own = streams.iter().filter(|stream| stream.tenant == inbox.tenant).enumerate();
        let owed: HashMap<&str, _> = own
            .flat_map(|(stream, sent)| {
                sent.events.iter().enumerate().map(move |(at, event)| (&*event.id, (stream, at, event)))
            })
            .collect();
        let mut blame = |kind, id: &str| {
            report.violations.push((kind, format!("{}/{}", inbox.tenant, inbox.ordering), id.to_owned()))
        };
        let (mut seen, mut latest, mut duplicates) = (HashSet::new(), HashMap::new(), 0);
        let mut names = HashMap::new();
        for got in &inbox.requests {
            if *names.entry(&got.webhook_id).or_insert(&got.id) != &got.id {
                blame(Violation::Misnamed, &got.id);
            }
            // A request that was refused has shown its content all the same.
            let Some((stream, at, sent)) = owed.get(&*got.id).filter(|_| got.tenant == inbox.tenant) else {
                blame(Violation::Foreign, &got.id);
                continue;
            };
            if (&got.data, &got.subject, got.is_signed) != (&sent.data, &sent.subject, true) {
                blame(Violation::Altered, &got.id);
            }
            if !got.accepted {
                continue;
            }
            if !seen.insert(&*got.id) {
                duplicates += 1;
                continue;
            }
            // Only within one producer's stream is there an order to keep.
            let chain = (*stream, (inbox.ordering == "subject").then_some(&sent.subject));
            if inbox.ordering != "none"
                && !sent.is_resent
                && latest.insert(chain, *at).is_some_and(|before| before > *at)
            {
                blame(Violation::Reordered, &got.id);
            }
        }
        owed.keys().filter(|id| !seen.contains(*id)).for_each(|id| blame(Violation::Lost, id));
        report.deliveries += seen.len();
        report.duplicates += duplicates;
    }
    report
}

/// `usage` is the hub's counts for the tenant, without those that are zero.
pub fn check_usage(
    report: &mut Report,
    streams: &[Stream],
    inboxes: &[Inbox],
    tenant: &str,
    mut usage: BTreeMap<String, i64>,
) {
    let streams = Vec::from_iter(streams.iter().filter(|stream| stream.tenant == tenant));
    let events: usize = streams.iter().map(|stream| stream.events.len()).sum();
    let bytes: usize =
        streams.iter().flat_map(|stream| stream.events.iter().map(|sent| stream.bytes_of(sent))).sum();
    let inboxes = Vec::from_iter(inboxes.iter().filter(|inbox| inbox.tenant == tenant));
    let taken = |inbox: &&Inbox| {
        HashSet::<_>::from_iter(inbox.requests.iter().filter(|got| got.accepted).map(|got| &got.id)).len()
    };
    let expected = [
        ("bytes", bytes),
        ("delivered", inboxes.iter().map(taken).sum()),
        ("jobs", events * inboxes.len()),
        ("stored", events),
    ];

    // How often an event came again depends on when each fault struck.
    usage.remove("duplicates");
    if !usage.iter().map(|(name, count)| (name.as_str(), *count as usize)).eq(expected) {
        report.violations.push((
            Violation::Miscounted,
            tenant.into(),
            format!("{usage:?}, and not {expected:?}"),
        ));
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { events, deliveries, duplicates, violations } = self;
        write!(
            f,
            "{events} events, {deliveries} deliveries, {duplicates} duplicates, {} violations",
            violations.len()
        )?;
        violations
            .iter()
            .take(20)
            .try_for_each(|(kind, subscription, id)| write!(f, "\n  {kind:?}: {id} at {subscription}"))
    }
}
