//! Fetches a listed manifest, and the schemas beside it. Nothing else in the catalog makes a request.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{StatusCode, header::ACCEPT};
use reqwest::{Client, Response};
use ring::digest;
use secrecy::{ExposeSecret, SecretString};
use tokio::time::Instant;
use url::Url;

use crate::{
    event::json::without_bom,
    manifest::{MAX_MANIFEST_BYTES, Manifest},
    net::http::{direct, read_body, send},
    platform::tokens::Tokens,
    time::duration::Span,
};

const MAX_SCHEMAS: usize = 500;
const MAX_SCHEMA_BYTES: usize = 1 << 20;
const SCHEMAS_AT_ONCE: usize = 4;

/// An item of `MANIFEST_SOURCES`.
#[derive(Clone)]
pub struct Poll {
    url: Url,
    /// Identifies the URL in the database. It leaves out the credentials, so a new password keeps it.
    pub key: String,
    /// Without credentials or query, for people.
    pub shown: String,
}

impl Poll {
    pub fn new(url: &Url) -> Self {
        let shown = format!("{}{}", url.origin().ascii_serialization(), url.path());
        let name = format!("{shown}?{}", url.query().unwrap_or_default());
        let key = hex::encode(&digest::digest(&digest::SHA256, name.as_bytes()).as_ref()[..16]);
        Self { url: url.clone(), key, shown }
    }

    /// Where a `dataSchema` is, if it may be fetched.
    fn locate(&self, uri: &str) -> Result<Url, String> {
        let is_same_origin =
            |url: &Url| url.origin() == self.url.origin() && url.scheme() == self.url.scheme();
        let url = self.url.join(uri).ok().filter(is_same_origin);
        let mut url = url.ok_or("it is not on the manifest's own origin")?;
        if url.fragment().is_some_and(|fragment| !fragment.is_empty()) {
            return Err("it names a part of a document".into());
        }
        let _ = (url.set_username(self.url.username()), url.set_password(self.url.password()));
        Ok(url)
    }
}

/// The text of each `dataSchema`, or why there is none.
pub type Fetched = BTreeMap<String, Result<String, String>>;

#[derive(Clone)]
pub struct Fetcher {
    client: Client,
    tokens: Arc<Tokens>,
    timeout: Duration,
}

impl Fetcher {
    pub fn new(timeout: Duration, tokens: Arc<Tokens>) -> reqwest::Result<Self> {
        let client = direct().user_agent(concat!("streaming-hub/", env!("CARGO_PKG_VERSION")));
        Ok(Self { client: client.pool_max_idle_per_host(0).build()?, tokens, timeout })
    }

    async fn send(&self, url: &Url, token: Option<SecretString>) -> Result<Response, String> {
        let mut request = self.client.get(url.clone());
        if let Some(token) = token {
            request = request.bearer_auth(token.expose_secret());
        }
        send(request.header(ACCEPT, "application/json, application/schema+json")).await
    }

    /// `url` is on the origin of `poll`. A token is requested only when the manifest's URL refuses us.
    async fn get(&self, poll: &Poll, url: Url, limit: usize, deadline: Instant) -> Result<Bytes, String> {
        let fetch = async {
            let mut response = self.send(&url, self.tokens.cached(&poll.url)).await?;
            let status = response.status();
            if matches!(status, StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN)
                && url == poll.url
                && url.username().is_empty()
            {
                let token = self.tokens.renew(&poll.url).await;
                let token = token.map_err(|why| format!("it answered {status}: {why}"))?;
                response = self.send(&url, Some(token)).await?;
            }
            match response.status() {
                status if status.is_success() => read_body(response, limit).await,
                status if status.is_redirection() => {
                    Err(format!("it answered {status}, and no redirect is followed"))
                }
                status => Err(format!("it answered {status}")),
            }
        };
        let too_slow = || format!("it took over {} (STREAMING_HUB_MANIFEST_TIMEOUT)", Span(self.timeout));
        tokio::time::timeout_at(deadline, fetch).await.unwrap_or_else(|_| Err(too_slow()))
    }

    pub async fn manifest(&self, poll: &Poll) -> Result<Bytes, String> {
        self.get(poll, poll.url.clone(), MAX_MANIFEST_BYTES, Instant::now() + self.timeout).await
    }

    pub async fn schemas(&self, poll: &Poll, manifest: &Manifest) -> Fetched {
        let over = || {
            Err(format!(
                "a manifest's schemas may be {MAX_SCHEMAS} files and {MAX_MANIFEST_BYTES} bytes at most"
            ))
        };
        let uris = manifest.entries.iter().filter_map(|entry| entry.schema_to_fetch());
        let mut fetched: Fetched = uris.map(|uri| (uri.to_owned(), over())).collect();
        let deadline = Instant::now() + self.timeout;
        let fetch = |uri: String| async move {
            let text = async {
                let bytes = self.get(poll, poll.locate(&uri)?, MAX_SCHEMA_BYTES, deadline).await?;
                String::from_utf8(without_bom(&bytes).into()).map_err(|_| "it is not UTF-8".to_owned())
            };
            let text = text.await;
            (uri, text)
        };
        let wanted: Vec<String> = fetched.keys().take(MAX_SCHEMAS).cloned().collect();
        let (mut answers, mut bytes) = (stream::iter(wanted).map(fetch).buffered(SCHEMAS_AT_ONCE), 0);
        while let Some((uri, text)) = answers.next().await {
            bytes += text.as_ref().map_or(0, String::len);
            if bytes > MAX_MANIFEST_BYTES {
                break;
            }
            fetched.insert(uri, text);
        }
        fetched
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_schema_is_fetched_only_from_the_manifests_origin() {
        let poll = Poll::new(&"https://user:secret@ledger.example/v1/manifest?token=secret".parse().unwrap());
        assert_eq!(poll.shown, "https://ledger.example/v1/manifest");
        for near in ["a.json", "/v1/a.json#", "HTTPS://Ledger.example:443/v1/a.json"] {
            assert_eq!(poll.locate(near).unwrap().path(), "/v1/a.json");
        }
        for far in [
            "http://ledger.example/a",
            "https://ledger.example:444/a",
            "//other.example/a",
            "https://ledger.example@other.example/a",
            "blob:https://ledger.example/a",
            "urn:schema:a",
            "a.json#/$defs/b",
        ] {
            assert!(poll.locate(far).is_err(), "{far}");
        }
    }
}
