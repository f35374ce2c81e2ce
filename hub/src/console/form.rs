//! A submitted form, and the controls that show one again.

use std::sync::Arc;

use axum::extract::{FromRequest, Request};
use maud::{Markup, html};

use super::widgets::prose;
use crate::{
    api::body::{self, BodyLimit},
    service::{Error, Result, Services},
    subscription::MAX_DOCUMENT_BYTES,
};

/// A browser may spell each byte in three.
const LIMIT: BodyLimit = BodyLimit { what: "a form", bytes: 3 * MAX_DOCUMENT_BYTES };
const MAX_FIELDS: usize = 10_000;

#[derive(Default)]
pub struct Form {
    fields: Vec<(String, String)>,
    /// The name of the control that is at fault.
    pub faulty: Option<String>,
}

impl FromRequest<Arc<Services>> for Form {
    type Rejection = Error;

    async fn from_request(mut request: Request, app: &Arc<Services>) -> Result<Self> {
        let body = body::read(app, &mut request, LIMIT).await?;
        let fields =
            Vec::from_iter(url::form_urlencoded::parse(&body.bytes).into_owned().take(MAX_FIELDS + 1));
        match fields.len() > MAX_FIELDS {
            true => Err(Error::invalid("", format!("a form may have {MAX_FIELDS} fields at most"))),
            false => Ok(Self { fields, faulty: None }),
        }
    }
}

impl Form {
    /// A form that shows these values, such as the filters of a list.
    pub fn of(values: &[(&str, Option<&str>)]) -> Self {
        let fields = values.iter().map(|(name, value)| (name.to_string(), value.unwrap_or_default().into()));
        Self { fields: fields.collect(), faulty: None }
    }

    /// Trimmed, and empty if it is absent.
    pub fn get(&self, name: &str) -> &str {
        self.all(name).next().unwrap_or_default()
    }

    pub fn given(&self, name: &str) -> Option<&str> {
        Some(self.get(name)).filter(|value| !value.is_empty())
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.fields.iter().filter(move |(known, _)| known == name).map(|(_, value)| value.trim())
    }

    pub fn add(&mut self, name: &str, value: impl ToString) {
        self.fields.push((name.to_owned(), value.to_string()));
    }

    pub fn set(&mut self, name: &str, value: impl ToString) {
        self.fields.retain(|(known, _)| known != name);
        self.add(name, value);
    }

    pub fn invalid(&self, name: &str) -> Option<&'static str> {
        (self.faulty.as_deref() == Some(name)).then_some("true")
    }

    pub fn text(&self, name: &str, label: &str, example: &str, hint: &str) -> Markup {
        let control = html! {
            input name=(name) value=(self.get(name)) placeholder=(example) aria-invalid=[self.invalid(name)]
                spellcheck="false" autocapitalize="off";
        };
        labelled(label, control, hint)
    }

    pub fn lines(&self, name: &str, label: &str, example: &str, hint: &str) -> Markup {
        let rows = self.get(name).lines().count().clamp(2, 12);
        let control = html! {
            textarea name=(name) rows=(rows) placeholder=(example) aria-invalid=[self.invalid(name)]
                spellcheck="false" autocapitalize="off" { (self.get(name)) }
        };
        labelled(label, control, hint)
    }

    /// Each choice is a value and its label.
    pub fn choice(&self, name: &str, label: &str, choices: &[(&str, &str)]) -> Markup {
        let control = html! {
            select name=(name) aria-invalid=[self.invalid(name)] {
                @for (value, text) in choices { option value=(value) selected[self.get(name) == *value] { (text) } }
            }
        };
        labelled(label, control, "")
    }
}

pub fn labelled(label: &str, control: Markup, hint: &str) -> Markup {
    html! { label { span { (label) } (control) @if !hint.is_empty() { small { (prose(hint)) } } } }
}
