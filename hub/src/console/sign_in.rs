//! Signing in with a key. The cookie holds a random token, which works for as long as that key does.

use axum::Extension;
use cookie::{Cookie, SameSite};

use super::{page::sections, prelude::*};
use crate::{api::gate::SignedIn, config::Environment};

pub const PATH: &str = "/console/sign-in";
const COOKIE_NAME: &str = "streaming_hub_console";

pub fn token(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE_NAME).map(|cookie| cookie.value().to_owned())
}

/// Where to sign in, and then go on with this request.
pub fn address(request: &Request) -> String {
    let wanted = request.uri().path_and_query().filter(|_| request.method() == http::Method::GET);
    link(PATH, &[("next", wanted.map(|wanted| wanted.as_str()).filter(|wanted| *wanted != "/console"))])
}

pub async fn home(Extension(SignedIn(principal)): Extension<SignedIn>) -> Redirect {
    Redirect::to(sections(&principal).next().map_or(PATH, |(path, _)| path))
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
    tracing::info!(target: "audit", actor = principal.actor, action = "POST", resource = PATH, "audit");
    let is_tls = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((COOKIE_NAME, token))
        .path("/console")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_tls);
    let is_ours = next.starts_with("/console/") && next.bytes().all(|byte| byte.is_ascii_graphic());
    let next = if is_ours { next } else { "/console" };
    ([(header::SET_COOKIE, cookie.to_string())], Redirect::to(next)).into_response()
}

pub async fn sign_out(app: App, headers: HeaderMap) -> Result<impl IntoResponse> {
    app.access.sign_out(&token(&headers).unwrap_or_default()).await?;
    let cookie = Cookie::build(COOKIE_NAME).path("/console").removal();
    Ok(([(header::SET_COOKIE, cookie.to_string())], Redirect::to(PATH)))
}

fn page(next: &str, refusal: Option<&Error>) -> HtmlPage {
    let body = html! {
        form.card.narrow method="post" action=(PATH) {
            h1 { "Sign in" }
            (problem(refusal))
            input type="hidden" name="next" value=(next);
            label { "API key" input type="password" name="key" required autofocus autocomplete="current-password" placeholder="shk_…"; }
            button.primary { "Sign in" }
            p.quiet { "Ask your operator for one. " code { "streaming-hub keys create --scope tenant" } " makes it." }
        }
    };
    HtmlPage::new("Sign in", body)
}
