//! How the text of a query parameter is read. A query's struct names one of these on each field, and the same
//! struct describes the parameters in the OpenAPI document.

use std::{fmt::Display, str::FromStr};

use chrono::{DateTime, Utc};
use serde::{Deserialize, Deserializer, de::Error};

use crate::{config::Setting, time::moment::Moment};

const DEFAULT_LIMIT: i64 = 20;
const MAX_LIMIT: i64 = 200;

/// Trims the text, and takes an empty one for none.
pub fn parse<T: FromStr<Err: Display>>(text: &str) -> Result<Option<T>, String> {
    match text.trim() {
        "" => Ok(None),
        text if text.contains(char::is_control) => Err("contains a control character".into()),
        text => text.parse::<T>().map(Some).map_err(|error| error.to_string()),
    }
}

/// As [`parse`], for an event's attribute, in which spaces count.
pub fn parse_exact(text: &str) -> Result<Option<String>, String> {
    Ok(parse::<String>(text)?.map(|_| text.to_owned()))
}

fn read<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Result<T, D::Error> {
    parse(&String::deserialize(from)?).map_err(Error::custom)
}

/// A filter's empty value, as from a variable that is not set, must not select everything.
fn refuse_empty<T, E: Error>(value: Option<T>) -> Result<Option<T>, E> {
    value.map(Some).ok_or_else(|| E::custom("is empty"))
}

pub fn trimmed<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Option<T>, D::Error> {
    read(from, parse)
}

pub fn not_empty<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(
    from: D,
) -> Result<Option<T>, D::Error> {
    refuse_empty(trimmed(from)?)
}

pub fn exact<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    read(from, parse_exact)
}

pub fn exact_not_empty<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    refuse_empty(exact(from)?)
}

/// For text that may have several lines.
pub fn lines<'de, D: Deserializer<'de>>(from: D) -> Result<Option<String>, D::Error> {
    read(from, |text| Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty())))
}

pub fn switch<'de, D: Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    read(from, |text| parse::<String>(text)?.map(|text| <bool as Setting>::parse(&text)).transpose())
}

/// As [`switch`], but a bare name turns it on. Whoever writes `?dry_run` does not mean to change anything.
pub fn flag<'de, D: Deserializer<'de>>(from: D) -> Result<Option<bool>, D::Error> {
    Ok(switch(from)?.or(Some(true)))
}

/// An offset's `+` arrives as a space unless it was escaped.
pub fn moment<'de, D: Deserializer<'de>>(from: D) -> Result<Option<DateTime<Utc>>, D::Error> {
    let moment = read(from, |text| parse(text).or_else(|_| parse(&text.trim().replace(' ', "+"))))?;
    Ok(moment.map(|Moment(at)| at))
}

pub fn sequence<'de, D: Deserializer<'de>>(from: D) -> Result<Option<i64>, D::Error> {
    trimmed(from).map_err(|_| Error::custom("must be a sequence, such as a page's `next`"))
}

pub fn place<'de, D: Deserializer<'de>>(from: D) -> Result<Option<std::num::NonZeroUsize>, D::Error> {
    not_empty(from).map_err(|_| Error::custom("must be a whole number, from 1"))
}

pub fn cursor<'de, D: Deserializer<'de>, T: FromStr<Err: Display>>(from: D) -> Result<Option<T>, D::Error> {
    trimmed(from).map_err(|_| Error::custom("must be a page's `next_cursor`"))
}

pub fn limit<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    let limit = trimmed(from).ok().map(|limit| limit.unwrap_or(DEFAULT_LIMIT));
    let limit = limit.filter(|limit| (1..=MAX_LIMIT).contains(limit));
    limit.ok_or_else(|| Error::custom(format!("must be from 1 to {MAX_LIMIT}")))
}

pub fn default_limit() -> i64 {
    DEFAULT_LIMIT
}
