//! The way into a portal, and what it says to someone whom it does not let in.

use axum::{Extension, extract::OriginalUri};
use cookie::{Cookie, SameSite};
use http::Method;

use super::{prelude::*, site::Site, ui::change::Refusal};
use crate::api::gate::SignedIn;

pub const OPEN: &str = "/open";

pub fn closed(why: PortalClosed) -> Refusal {
    match why {
        PortalClosed::Ended => Refusal::titled(
            StatusCode::UNAUTHORIZED,
            "This visit has ended",
            "Copy anything that you have typed, then load the page that showed it again.",
        ),
        PortalClosed::Suspended => Refusal::titled(
            StatusCode::FORBIDDEN,
            "This account is suspended",
            "Its events are kept, and nothing is sent until it is resumed. Ask the company that runs this site.",
        ),
        PortalClosed::NoCookie => Refusal::titled(
            StatusCode::UNAUTHORIZED,
            "Your browser did not keep this page's cookie",
            "Safari before 26.2, and some privacy settings, drop the cookies of a page within another. Update your \
             browser, allow cookies for this site, or use another browser. Then load the page that showed this again.",
        ),
    }
}

fn spent() -> Refusal {
    let advice = "A link works once. Load the page that showed it again, and it makes a new one.";
    Refusal::titled(StatusCode::UNAUTHORIZED, "This link has been used", advice)
}

pub fn read_only() -> Refusal {
    let advice = "You can look at everything here, and change nothing. To make changes, ask the company that runs this site.";
    Refusal::titled(StatusCode::FORBIDDEN, "This view is read-only", advice)
}

/// Trades the link's token for a cookie. A frame that is loaded again has the cookie already.
pub async fn open(
    app: App,
    uri: OriginalUri,
    method: Method,
    signed_in: Option<Extension<SignedIn>>,
    mut params: Params,
) -> Result<Response, Refusal> {
    let (site, id) = (Site::of(&uri), params.path("portal", "portal")?);
    let first_page = Redirect::to(&format!("{}/subscriptions", site.base()));
    // A HEAD, as from a program that checks links, must not spend it.
    if signed_in.is_some() || method == Method::HEAD {
        return Ok(first_page.into_response());
    }
    let link = params.take::<String>("token")?.unwrap_or_default();
    let Some(token) = app.portals.open(id, &link).await? else {
        return Err(match app.portals.holder(id, None).await? {
            Err(why @ (PortalClosed::Ended | PortalClosed::Suspended)) => closed(why),
            _ => spent(),
        });
    };
    tracing::info!(target: "audit", actor = format!("portal:{id}"), action = "GET", resource = uri.path(), "audit");
    // A partitioned cookie works in a frame on another site, also where third-party cookies are blocked.
    let cookie = Cookie::build((site.cookie_name(), token)).path(format!("{}/", site.base()));
    let cookie = cookie.secure(true).http_only(true).same_site(SameSite::None).partitioned(true);
    Ok(([(header::SET_COOKIE, cookie.to_string())], first_page).into_response())
}
