//! The audit log: who did what to which.

use axum::response::Response;
use http::{Method, StatusCode, Uri, header::LOCATION};
use url::form_urlencoded;

use crate::{service::Caller, tenant::TenantId};

/// One line of the log. It is written when dropped, because a change may commit although its caller
/// hangs up. Such a line has no status.
pub struct AuditLine {
    caller: Caller,
    method: Method,
    uri: Uri,
    status: Option<u16>,
    created: Option<String>,
}

impl AuditLine {
    /// For every change and everything under `/admin`. Published events are their own record.
    pub fn open(caller: &Caller, method: Method, uri: Uri) -> Option<Self> {
        let is_audited = caller.scope().is_operators() || (!method.is_safe() && uri.path() != "/v1/events");
        is_audited.then(|| Self { caller: caller.clone(), method, uri, status: None, created: None })
    }

    pub fn close(mut self, response: &Response) {
        let created = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
        let created = created.filter(|_| response.status() == StatusCode::CREATED);
        (self.status, self.created) = (Some(response.status().as_u16()), created.map(String::from));
    }
}

impl Drop for AuditLine {
    fn drop(&mut self) {
        tracing::info!(
            target: "audit",
            actor = self.caller.principal().actor,
            tenant = self.caller.tenant().map(TenantId::as_str),
            action = self.method.as_str(),
            resource = without_secret(self.created.as_deref().unwrap_or(self.uri.path())),
            query = self.uri.query().map(without_confidential),
            status = self.status,
            "audit",
        );
    }
}

/// A whole key may be given in place of its id.
fn without_secret(path: &str) -> &str {
    let secret = path.strip_prefix("/admin/keys/").and_then(|key| key.match_indices('_').nth(1));
    secret.map_or(path, |(at, _)| &path[.."/admin/keys/".len() + at])
}

/// A plugin's config can be large, and may hold a secret. A subject may name a person who is to be erased.
fn without_confidential(query: &str) -> String {
    let pairs = form_urlencoded::parse(query.as_bytes());
    let kept = pairs.filter(|(name, _)| !["config", "subject"].contains(&&*name.trim().to_ascii_lowercase()));
    form_urlencoded::Serializer::new(String::new()).extend_pairs(kept).finish()
}
