//! Whether a request is for the console or for a portal, and what differs between the two.

use std::sync::Arc;

use axum::extract::OriginalUri;
use cookie::Cookie;
use uuid::Uuid;

use super::{operator::status::STATUS, prelude::*};
use crate::tenant::access::Principal;

#[derive(Clone, Copy, PartialEq)]
pub enum Site {
    Console,
    Portal(Uuid),
}

impl Site {
    /// A portal whose id is no UUID is one that does not exist.
    pub fn of(OriginalUri(uri): &OriginalUri) -> Self {
        match uri.path().strip_prefix("/portal/").and_then(|rest| rest.split('/').next()) {
            Some(id) => Self::Portal(id.parse().unwrap_or_default()),
            None => Self::Console,
        }
    }

    /// Its links are relative to this path, with a slash after it.
    pub fn base(self) -> String {
        match self {
            Self::Console => "/console".into(),
            Self::Portal(id) => format!("/portal/{id}"),
        }
    }

    pub fn name(self, app: &Services) -> &str {
        if self == Self::Console { "Streaming Hub" } else { &app.config.portal.title }
    }

    pub fn cookie_name(self) -> &'static str {
        if self == Self::Console { "streaming_hub_console" } else { "streaming_hub_portal" }
    }

    pub fn token(self, headers: &HeaderMap) -> Option<String> {
        cookie_named(self.cookie_name(), headers)
    }

    /// Who holds the token, or why nobody does. `path` is the page that they ask for.
    pub async fn holder(
        self,
        app: &Services,
        token: Option<&str>,
        path: &str,
    ) -> Result<Result<Arc<Principal>, PortalClosed>> {
        let holder = match (self, token) {
            (Self::Portal(id), _) => return app.portals.holder(id, token).await,
            (Self::Console, None) => None,
            (Self::Console, Some(token)) if path == STATUS => {
                app.access.token_holder_in_outage(token).await?
            }
            (Self::Console, Some(token)) => app.access.token_holder(token).await?,
        };
        Ok(holder.ok_or(PortalClosed::Ended))
    }

    pub fn content_security_policy(self, app: &Services) -> String {
        let origins = Vec::from_iter(app.config.portal.frame_ancestors.iter().map(|origin| &*origin.0));
        let ancestors =
            if self == Self::Console || origins.is_empty() { "'none'".into() } else { origins.join(" ") };
        format!(
            "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self'; \
             form-action 'self'; base-uri 'self'; frame-ancestors {ancestors}"
        )
    }
}

pub fn cookie_named(name: &str, headers: &HeaderMap) -> Option<String> {
    let lines = headers.get_all(header::COOKIE).into_iter().filter_map(|line| line.to_str().ok());
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|cookie| cookie.name() == name).map(|cookie| cookie.value().to_owned())
}
