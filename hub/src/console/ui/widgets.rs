//! The small parts that pages share. maud escapes every value, and nothing here gets around that.

use std::{fmt::Display, str::FromStr, time::Duration};

use chrono::{DateTime, Datelike, Utc};
use maud::{Markup, html};

use super::form::{Form, labelled};
pub use crate::api::prose;
use crate::{
    api::Params,
    event::indent,
    service::{Paging, Result},
};

/// How much of a payload a page shows.
const SHOWN_BYTES: usize = 256 * 1024;

pub const PAGE_ROWS: i64 = 25;

/// The page of a list that the request's `cursor` names.
pub fn paging<C: FromStr<Err: Display>>(params: &mut Params) -> Result<Paging<C>> {
    Ok(Paging { limit: PAGE_ROWS, ..params.page()? })
}

/// A path with those of the parameters that have a value.
pub fn link(path: &str, parameters: &[(&str, Option<&str>)]) -> String {
    let given = parameters.iter().filter_map(|(name, value)| Some((name, (*value)?)));
    match url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish() {
        query if query.is_empty() => path.to_owned(),
        query => format!("{path}?{query}"),
    }
}

/// A state, in the colour that goes with its word.
pub fn badge(state: impl Display) -> Markup {
    let state = state.to_string().to_lowercase().replace('_', " ");
    let tone = match &*state {
        "healthy" | "delivered" | "ready" | "accepted" | "done" | "would be sent" | "active" => "good",
        "retrying" | "paused" | "waiting" | "degraded" | "warning" | "nearing" | "unknown" | "deprecated"
        | "suspended" | "nothing matched" => "warn",
        "failing" | "failed" | "disabled" | "expired" | "down" | "refused" | "unreachable" | "error"
        | "passed" => "bad",
        _ => "plain",
    };
    html! { span.badge.(tone) { (state) } }
}

/// An enum's variant as the API spells it.
pub fn word(value: &impl serde::Serialize) -> String {
    serde_json::to_value(value).ok().and_then(|value| value.as_str().map(String::from)).unwrap_or_default()
}

pub fn time(at: DateTime<Utc>) -> Markup {
    let format =
        if at.year() == Utc::now().year() { "%b %-d, %H:%M:%S UTC" } else { "%b %-d, %Y, %H:%M:%S UTC" };
    html! { time datetime=(at.to_rfc3339()) { (at.format(format)) } }
}

/// To its largest unit.
pub fn roughly(span: Duration) -> String {
    match span.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

/// Rounded down, so that one failure in many never shows as none.
pub fn percent(share: Option<f64>) -> String {
    share.map_or("–".into(), |share| format!("{}%", (share * 1000.0).floor() / 10.0))
}

pub fn stat(name: &str, value: impl Display) -> Markup {
    html! { div { dt { (name) } dd { (value.to_string()) } } }
}

/// Bytes from outside, indented if they are JSON.
pub fn payload(bytes: &[u8]) -> Markup {
    let shown = String::from_utf8_lossy(&bytes[..bytes.len().min(SHOWN_BYTES)]);
    html! {
        pre tabindex="0" { (indent(&shown).as_deref().unwrap_or(&shown)) }
        @if bytes.len() > SHOWN_BYTES { p.quiet { "The first " (SHOWN_BYTES) " of " (bytes.len()) " bytes." } }
    }
}

/// The script draws this part again every two seconds, for as long as any part of the page is changing.
pub fn live(name: &str, is_changing: bool, part: Markup) -> Markup {
    html! { div data-live=(name) data-changing[is_changing] { (part) } }
}

/// A part of a form that most people do not need.
pub fn fold(title: &str, is_open: bool, part: Markup) -> Markup {
    html! { details.card.fold open[is_open] { summary { (title) } (part) } }
}

/// A value to take away, with a button that copies it.
pub fn copyable(label: &str, value: &str, hint: &str) -> Markup {
    html! { div.copy { (labelled(label, html! { input.secret readonly value=(value); }, hint)) button type="button" data-copy { "Copy" } } }
}

/// The form that narrows a list.
pub fn filter_bar(path: &str, controls: Markup) -> Markup {
    html! { form.inline.filters role="search" action=(path) { (controls) button { "Filter" } } }
}

/// What a list with no rows says: `otherwise`, unless it is filtered.
pub fn no_rows(path: &str, filters: &Form, otherwise: Markup) -> Markup {
    match filters.has_any() {
        true => empty("Nothing fits this filter", html! { a href=(path) { "Show them all" } }),
        false => otherwise,
    }
}

pub fn warnings<'a>(all: impl IntoIterator<Item = &'a String>) -> Markup {
    html! { @for warning in all { p.notice.warn { (prose(warning)) } } }
}

/// The controls of a form that cannot be undone. `back` is the way out.
pub fn confirmation(effect: &str, label: &str, back: &str) -> Markup {
    html! { div.card { p { (effect) } div.actions { button.danger { (label) } a.button href=(back) { "Cancel" } } } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { p { strong { (title) } } p { (advice) } } }
}

/// On a phone each row becomes a card, so each cell carries its column's name.
pub fn table<const N: usize>(columns: [&str; N], rows: impl IntoIterator<Item = [Markup; N]>) -> Markup {
    html! {
        div.scroll {
            table {
                thead { tr { @for column in columns { @if column.is_empty() { td {} } @else { th scope="col" { (column) } } } } }
                tbody {
                    @for row in rows {
                        tr { @for (column, cell) in columns.iter().zip(row) { td data-column=(column) { div { (cell) } } } }
                    }
                }
            }
        }
    }
}

pub fn pager(path: &str, filters: &Form, next: Option<&str>) -> Markup {
    let filters = filters.fields.iter().map(|(name, _)| (&**name, filters.given(name)));
    let parameters = Vec::from_iter(filters.chain([("cursor", next)]));
    html! {
        @if next.is_some() { p { a.button href=(link(path, &parameters)) rel="next" { "Next page" } } }
    }
}

pub fn age(milliseconds: Option<i64>) -> String {
    milliseconds.map_or("–".into(), |age| roughly(Duration::from_millis(age as u64)))
}

pub fn password(name: &str, placeholder: &str) -> Markup {
    html! { input type="password" name=(name) placeholder=(placeholder) autocomplete="new-password"; }
}
