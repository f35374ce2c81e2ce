//! Which topics a consumer follows, and in which group.

use std::{collections::BTreeSet, fmt, sync::Arc};

use parking_lot::Mutex;

use super::Status;
use crate::config::{Config, named_topics};

#[derive(Clone, Copy)]
pub enum Kind {
    Events,
    DeadLetters,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Events => "topics",
            Self::DeadLetters => "dead letters",
        })
    }
}

pub struct Following {
    pub(super) kind: Kind,
    pub(super) config: Arc<Config>,
    pub(super) group: String,
    pub(super) status: Arc<Mutex<Status>>,
}

impl Following {
    pub fn new(kind: Kind, config: &Arc<Config>, status: &Arc<Mutex<Status>>) -> Self {
        let group = match kind {
            Kind::Events => config.events_group(),
            Kind::DeadLetters => config.dead_letters_group(),
        };
        Self { kind, config: config.clone(), group, status: status.clone() }
    }

    pub(super) fn wants(&self, topic: &str) -> bool {
        match self.kind {
            Kind::Events => self.config.is_events_topic(topic),
            Kind::DeadLetters => self.config.is_dead_letters_topic(topic),
        }
    }

    /// The topics that it knows by name, whether or not they are among those that the broker lists.
    pub(super) fn expected<'a>(&self, listed: impl Iterator<Item = &'a str>) -> BTreeSet<String> {
        let Config { kafka, dead_letters, .. } = &*self.config;
        match self.kind {
            Kind::Events => named_topics(&kafka.topics).cloned().collect(),
            Kind::DeadLetters => {
                let events = listed.filter(|topic| self.config.is_events_topic(topic));
                let beside = events.map(|topic| format!("{topic}.dlq")).filter(|topic| self.wants(topic));
                beside.chain(named_topics(&dead_letters.topics).cloned()).collect()
            }
        }
    }
}
