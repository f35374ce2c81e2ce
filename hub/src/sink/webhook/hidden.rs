//! What a receiver may quote in its response, and the history may not show.

use aho_corasick::{AhoCorasick, AhoCorasickKind, MatchKind};
use url::Position;

use crate::{
    plugin::Exchange,
    subscription::{self, Link, Masks, SECRET, SECRET_WORD_BYTES},
};

/// The secrets of one webhook.
pub struct SinkSecrets {
    /// Finds the parts of a secret URL, or of any other's query.
    url_parts: Option<AhoCorasick>,
    /// Finds the long words in the values of the subscription's own headers.
    header_words: Option<AhoCorasick>,
    /// A transform may have put its own in the body.
    of_transforms: Masks,
}

impl SinkSecrets {
    pub fn of(sink: &subscription::Webhook, transforms: &[Link]) -> Self {
        Self {
            url_parts: secret_parts(sink),
            header_words: header_words(sink),
            of_transforms: Masks::of(transforms),
        }
    }
}

/// The secrets of one request.
pub struct Secrets<'a> {
    pub sink: &'a SinkSecrets,
    pub token: Option<&'a str>,
    pub plugins: Option<&'a Exchange>,
}

impl Secrets<'_> {
    pub fn is_empty(&self) -> bool {
        let SinkSecrets { url_parts, header_words, of_transforms } = self.sink;
        url_parts.is_none()
            && header_words.is_none()
            && of_transforms.is_empty()
            && self.token.is_none()
            && self.plugins.is_none()
    }

    pub fn hide_in(&self, mut body: Vec<u8>) -> Vec<u8> {
        if let Some(token) = self.token {
            body = String::from_utf8_lossy(&body).replace(token, SECRET).into();
        }
        if let Some(plugins) = self.plugins {
            body = plugins.hide_in(String::from_utf8_lossy(&body).into()).into();
        }
        if !self.sink.of_transforms.is_empty() {
            body = self.sink.of_transforms.hide_in(String::from_utf8_lossy(&body).into()).into();
        }
        for words in [&self.sink.header_words, &self.sink.url_parts].into_iter().flatten() {
            body = words.replace_all_bytes(&body, &vec![SECRET; words.patterns_len()]);
        }
        body
    }
}

/// The whole of what is secret comes first, and then its long words, which a quote has however it is escaped.
fn secret_parts(sink: &subscription::Webhook) -> Option<AhoCorasick> {
    let url = &sink.url;
    let whole = match sink.secret_url {
        true => vec![&url[Position::BeforePath..], url.path()],
        false => Vec::from_iter(url.query().filter(|query| query.len() > 2)),
    };
    let words = whole.first()?.split(|c: char| !c.is_ascii_alphanumeric() && !"-_".contains(c));
    let words = Vec::from_iter(words.filter(|word| word.len() >= SECRET_WORD_BYTES));
    // A receiver may quote one value of the query, as it was sent or as it read it.
    let sent = url
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .map(|part| part.split_once('=').map_or(part, |(_, value)| value));
    let read = Vec::from_iter(url.query_pairs().map(|(_, value)| value));
    let values =
        sent.chain(read.iter().map(|value| &**value)).filter(|value| value.len() >= SECRET_WORD_BYTES);
    matcher_of(whole.into_iter().filter(|text| text.len() > 1).chain(words).chain(values).collect())
}

fn header_words(sink: &subscription::Webhook) -> Option<AhoCorasick> {
    let words = sink.headers.values().flat_map(|value| value.split(' '));
    matcher_of(words.filter(|word| word.len() >= SECRET_WORD_BYTES).collect())
}

/// The kind of matcher is the smallest, since there may be one for each of thousands of subscriptions.
fn matcher_of(words: Vec<&str>) -> Option<AhoCorasick> {
    let mut matcher = AhoCorasick::builder();
    matcher
        .kind(Some(AhoCorasickKind::ContiguousNFA))
        .prefilter(false)
        .match_kind(MatchKind::LeftmostLongest);
    (!words.is_empty()).then(|| matcher.build(words).expect("a sink is too small to exceed its limits"))
}
