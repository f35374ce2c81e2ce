//! Forms that change something. Each is done once, for the tenant that it was drawn for.

use axum::{Json, body::to_bytes, middleware::Next};
use maud::PreEscaped;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::console::prelude::*;

const KEY_HEADER: &str = "Idempotency-Key";

/// Where a form is sent. Its `once` is an idempotency key.
pub fn target(caller: &Caller, path: &str) -> String {
    link(path, &[("once", Some(&Uuid::new_v4().to_string())), ("for", caller.tenant().map(TenantId::as_str))])
}

/// A form around these controls, or nothing for a caller who may only read.
pub fn change(caller: &Caller, path: &str, controls: Markup) -> Markup {
    html! { @if caller.scope() != Scope::Read { form data-change method="post" action=(target(caller, path)) { (controls) } } }
}

/// A form that is only a button.
pub fn action(caller: &Caller, path: &str, label: &str) -> Markup {
    change(caller, path, html! { button { (label) } })
}

/// A box that shows once the form has been refused at it. Ticking it says to go on all the same.
pub fn insist(name: &str, label: &str) -> Markup {
    html! { div hidden data-on-fault { (Form::default().tick(name, label)) } }
}

/// Acts on what [`target`] put in the query.
pub async fn check(caller: Caller, mut params: Params, mut request: Request, next: Next) -> Result<Response> {
    if let Some(meant) = params.take::<TenantId>("for")?.filter(|meant| caller.tenant() != Some(meant)) {
        return Err(Error::conflict(format!(
            "this page is for the tenant `{meant}`, and you have since signed in as another. \
             Sign in as `{meant}` in another tab, then try again here"
        )));
    }
    if let Some(key) = params.take::<http::HeaderValue>("once")? {
        request.headers_mut().insert(KEY_HEADER, key);
    }
    let response = next.run(request).await;
    match response.extensions().get::<Error>().is_some_and(|error| error.field.as_deref() == Some(KEY_HEADER))
    {
        true => Err(Error::conflict(
            "this form has been sent before, with other values, and only that was done. Load the page again to do more",
        )),
        false => Ok(response),
    }
}

/// A change's result. It is JSON, so that a repeat of the request can be given the same.
#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    /// The page to be at afterwards, which a reload shows.
    location: Option<String>,
    title: Option<String>,
    /// Shown once, in place of that page. Without a `location`, it is a preview.
    html: Option<String>,
    /// Said once, at the top of that page.
    notice: Option<String>,
}

impl Done {
    pub fn at(location: impl Into<String>) -> Self {
        Self { location: Some(location.into()), ..Self::default() }
    }

    pub fn saying(self, notice: impl Into<String>) -> Self {
        Self { notice: Some(notice.into()), ..self }
    }

    pub fn showing(self, HtmlPage { title, body }: HtmlPage) -> Self {
        Self { title: Some(title), html: Some(body.into_string()), ..self }
    }

    /// For a form that was sent without the script.
    pub async fn for_browser(response: Response, base: &str) -> Response {
        if response.status() != StatusCode::OK {
            return response;
        }
        let body = to_bytes(response.into_body(), usize::MAX).await.unwrap_or_default();
        match serde_json::from_slice(&body).unwrap_or_default() {
            Self { title: Some(title), html: Some(html), .. } => {
                HtmlPage::new(title, PreEscaped(html)).into_response()
            }
            Self { location, .. } => {
                Redirect::to(&format!("{base}/{}", location.unwrap_or_default())).into_response()
            }
        }
    }
}

impl IntoResponse for Done {
    fn into_response(self) -> Response {
        Json(self).into_response()
    }
}

/// Why a request was refused. The script shows each fault at its control.
#[derive(Clone, Serialize)]
pub struct Refusal {
    #[serde(skip)]
    pub status: StatusCode,
    #[serde(skip)]
    title: Option<&'static str>,
    pub faults: Vec<Fault>,
}

#[derive(Clone, Serialize)]
pub struct Fault {
    /// The name of the control, if one is to blame.
    pub control: Option<String>,
    /// Backticks mark code.
    pub message: String,
}

impl From<Error> for Fault {
    fn from(Error { detail, field, .. }: Error) -> Self {
        let message = field.as_ref().and_then(|field| detail.strip_prefix(&format!("{field}: ")));
        Self { message: message.unwrap_or(&detail).to_owned(), control: field }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        Self { status: error.status, title: None, faults: vec![error.into()] }
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        (self.status, axum::Extension(self)).into_response()
    }
}

impl Refusal {
    pub fn titled(status: StatusCode, title: &'static str, advice: &str) -> Self {
        Self {
            status,
            title: Some(title),
            faults: vec![Fault { control: None, message: format!("{title}. {advice}") }],
        }
    }

    /// Refuses a form if it has any of these.
    pub fn of_any(faults: Vec<Fault>) -> Result<(), Self> {
        if faults.is_empty() {
            Ok(())
        } else {
            Err(Self { status: StatusCode::UNPROCESSABLE_ENTITY, title: None, faults })
        }
    }

    pub fn at(status: StatusCode, fault: Fault) -> Self {
        Self { status, title: None, faults: vec![fault] }
    }

    pub fn page(&self, way_out: Markup) -> HtmlPage {
        let title = self.title.or(self.status.canonical_reason()).unwrap_or_default();
        let body = html! {
            h1 { (title) }
            @for Fault { control, message } in &self.faults {
                p.notice.bad role="alert" { @if let Some(control) = control { (control) ": " } (prose(message.trim_start_matches(&format!("{title}. ")))) }
            }
            (way_out)
        };
        HtmlPage::new(title, body)
    }
}
