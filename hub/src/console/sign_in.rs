//! Signing in with a key, or with the company's OpenID provider. The cookie holds a random token.

use std::sync::Arc;

use axum::{Extension, extract::OriginalUri};
use cookie::{Cookie, SameSite};

use super::{
    prelude::*,
    site::{Site, cookie_named},
    ui::page::sections,
};
use crate::{api::gate::SignedIn, config::Environment, tenant::access::Principal};

pub const PATH: &str = "/sign-in";
pub const OIDC: &str = "/sign-in/oidc";
/// Holds a sign-in while the browser is at the provider.
const TICKET: &str = "streaming_hub_sign_in";
const ADDRESS: &str = "/console/sign-in";

/// Sends a visitor to sign in, and then on to the page that they asked for.
pub fn ask(OriginalUri(uri): &OriginalUri, is_change: bool) -> Redirect {
    let wanted = uri.path_and_query().map(|wanted| wanted.as_str());
    Redirect::to(&link(ADDRESS, &[("next", wanted.filter(|wanted| !is_change && *wanted != "/console"))]))
}

pub fn ended() -> Error {
    Error::new(
        StatusCode::UNAUTHORIZED,
        "your sign-in has run out. Sign in again in another tab, then try again here",
    )
}

pub async fn home(uri: OriginalUri, Extension(SignedIn(principal)): Extension<SignedIn>) -> Redirect {
    let first = sections(&principal).next().map_or("sign-in", |(path, _)| path);
    Redirect::to(&format!("{}/{first}", Site::of(&uri).base()))
}

/// A link may hold the key only for `dev`, since browsers and proxies keep URLs.
pub async fn show(app: App, headers: HeaderMap, mut params: Params) -> Result<Response> {
    let (key, next) = (params.take::<String>("key")?, params.take::<String>("next")?.unwrap_or_default());
    match key.filter(|_| app.config.service.environment == Environment::Local) {
        Some(key) => Ok(sign_in(&app, &headers, &key, &next).await),
        None => Ok(page(&app, &next, None).into_response()),
    }
}

pub async fn submit(app: App, headers: HeaderMap, form: Form) -> Response {
    sign_in(&app, &headers, form.get("key"), form.get("next")).await
}

async fn sign_in(app: &Services, headers: &HeaderMap, key: &str, next: &str) -> Response {
    let is_tls = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    match app.access.sign_in(key.rsplit(' ').next().unwrap_or_default()).await {
        Ok(signed_in) => enter(signed_in, next, is_tls),
        Err(refusal) => (refusal.status, page(app, next, Some(&refusal))).into_response(),
    }
}

fn public_origin(app: &Services) -> &str {
    app.config.portal.public_url.as_ref().map_or("", |origin| &origin.0)
}

/// Sends the browser to the provider, and takes it in when it comes back.
pub async fn with_oidc(app: App, headers: HeaderMap, mut params: Params) -> Result<Response> {
    let query = Form::of_query(&mut params, &["code", "state", "error", "next"])?;
    let is_tls = public_origin(&app).starts_with("https:");
    let step = async {
        if let Some(error) = query.given("error") {
            // Anyone can write this parameter, so the page does not quote it.
            let why = if error == "access_denied" {
                "did not let you in"
            } else {
                "refused the hub's request: check its client"
            };
            return Err(Error::new(
                StatusCode::UNAUTHORIZED,
                format!("your company's sign-in service {why}"),
            ));
        }
        let Some(code) = query.given("code") else {
            let (url, ticket) = app.single_sign_on.begin(query.get("next")).await?;
            let cookie = Cookie::build((TICKET, ticket))
                .path(OIDC_CALLBACK)
                .http_only(true)
                .same_site(SameSite::Lax)
                .secure(is_tls);
            return Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(&url)).into_response());
        };
        let ticket = cookie_named(TICKET, &headers).unwrap_or_default();
        let (signed_in, next) = app.single_sign_on.finish(&ticket, query.get("state"), code).await?;
        Ok(enter(signed_in, &next, is_tls))
    };
    Ok(step.await.unwrap_or_else(|refusal| {
        (refusal.status, page(&app, query.get("next"), Some(&refusal))).into_response()
    }))
}

fn enter((principal, token): (Arc<Principal>, String), next: &str, is_tls: bool) -> Response {
    tracing::info!(target: "audit", actor = principal.actor, action = "POST", resource = ADDRESS, "audit");
    let cookie = Cookie::build((Site::Console.cookie_name(), token))
        .path("/console")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_tls);
    let is_ours = next.starts_with("/console/") && next.bytes().all(|byte| byte.is_ascii_graphic());
    let next = if is_ours { next } else { "/console" };
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response()
}

pub async fn sign_out(app: App, headers: HeaderMap) -> Result<impl IntoResponse> {
    app.access.sign_out(&Site::Console.token(&headers).unwrap_or_default()).await?;
    let cookie = Cookie::build(Site::Console.cookie_name()).path("/console").removal();
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(ADDRESS)))
}

fn page(app: &Services, next: &str, refusal: Option<&Error>) -> HtmlPage {
    let body = html! {
        form.card.narrow method="post" action=(ADDRESS) {
            h1 { "Sign in" }
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { (prose(&refusal.detail)) } }
            @if app.single_sign_on.is_on() {
                // The provider sends the browser back to that origin, so its cookie must be set there.
                a.button.primary href=(link(&format!("{}{OIDC_CALLBACK}", public_origin(app)), &[("next", Some(next))])) { "Sign in with your company account" }
            }
            input type="hidden" name="next" value=(next);
            label { "API key" input type="password" name="key" required autofocus autocomplete="current-password" placeholder="shk_…"; }
            button.primary[!app.single_sign_on.is_on()] { "Sign in" }
            p.quiet { "Ask your operator for one. " code { "streaming-hub keys create --scope tenant" } " makes it." }
        }
    };
    HtmlPage::new("Sign in", body)
}
