//! What surrounds every page: the sign-in, the security headers, and the document with its navigation.

use axum::{Json, extract::OriginalUri, middleware::Next, response::Html};
use http::{HeaderName, HeaderValue, Method};
use maud::DOCTYPE;

use super::{
    operator::status::STATUS,
    portal,
    prelude::*,
    sign_in,
    site::Site,
    ui::{change::Refusal, page::sections},
};
use crate::{
    api::gate::SignedIn,
    tenant::access::{Principal, TenantClaim},
};

const SECURITY_HEADERS: [(HeaderName, &str); 3] = [
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::REFERRER_POLICY, "same-origin"),
    (header::CACHE_CONTROL, "no-store"),
];

pub async fn frame(app: App, uri: OriginalUri, mut request: Request, next: Next) -> Response {
    let (site, path, mut principal) = (Site::of(&uri), request.uri().path().to_owned(), None);
    let is_change = request.method() == Method::POST;
    let is_by_script = request.headers().get(header::ACCEPT).is_some_and(|kind| kind == "application/json");
    let is_entrance = if site == Site::Console {
        [sign_in::PATH, sign_in::OIDC].contains(&&*path)
    } else {
        path == portal::OPEN
    };
    let serve = async {
        if !request.method().is_safe() && !is_same_origin(request.headers()) {
            return Err(Error::forbidden("this request did not come from the hub's own pages").into());
        }
        match site.holder(&app, site.token(request.headers()).as_deref(), &path).await? {
            Ok(holder) => _ = request.extensions_mut().insert(SignedIn(principal.insert(holder).clone())),
            Err(_) if is_entrance => {}
            Err(closed) if site != Site::Console => return Err(portal::closed(closed)),
            Err(_) if is_change && path != "/sign-out" => return Err(sign_in::ended().into()),
            Err(_) => return Ok(sign_in::ask(&uri, is_change).into_response()),
        }
        let response = next.run(request).await;
        if response.status() == StatusCode::FORBIDDEN && is_read_only(site, principal.as_deref()) {
            return Err(portal::read_only());
        }
        Ok::<_, Refusal>(if is_change && !is_by_script {
            Done::for_browser(response, &site.base()).await
        } else {
            response
        })
    };
    let mut response = serve.await.into_response();
    let (status, extensions) = (response.status(), response.extensions_mut());
    let page = match extensions.remove::<Refusal>().or(extensions.remove::<Error>().map(Refusal::from)) {
        Some(refusal) if is_by_script => {
            response = (status, Json(refusal)).into_response();
            None
        }
        Some(refusal) => Some(refusal.page(way_out(site, &path, status, principal.as_deref()))),
        None => extensions.remove::<HtmlPage>(),
    };
    if let Some(page) = page {
        // The query of an entrance may hold a key.
        let here = if is_entrance { uri.path().to_owned() } else { uri.to_string() };
        let frame =
            Frame { site, name: site.name(&app), path: &path, here: &here, principal: principal.as_deref() };
        response = (status, Html(frame.around(&page).into_string())).into_response();
    }
    let policy = HeaderValue::try_from(site.content_security_policy(&app)).expect("origins are ASCII");
    response.headers_mut().insert(header::CONTENT_SECURITY_POLICY, policy);
    response
        .headers_mut()
        .extend(SECURITY_HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn is_read_only(site: Site, principal: Option<&Principal>) -> bool {
    site != Site::Console && principal.is_some_and(|principal| principal.scopes == [Scope::Read])
}

/// What an error page offers. It is never a link to the same error.
fn way_out(site: Site, path: &str, status: StatusCode, principal: Option<&Principal>) -> Markup {
    // While Postgres is away, nobody is known.
    let may_be_operator =
        site == Site::Console && principal.is_none_or(|principal| principal.scopes.contains(&Scope::Admin));
    html! {
        @if status.is_server_error() {
            p { "Try again in a minute. " @if may_be_operator && path != STATUS { a href=(STATUS[1..]) { "See the hub's status" } } }
        } @else if principal.map_or(site == Site::Console, |it| sections(it).next().is_some_and(|(first, _)| *first != path[1..])) {
            p { a href="./" { "Back to the first page" } }
        }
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

struct Frame<'a> {
    site: Site,
    name: &'a str,
    /// Below the site's base.
    path: &'a str,
    /// The whole path, with its query.
    here: &'a str,
    principal: Option<&'a Principal>,
}

impl Frame<'_> {
    fn around(&self, page: &HtmlPage) -> Markup {
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (page.title) " · " (self.name) }
                    base href={ (self.site.base()) "/" };
                    link rel="stylesheet" href="style.css";
                    link rel="icon" href="icon.svg";
                    script type="module" src="console.js" {}
                }
                body {
                    a.skip href={ (self.here) "#main" } { "Skip to the content" }
                    header.top {
                        a.brand href="./" {
                            @if self.site == Site::Console { img src="icon.svg" alt="" width="22" height="22"; }
                            (self.name)
                        }
                        @if let Some(principal) = self.principal { (self.navigation(principal)) }
                    }
                    main #main tabindex="-1" { (page.body) }
                }
            }
        }
    }

    fn navigation(&self, principal: &Principal) -> Markup {
        html! {
            nav aria-label="Sections" {
                @for (section, name) in sections(principal) {
                    a href=(section) aria-current=[(self.path.split('/').nth(1) == Some(section)).then_some("page")] { (name) }
                }
            }
            @if is_read_only(self.site, Some(principal)) { span.account { (badge("read-only")) } }
            @if self.site == Site::Console {
                form.account method="post" action="sign-out" {
                    @if let Some(person) = principal.actor.strip_prefix("user:") { span { (person) } }
                    @if let TenantClaim::One(tenant) = &principal.tenants { span.quiet title="Your tenant" { (tenant) } }
                    button { "Sign out" }
                }
            }
        }
    }
}
