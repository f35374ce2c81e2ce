//! The way into a portal.

use axum::{Extension, extract::OriginalUri};
use cookie::{Cookie, SameSite};
use http::Method;

use super::{prelude::*, site::Site};
use crate::api::gate::SignedIn;

pub const OPEN: &str = "/open";

pub fn ended() -> Error {
    Error::new(
        StatusCode::UNAUTHORIZED,
        "this link has been used or has run out: copy anything that you have typed, then load the page that showed it again",
    )
}

/// Trades the link's token for a cookie. A frame that is loaded again has the cookie already.
pub async fn open(
    app: App,
    uri: OriginalUri,
    method: Method,
    signed_in: Option<Extension<SignedIn>>,
    mut params: Params,
) -> Result<Response> {
    let (site, id) = (Site::of(&uri), params.path("portal", "portal")?);
    let first_page = Redirect::to(&format!("{}/subscriptions", site.base()));
    // A HEAD, as from a program that checks links, must not spend it.
    if signed_in.is_some() || method == Method::HEAD {
        return Ok(first_page.into_response());
    }
    let link = params.take::<String>("token")?.unwrap_or_default();
    let token = app.portals.open(id, &link).await?.ok_or_else(ended)?;
    tracing::info!(target: "audit", actor = format!("portal:{id}"), action = "GET", resource = uri.path(), "audit");
    // A partitioned cookie works in a frame on another site, also where third-party cookies are blocked.
    let cookie = Cookie::build((site.cookie_name(), token)).path(format!("{}/", site.base()));
    let cookie = cookie.secure(true).http_only(true).same_site(SameSite::None).partitioned(true);
    Ok(([(header::SET_COOKIE, cookie.to_string())], first_page).into_response())
}
