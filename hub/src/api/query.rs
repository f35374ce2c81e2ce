//! Path and query parameters.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use axum::extract::{FromRequestParts, RawPathParams};
use http::{Uri, request::Parts};
use serde::de::{
    DeserializeOwned,
    value::{self, MapDeserializer},
};

use crate::service::{Error, Paging, Result, parameter};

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

    /// The parameters that a struct declares. It passes over any others.
    pub fn query<T: DeserializeOwned>(&self) -> Result<T> {
        let pairs = self.query.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        serde_path_to_error::deserialize(MapDeserializer::<_, value::Error>::new(pairs))
            .map_err(|error| Error::invalid(&error.path().to_string(), error.inner()))
    }

    /// One parameter of a console's page. An empty value is an absent one.
    pub fn take<T: FromStr<Err: Display>>(&mut self, name: &str) -> Result<Option<T>> {
        let text = self.query.remove(name).unwrap_or_default();
        parameter::parse(&text).map_err(|why| Error::invalid(name, why))
    }

    /// As [`Self::take`], for an event's attribute, in which spaces count.
    pub fn take_exact(&mut self, name: &str) -> Result<Option<String>> {
        let text = self.query.remove(name).unwrap_or_default();
        parameter::parse_exact(&text).map_err(|why| Error::invalid(name, why))
    }

    /// The `cursor` and `limit` of a list.
    pub fn page<C: FromStr<Err: Display>>(&self) -> Result<Paging<C>> {
        self.query()
    }
}
