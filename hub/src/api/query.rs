//! Path and query parameters, and pages.

use std::{collections::BTreeMap, fmt::Display, str::FromStr};

use axum::extract::{FromRequestParts, RawPathParams};
use http::request::Parts;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Problem, Result};

const DEFAULT_LIMIT: i64 = 20;
const MAX_LIMIT: i64 = 200;

/// A request's parameters. A handler takes those it knows, and [`Params::finish`] refuses the rest.
pub struct Params {
    path: BTreeMap<String, String>,
    query: BTreeMap<String, String>,
}

impl<S: Send + Sync> FromRequestParts<S> for Params {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path =
            RawPathParams::from_request_parts(parts, state).await.map_err(|_| Problem::not_found("route"))?;
        let query = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        Ok(Self {
            path: path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            query: query
                .map(|(name, value)| (name.trim().to_ascii_lowercase(), value.into_owned()))
                .collect(),
        })
    }
}

impl Params {
    /// A segment that cannot name a `what` names none.
    pub fn path<T: FromStr>(&self, name: &str, what: &str) -> Result<T> {
        self.path.get(name).and_then(|text| text.trim().parse().ok()).ok_or_else(|| Problem::not_found(what))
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
                Err(Problem::invalid(name, "contains a control character"))
            }
            text => text.parse().map(Some).map_err(|error| Problem::invalid(name, error)),
        }
    }

    /// The `cursor` and `limit` of a list.
    pub fn page<C: FromStr<Err: Display>>(&mut self) -> Result<(Option<C>, i64)> {
        let cursor =
            self.take("cursor").map_err(|_| Problem::invalid("cursor", "must be a page's `next_cursor`"))?;
        Ok((cursor, self.limit()?))
    }

    pub fn limit(&mut self) -> Result<i64> {
        let limit = self.take("limit").ok().map(|limit| limit.unwrap_or(DEFAULT_LIMIT));
        let limit = limit.filter(|limit| (1..=MAX_LIMIT).contains(limit));
        limit.ok_or_else(|| Problem::invalid("limit", format!("must be from 1 to {MAX_LIMIT}")))
    }

    pub fn finish(&self) -> Result<()> {
        self.query
            .keys()
            .next()
            .map_or(Ok(()), |name| Err(Problem::invalid(name, "is not a parameter of this route")))
    }
}

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
#[expect(dead_code, reason = "it only describes what `Params::page` takes")]
pub struct Paging {
    /// The previous page's `next_cursor`.
    cursor: Option<String>,
    #[param(minimum = 1, maximum = 200, default = 20)]
    limit: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Null on the last page.
    #[schema(required)]
    pub next_cursor: Option<String>,
}

impl<T> Page<T> {
    /// From rows that were read with `limit + 1`: the extra one only shows that there is another page.
    pub fn of<R, C: ToString>(
        mut rows: Vec<R>,
        limit: i64,
        cursor: impl Fn(&R) -> C,
        view: impl Fn(R) -> T,
    ) -> Self {
        let has_more = rows.len() as i64 > limit;
        rows.truncate(limit as usize);
        let next_cursor = rows.last().filter(|_| has_more).map(|last| cursor(last).to_string());
        Self { items: rows.into_iter().map(view).collect(), next_cursor }
    }
}
