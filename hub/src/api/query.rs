//! Path and query parameters.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use axum::extract::{FromRequestParts, RawPathParams};
use chrono::{DateTime, Utc};
use http::{Uri, request::Parts};

use crate::{
    service::{Error, Paging, Result},
    time::moment::Moment,
};

const DEFAULT_LIMIT: i64 = 20;
const MAX_LIMIT: i64 = 200;

/// A request's parameters. Those that its route does not have were refused by `declared::check`.
pub struct Params {
    path: BTreeMap<String, String>,
    query: BTreeMap<String, String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path =
            RawPathParams::from_request_parts(parts, state).await.map_err(|_| Error::not_found("route"))?;
        let path = path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Ok(Self { path, query: query_of(&parts.uri)? })
    }
}

/// Each parameter's value, by its name in lower case.
pub(super) fn query_of(uri: &Uri) -> Result<BTreeMap<String, String>> {
    let mut query = BTreeMap::new();
    for (name, value) in url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()) {
        let name = name.trim().to_ascii_lowercase();
        if query.get(&name).is_some_and(|earlier| *earlier != value) {
            return Err(Error::invalid(&name, "is given twice, and takes one value"));
        }
        query.insert(name, value.into_owned());
    }
    Ok(query)
}

impl Params {
    /// A segment that cannot be parsed is a 404, as if no `what` had that name.
    pub fn path<T: FromStr>(&self, name: &str, what: &str) -> Result<T> {
        self.path.get(name).and_then(|text| text.trim().parse().ok()).ok_or_else(|| Error::not_found(what))
    }

    pub fn subscription(&self) -> Result<uuid::Uuid> {
        self.path("id", "subscription")
    }

    pub fn has(&self, name: &str) -> bool {
        self.query.contains_key(name)
    }

    /// An empty value is an absent one.
    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        let text = self.query.remove(name).unwrap_or_default();
        match text.trim() {
            "" => Ok(None),
            text if text.contains(char::is_control) => {
                Err(Error::invalid(name, "contains a control character"))
            }
            text => text.parse().map(Some).map_err(|error| Error::invalid(name, error)),
        }
    }

    /// For a filter whose empty value, as from a variable that is not set, must not select everything.
    pub fn take_unless_empty<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        match (self.has(name), self.take(name)?) {
            (true, None) => Err(Error::invalid(name, "is empty")),
            (_, value) => Ok(value),
        }
    }

    /// As [`Self::take`], for an event's attribute, in which spaces count.
    pub fn take_exact(&mut self, name: &str) -> Result<Option<String>> {
        let exact = self.query.get(name).cloned();
        Ok(self.take::<String>(name)?.and(exact))
    }

    /// As [`Self::take_exact`], but an empty value is refused, as by [`Self::take_unless_empty`].
    pub fn take_exact_unless_empty(&mut self, name: &str) -> Result<Option<String>> {
        let exact = self.query.get(name).cloned();
        Ok(self.take_unless_empty::<String>(name)?.and(exact))
    }

    /// As [`Self::take`], for text that may have several lines.
    pub fn take_text(&mut self, name: &str) -> Option<String> {
        self.query.remove(name).map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
    }

    /// An offset's `+` arrives as a space unless it was escaped.
    pub fn moment(&mut self, name: &str) -> Result<Option<DateTime<Utc>>> {
        let parse =
            |text: String| text.parse().or_else(|_| text.replace(' ', "+").parse()).map(|Moment(at)| at);
        self.take(name)?.map(parse).transpose().map_err(|why| Error::invalid(name, why))
    }

    /// The `cursor` and `limit` of a list.
    pub fn page<C: FromStr<Err: Display>>(&mut self) -> Result<Paging<C>> {
        let cursor =
            self.take("cursor").map_err(|_| Error::invalid("cursor", "must be a page's `next_cursor`"))?;
        Ok(Paging { cursor, limit: self.limit()? })
    }

    pub fn limit(&mut self) -> Result<i64> {
        let limit = self.take("limit").ok().map(|limit| limit.unwrap_or(DEFAULT_LIMIT));
        let limit = limit.filter(|limit| (1..=MAX_LIMIT).contains(limit));
        limit.ok_or_else(|| Error::invalid("limit", format!("must be from 1 to {MAX_LIMIT}")))
    }
}
