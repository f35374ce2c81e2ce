//! What surrounds every page: the sign-in, the defences, and the document with its navigation.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    middleware::Next,
    response::{Html, IntoResponse, Redirect, Response},
};
use http::{
    HeaderMap, HeaderName, HeaderValue,
    header::{self, HOST, ORIGIN},
};
use maud::{DOCTYPE, Markup, html};

use super::{sign_in, widgets::prose};
use crate::{
    api::{Api, Problem, auth::SignedIn},
    tenant::access::{Principal, Scope, Tenants},
};

const DEFENCES: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

const SECTIONS: [(Scope, &str, &str); 8] = [
    (Scope::Tenant, "/console/subscriptions", "Subscriptions"),
    (Scope::Tenant, "/console/catalog", "Catalog"),
    (Scope::Tenant, "/console/plugins", "Plugins"),
    (Scope::Admin, "/console/status", "Status"),
    (Scope::Admin, "/console/producers", "Producers"),
    (Scope::Admin, "/console/drift", "Drift"),
    (Scope::Admin, "/console/dead-letters", "Dead letters"),
    (Scope::Admin, "/console/rejected", "Rejected"),
];

#[derive(Clone)]
pub struct Page {
    title: String,
    body: Markup,
    reloads: bool,
}

impl Page {
    pub fn new(title: impl Into<String>, body: Markup) -> Self {
        Self { title: title.into(), body, reloads: false }
    }

    /// Has the browser load it again every two seconds.
    pub fn reloading_if(self, reloads: bool) -> Self {
        Self { reloads, ..self }
    }

    fn of_problem(problem: Problem) -> Self {
        let body = html! {
            h1 { (problem.title) }
            p.notice.bad role="alert" { (prose(&problem.detail)) }
            p { a href="/console" { "Back to the console" } }
        };
        Self::new(problem.title, body)
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        axum::Extension(self).into_response()
    }
}

pub fn sections(principal: &Principal) -> impl Iterator<Item = (&'static str, &'static str)> {
    SECTIONS
        .into_iter()
        .filter(|(scope, ..)| principal.scopes.contains(scope))
        .map(|(_, path, name)| (path, name))
}

pub async fn frame(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Response {
    let (path, mut principal) = (request.uri().path().to_owned(), None);
    let serve = async {
        if !request.method().is_safe() && !is_same_origin(request.headers()) {
            return Err(Problem::forbidden("this request did not come from the console's own pages"));
        }
        principal = sign_in::principal(&api, request.headers()).await?;
        match principal.clone() {
            Some(principal) => _ = request.extensions_mut().insert(SignedIn(principal)),
            None if path == sign_in::PATH => {}
            None => return Ok(Redirect::to(&sign_in::address(&request)).into_response()),
        }
        Ok(next.run(request).await)
    };
    let (mut head, body) = serve.await.into_response().into_parts();
    head.headers.extend(DEFENCES.map(|(name, value)| (name, HeaderValue::from_static(value))));
    match head.extensions.remove::<Page>().or(head.extensions.remove().map(Page::of_problem)) {
        Some(page) => {
            [header::CONTENT_TYPE, header::CONTENT_LENGTH]
                .into_iter()
                .for_each(|name| _ = head.headers.remove(name));
            (head.status, head.headers, Html(document(&page, &path, principal.as_deref()).into_string()))
                .into_response()
        }
        None => Response::from_parts(head, body),
    }
}

/// Browsers set these headers themselves, and a page cannot. A request with neither is refused.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match (text("sec-fetch-site"), text(ORIGIN.as_str()).and_then(|origin| origin.split_once("://"))) {
        (Some(site), _) => site == "same-origin",
        (None, Some((_, host))) => text(HOST.as_str()).is_some_and(|own| own.eq_ignore_ascii_case(host)),
        (None, None) => false,
    }
}

fn document(page: &Page, path: &str, principal: Option<&Principal>) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if page.reloads { meta http-equiv="refresh" content="2"; }
                title { (page.title) " · Streaming Hub" }
                link rel="stylesheet" href="/console/style.css";
                link rel="icon" href="/console/icon.svg";
            }
            body {
                a.skip href="#main" { "Skip to the content" }
                header.top {
                    a.brand href="/console" { img src="/console/icon.svg" alt="" width="22" height="22"; "Streaming Hub" }
                    @if let Some(principal) = principal {
                        nav aria-label="Sections" {
                            @for (section, name) in sections(principal) {
                                a href=(section) aria-current=[path.starts_with(section).then_some("page")] { (name) }
                            }
                        }
                        form.account method="post" action="/console/sign-out" {
                            @if let Tenants::One(tenant) = &principal.tenants { span.quiet title="Your tenant" { (tenant) } }
                            button { "Sign out" }
                        }
                    }
                }
                main #main { (page.body) }
            }
        }
    }
}
