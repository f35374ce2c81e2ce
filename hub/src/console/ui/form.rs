//! A form's values, and the controls that show them.

use std::{str::FromStr, sync::Arc};

use axum::extract::{FromRequest, Request};
use chrono::{DateTime, NaiveDateTime, TimeDelta, Utc};
use maud::{Markup, html};

use crate::{
    api::{
        Params,
        body::{self, BodyLimit},
        prose,
    },
    service::{Error, Result, Services},
    subscription::MAX_DOCUMENT_BYTES,
    time::{duration::Span, moment::Moment},
};

const MAX_FIELDS: usize = 10_000;

/// How a browser writes a `datetime-local`.
pub const MINUTE: &str = "%Y-%m-%dT%H:%M";

#[derive(Clone, Default)]
pub struct Form {
    pub fields: Vec<(String, String)>,
}

impl FromRequest<Arc<Services>> for Form {
    type Rejection = Error;

    async fn from_request(mut request: Request, app: &Arc<Services>) -> Result<Self> {
        // A browser may spell each byte of a document or of a script in three.
        let limit =
            BodyLimit { what: "a form", bytes: 3 * MAX_DOCUMENT_BYTES.max(app.config.plugins.file_bytes) };
        let (body, mut form) = (body::read(app, &mut request, limit).await?, Self::default());
        for (name, value) in url::form_urlencoded::parse(&body.bytes) {
            if form.fields.len() == MAX_FIELDS {
                return Err(Error::invalid("", format!("a form may have {MAX_FIELDS} fields at most")));
            }
            form.add(&name, value);
        }
        Ok(form)
    }
}

impl Form {
    /// A form that shows these values.
    pub fn of(values: &[(&str, Option<&str>)]) -> Self {
        let mut form = Self::default();
        values.iter().for_each(|(name, value)| form.add(name, value.unwrap_or_default()));
        form
    }

    /// The filters of a list, from the query.
    pub fn of_query(params: &mut Params, names: &[&str]) -> Result<Self> {
        let value = |name: &&str| Ok((name.to_string(), params.take_exact(name)?.unwrap_or_default()));
        Ok(Self { fields: names.iter().map(value).collect::<Result<_>>()? })
    }

    /// Trimmed, and empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.exact(name).trim()
    }

    pub fn exact(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    /// With its spaces, as an event's attribute needs.
    pub fn given_exactly(&self, name: &str) -> Option<String> {
        self.given(name).map(|_| self.exact(name).to_owned())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    pub fn has_any(&self) -> bool {
        self.fields.iter().any(|(_, value)| !value.trim().is_empty())
    }

    pub fn parsed<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<Option<T>> {
        self.given(name).map(|text| text.parse().map_err(|why| Error::invalid(name, why))).transpose()
    }

    /// Whether any of these texts has what is searched for, in any case.
    pub fn finds<'a>(&self, texts: impl IntoIterator<Item = &'a str>) -> bool {
        let wanted = self.get("q").to_lowercase();
        wanted.is_empty() || texts.into_iter().any(|text| text.to_lowercase().contains(&wanted))
    }

    /// A choice among words, or of any.
    pub fn one_of<'a>(&self, name: &str, label: &str, words: impl IntoIterator<Item = &'a str>) -> Markup {
        self.choice(
            name,
            label,
            &Vec::from_iter([("", "any")].into_iter().chain(words.into_iter().map(|word| (word, word)))),
        )
    }

    pub fn duration(&self, name: &str) -> Result<Option<Span>> {
        self.given(name).map(|text| duration(text).map_err(|why| Error::invalid(name, why))).transpose()
    }

    /// A range takes in the whole of the minute that it ends with.
    pub fn range(&self) -> Result<[Option<DateTime<Utc>>; 2]> {
        Ok([self.moment("since", TimeDelta::zero())?, self.moment("until", TimeDelta::minutes(1))?])
    }

    fn moment(&self, name: &str, after_minute: TimeDelta) -> Result<Option<DateTime<Utc>>> {
        let parse = |text: &str| {
            let local = NaiveDateTime::parse_from_str(text, MINUTE)
                .map(|at| at.and_utc().checked_add_signed(after_minute).unwrap_or(at.and_utc()));
            local.or_else(|_| text.parse().map(|Moment(at)| at))
        };
        self.given(name).map(parse).transpose().map_err(|_| Error::invalid(name, "needs a date and a time"))
    }

    /// Keeps the value as a browser would send it back, so that one which was not touched compares equal.
    pub fn add(&mut self, name: &str, value: impl ToString) {
        let value = value.to_string().replace("\r\n", "\n").replace('\r', "\n").replace('\0', "\u{fffd}");
        self.fields.push((name.to_owned(), value));
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.fields.retain(|(known, _)| known != name);
        self.add(name, value);
    }

    pub fn hidden(&self, name: &str) -> Markup {
        html! { input type="hidden" name=(name) value=(self.exact(name)); }
    }

    pub fn text(&self, name: &str, label: &str, example: &str, hint: &str) -> Markup {
        // A one-line control would drop line breaks.
        if self.exact(name).contains('\n') {
            return self.lines(name, label, example, hint);
        }
        let control = html! {
            input name=(name) value=(self.exact(name)) placeholder=(example) spellcheck="false" autocapitalize="off";
        };
        labelled(label, control, hint)
    }

    pub fn lines(&self, name: &str, label: &str, example: &str, hint: &str) -> Markup {
        let rows = self.exact(name).lines().count().clamp(2, 16);
        // A browser drops the first line break.
        let control = html! {
            textarea name=(name) rows=(rows) placeholder=(example) spellcheck="false" autocapitalize="off" { "\n" (self.exact(name)) }
        };
        labelled(label, control, hint)
    }

    pub fn time(&self, name: &str, label: &str, hint: &str) -> Markup {
        labelled(label, html! { input type="datetime-local" name=(name) value=(self.get(name)); }, hint)
    }

    pub fn tick(&self, name: &str, label: &str) -> Markup {
        html! { label.tick { input type="checkbox" name=(name) checked[self.given(name).is_some()]; span { (label) } } }
    }

    /// Each choice is a value and its label.
    pub fn choice(&self, name: &str, label: &str, choices: &[(&str, &str)]) -> Markup {
        let control = html! {
            select name=(name) {
                @for (value, text) in choices { option value=(value) selected[self.get(name) == *value] { (text) } }
            }
        };
        labelled(label, control, "")
    }
}

/// The API takes a bare number for seconds. In a form it is as likely to mean days.
pub fn duration(text: &str) -> Result<Span, String> {
    match text.trim().parse::<f64>() {
        Ok(number) if number > 0.0 => {
            Err(format!("needs a unit: {number}s, {number}m, {number}h or {number}d"))
        }
        _ => text.parse(),
    }
}

pub fn labelled(label: &str, control: Markup, hint: &str) -> Markup {
    html! { label { span { (label) } (control) @if !hint.is_empty() { small { (prose(hint)) } } } }
}

/// Items are on lines of their own or between commas. A line in quotes is one item, whatever it holds.
pub fn list(text: &str) -> Vec<String> {
    let items = |line: &str| match serde_json::from_str::<String>(line) {
        Ok(quoted) => vec![quoted],
        Err(_) => line.split(',').map(|item| item.trim().to_owned()).collect(),
    };
    text.lines().flat_map(items).filter(|item| !item.is_empty()).collect()
}

pub fn show_list<'a>(items: impl IntoIterator<Item = &'a str>) -> String {
    let quoted = |item: &str| {
        if item.contains([',', '"']) { serde_json::json!(item).to_string() } else { item.to_owned() }
    };
    Vec::from_iter(items.into_iter().map(quoted)).join("\n")
}

/// `Name: value` on each line.
pub fn pairs(text: &str) -> Result<Vec<(&str, &str)>, String> {
    let lines = text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty());
    let pair = |(at, line)| {
        let (name, value) = str::split_once(line, ':')
            .ok_or(format!("needs `Name: value` on each line, and line {} has no colon", at + 1))?;
        Ok((name.trim(), value.trim()))
    };
    lines.map(pair).collect()
}
