//! Signing in with a key. The cookie holds a random token, which works for as long as that key does.

use axum::{Extension, extract::OriginalUri};
use cookie::{Cookie, SameSite};

use super::{prelude::*, site::Site, ui::page::sections};
use crate::{api::gate::SignedIn, config::Environment};

pub const PATH: &str = "/sign-in";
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
        None => Ok(page(&next, None).into_response()),
    }
}

pub async fn submit(app: App, headers: HeaderMap, form: Form) -> Response {
    sign_in(&app, &headers, form.get("key"), form.get("next")).await
}

async fn sign_in(app: &Services, headers: &HeaderMap, key: &str, next: &str) -> Response {
    let (principal, token) = match app.access.sign_in(key.rsplit(' ').next().unwrap_or_default()).await {
        Ok(signed_in) => signed_in,
        Err(refusal) => return (refusal.status, page(next, Some(&refusal))).into_response(),
    };
    tracing::info!(target: "audit", actor = principal.actor, action = "POST", resource = ADDRESS, "audit");
    let is_tls = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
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

fn page(next: &str, refusal: Option<&Error>) -> HtmlPage {
    let body = html! {
        form.card.narrow method="post" action=(ADDRESS) {
            h1 { "Sign in" }
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { (prose(&refusal.detail)) } }
            input type="hidden" name="next" value=(next);
            label { "API key" input type="password" name="key" required autofocus autocomplete="current-password" placeholder="shk_…"; }
            button.primary { "Sign in" }
            p.quiet { "Ask your operator for one. " code { "streaming-hub keys create --scope tenant" } " makes it." }
        }
    };
    HtmlPage::new("Sign in", body)
}
