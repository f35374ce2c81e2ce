//! What surrounds every page: the sign-in, the security headers, and the document with its navigation.

use axum::{middleware::Next, response::Html};
use http::{HeaderName, HeaderValue};
use maud::DOCTYPE;

use super::{page::sections, prelude::*, sign_in};
use crate::{
    api::gate::SignedIn,
    tenant::access::{Principal, TenantClaim},
};

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    ),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

fn error_page(error: Error) -> HtmlPage {
    let title = error.status.canonical_reason().unwrap_or_default();
    let body =
        html! { h1 { (title) } (problem(Some(&error))) p { a href="/console" { "Back to the console" } } };
    HtmlPage::new(title, body)
}

pub async fn frame(app: App, mut request: Request, next: Next) -> Response {
    let (path, mut principal) = (request.uri().path().to_owned(), None);
    let serve = async {
        if !request.method().is_safe() && !is_same_origin(request.headers()) {
            return Err(Error::forbidden("this request did not come from the console's own pages"));
        }
        if let Some(token) = sign_in::token(request.headers()) {
            principal = app.access.token_holder(&token).await?;
        }
        match principal.clone() {
            Some(principal) => _ = request.extensions_mut().insert(SignedIn(principal)),
            None if path == sign_in::PATH => {}
            None => return Ok(Redirect::to(&sign_in::address(&request)).into_response()),
        }
        Ok(next.run(request).await)
    };
    let (mut head, body) = serve.await.into_response().into_parts();
    head.headers.extend(SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    match head.extensions.remove::<HtmlPage>().or(head.extensions.remove().map(error_page)) {
        Some(page) => {
            head.headers.remove(header::CONTENT_TYPE);
            head.headers.remove(header::CONTENT_LENGTH);
            let html = document(&page, &path, principal.as_deref()).into_string();
            (head.status, head.headers, Html(html)).into_response()
        }
        None => Response::from_parts(head, body),
    }
}

/// Browsers set these headers themselves, and a page cannot. A request with neither is refused.
fn is_same_origin(headers: &HeaderMap) -> bool {
    let text = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
    match (text("sec-fetch-site"), text("origin").and_then(|origin| origin.split_once("://"))) {
        (Some(site), _) => site == "same-origin",
        (None, Some((_, host))) => text("host").is_some_and(|own| own.eq_ignore_ascii_case(host)),
        (None, None) => false,
    }
}

fn document(page: &HtmlPage, path: &str, principal: Option<&Principal>) -> Markup {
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
                            @if let TenantClaim::One(tenant) = &principal.tenants { span.quiet title="Your tenant" { (tenant) } }
                            button { "Sign out" }
                        }
                    }
                }
                main #main { (page.body) }
            }
        }
    }
}
