//! Signing in with a key. The cookie holds a random token, which works for as long as that key does.

use std::{sync::Arc, time::Duration};

use axum::{
    Extension,
    extract::{Request, State},
    response::{IntoResponse, Redirect, Response},
};
use cookie::{Cookie, SameSite};
use http::{
    HeaderMap, Method, StatusCode,
    header::{COOKIE, ORIGIN, SET_COOKIE},
};
use maud::html;

use super::{
    form::Form,
    frame::{Page, sections},
    widgets::{link, problem},
};
use crate::{
    api::{Api, Problem, Result, auth::SignedIn, query::Params},
    config::Environment,
    store::{api_keys::hash, bounded},
    tenant::{access::Principal, vault::random},
};

pub const PATH: &str = "/console/sign-in";
const COOKIE_NAME: &str = "streaming_hub_console";
const LIFETIME: Duration = Duration::from_secs(12 * 3600);

fn token(headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == COOKIE_NAME).map(|cookie| cookie.value().to_owned())
}

pub async fn principal(api: &Api, headers: &HeaderMap) -> Result<Option<Arc<Principal>>> {
    let Some(token) = token(headers) else { return Ok(None) };
    match bounded(api.parts.store.signed_in_key(hash(&token))).await? {
        Some(key) => api.look_up(key).await,
        None => Ok(None),
    }
}

/// Where to sign in, and then go on with this request.
pub fn address(request: &Request) -> String {
    let wanted = request.uri().path_and_query().filter(|_| request.method() == Method::GET);
    link(PATH, &[("next", wanted.map(|wanted| wanted.as_str()).filter(|wanted| *wanted != "/console"))])
}

pub async fn home(Extension(SignedIn(principal)): Extension<SignedIn>) -> Redirect {
    Redirect::to(sections(&principal).next().map_or(PATH, |(path, _)| path))
}

/// A link may hold the key only for `dev`, since browsers and proxies keep URLs.
pub async fn show(State(api): State<Arc<Api>>, headers: HeaderMap, mut params: Params) -> Result<Response> {
    let (key, next) = (params.take::<String>("key")?, params.take::<String>("next")?.unwrap_or_default());
    match key.filter(|_| api.parts.config.service.environment == Environment::Local) {
        Some(key) => Ok(sign_in(&api, &headers, &key, &next).await),
        None => Ok(page(&next, None).into_response()),
    }
}

pub async fn submit(State(api): State<Arc<Api>>, headers: HeaderMap, form: Form) -> Response {
    sign_in(&api, &headers, form.get("key"), form.get("next")).await
}

async fn sign_in(api: &Api, headers: &HeaderMap, key: &str, next: &str) -> Response {
    let (token, key) = (hex::encode(random::<32>()), hash(key.rsplit(' ').next().unwrap_or_default()));
    let admit = async {
        let unknown = || Problem::new(StatusCode::UNAUTHORIZED, "that key is unknown, expired or revoked");
        let principal = api.look_up(key).await?.ok_or_else(unknown)?;
        if sections(&principal).next().is_none() {
            return Err(Problem::forbidden("the console needs a key with the `tenant` or `admin` scope"));
        }
        bounded(api.parts.store.sign_in(hash(&token), key, LIFETIME)).await?;
        tracing::info!(target: "audit", actor = principal.actor, action = "POST", resource = PATH, "audit");
        Ok(())
    };
    if let Err(refusal) = admit.await {
        return (refusal.status(), page(next, Some(&refusal))).into_response();
    }
    let is_tls = headers.get(ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    let cookie = Cookie::build((COOKIE_NAME, token))
        .path("/console")
        .http_only(true)
        .same_site(SameSite::Lax)
        .secure(is_tls);
    let is_ours = next.starts_with("/console/") && next.bytes().all(|byte| byte.is_ascii_graphic());
    ([(SET_COOKIE, cookie.to_string())], Redirect::to(if is_ours { next } else { "/console" }))
        .into_response()
}

pub async fn sign_out(State(api): State<Arc<Api>>, headers: HeaderMap) -> Result<impl IntoResponse> {
    bounded(api.parts.store.sign_out(hash(&token(&headers).unwrap_or_default()))).await?;
    let cookie = Cookie::build(COOKIE_NAME).path("/console").removal();
    Ok(([(SET_COOKIE, cookie.to_string())], Redirect::to(PATH)))
}

fn page(next: &str, refusal: Option<&Problem>) -> Page {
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
    Page::new("Sign in", body)
}
