//! One page of a list.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::{IntoParams, ToSchema};

use super::parameter;

/// Which page of a list is wanted. Each list has its own type of cursor.
#[derive(Deserialize, IntoParams)]
#[serde(bound = "C: FromStr<Err: fmt::Display>")]
#[into_params(parameter_in = Query)]
pub struct Paging<C = String> {
    /// The previous page's `next_cursor`.
    #[serde(default, deserialize_with = "parameter::cursor")]
    #[param(value_type = Option<String>)]
    pub cursor: Option<C>,
    #[serde(default = "parameter::default_limit", deserialize_with = "parameter::limit")]
    #[param(value_type = Option<i64>, minimum = 1, maximum = 200, default = 20)]
    pub limit: i64,
}

impl<C> Paging<C> {
    pub fn first(limit: i64) -> Self {
        Self { cursor: None, limit }
    }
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

/// A cursor of several parts, in a form that needs no escaping in a URL.
#[derive(Default)]
pub struct Opaque<T>(pub T);

impl<T: Serialize> fmt::Display for Opaque<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BASE64_URL_SAFE_NO_PAD.encode(serde_json::to_vec(&self.0).map_err(|_| fmt::Error)?))
    }
}

impl<T: DeserializeOwned> FromStr for Opaque<T> {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let json = BASE64_URL_SAFE_NO_PAD.decode(text).ok();
        json.and_then(|json| serde_json::from_slice(&json).ok()).map(Self).ok_or("is not a cursor")
    }
}
