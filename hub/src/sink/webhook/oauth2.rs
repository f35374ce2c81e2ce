//! Access tokens from the client-credentials grant, each fetched once for all the requests that need it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{
    HeaderMap, HeaderValue,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT},
};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde_json::Value;
use tokio::time::{Instant, timeout};
use url::form_urlencoded::{Serializer, byte_serialize};

use super::{
    client::{AGENT, Client, NoResponse, Reuse, Target},
    spelling,
    tokens::{Fetched, LONGEST_LIFE, Shared, Token},
};
use crate::{
    event::json::without_bom,
    net::http::oauth_error,
    sink::READ_BYTES,
    subscription::{ClientAuth, OAuth2, Subscription},
    tenant::vault::hash_parts,
    time::duration::Span,
};

/// These kinds of token need a proof with each request. Servers have many names for a bearer token.
const NOT_BEARER: [&str; 4] = ["dpop", "mac", "pop", "n_a"];

const MAX_TOKEN_BYTES: usize = 16 * 1024;

/// A token is replaced this long before it expires, or after four fifths of a shorter life.
const MARGIN: Duration = Duration::from_secs(60);

pub struct Grant {
    settings: OAuth2,
    /// The client may log in by its certificate alone, as in RFC 8705.
    has_certificate: bool,
    target: Target,
    shared: Arc<Shared>,
}

impl Grant {
    /// `target` is the token's URL.
    pub fn new(
        client: &Client,
        subscription: &Subscription,
        settings: &OAuth2,
        has_certificate: bool,
        target: Target,
    ) -> Self {
        let text = serde_json::to_vec(settings).expect("string keys always serialize");
        let key = hash_parts([subscription.tenant.as_str().as_bytes(), &text, &target.key]);
        let shared = client.tokens.of_grant(key);
        let grant = Self { settings: settings.clone(), has_certificate, target, shared };
        // Whoever saves a subscription may just have changed what its client is allowed.
        if grant.shared.revision.fetch_max(subscription.revision, Relaxed) < subscription.revision {
            grant.forget_token();
        }
        grant
    }

    pub fn forget_token(&self) {
        self.shared.round.fetch_add(1, Relaxed);
    }

    /// Drops this token, but not one that has replaced it already.
    pub fn refuse(&self, token: &Token) {
        self.shared.round.fetch_max(token.round + 1, Relaxed);
    }

    /// Those who waited for a fetch share its outcome, even a failure.
    pub async fn token(self: &Arc<Self>, client: &Arc<Client>, limit: Span) -> Fetched {
        let (asked, round) = (Instant::now(), self.shared.round.load(Relaxed));
        let mut latest = self.shared.latest.clone().lock_owned().await;
        match &*latest {
            Some((_, Ok(token))) if token.round < round => {}
            Some((_, Ok(token))) if Instant::now() < token.good_until => return Ok(token.clone()),
            Some((ended, outcome)) if *ended >= asked => return outcome.clone(),
            _ => {}
        }
        // The fetch has a task and a timeout of its own, so it goes on for the others when this request gives up.
        let (grant, client) = (self.clone(), client.clone());
        let fetch = tokio::spawn(async move {
            let fetched =
                timeout(limit.0, grant.fetch(&client)).await.unwrap_or_else(|_| Err(timed_out(limit)));
            latest.insert((Instant::now(), fetched.map(Arc::new))).1.clone()
        });
        fetch.await.map_err(|error| error.to_string())?
    }

    async fn fetch(&self, client: &Client) -> Result<Token, String> {
        let (started, round) = (Instant::now(), self.shared.round.load(Relaxed));
        let (headers, form) = self.request()?;
        let request = self
            .target
            .request(headers, &spelling::extensions_for(&[]), form.into())
            .map_err(|error| error.to_string())?;
        let (response, mut connection) =
            client.send(&self.target, request, Reuse::Nothing).await.map_err(|error| match error {
                NoResponse::Stale(why)
                | NoResponse::Failed(why)
                | NoResponse::Malformed { flaw: why, .. } => {
                    format!("the token server could not be asked: {why}")
                }
            })?;
        let status = response.status();
        let body = connection.drive(Limited::new(response.into_body(), READ_BYTES).collect()).await;
        let body = body.map(|body| body.to_bytes());
        let answer: Value = body
            .as_ref()
            .ok()
            .and_then(|body| serde_json::from_slice(without_bom(body)).ok())
            .unwrap_or_default();

        // Some servers answer a refusal with 200.
        let code = oauth_error(&answer, self.settings.client_secret.as_deref());
        if !status.is_success()
            || (code.is_some() && answer["access_token"].as_str().is_none_or(str::is_empty))
        {
            let code = code.map(|code| format!(" ({code})"));
            return Err(format!("the token server answered {status}{}", code.unwrap_or_default()));
        }
        let token = match body {
            Ok(_) => read_token(&answer, started, round),
            Err(error) if error.is::<LengthLimitError>() => Err("is over 64 KiB"),
            Err(_) => Err("broke off"),
        };
        token.map_err(|why| format!("the token server's answer {why}"))
    }

    fn request(&self) -> Result<(HeaderMap, String), String> {
        let OAuth2 { client_id, client_secret, scopes, params, auth, .. } = &self.settings;
        let fixed = [
            (CONTENT_TYPE, "application/x-www-form-urlencoded"),
            (ACCEPT, "application/json"),
            (USER_AGENT, AGENT),
        ];
        let mut headers =
            HeaderMap::from_iter(fixed.map(|(name, value)| (name, HeaderValue::from_static(value))));
        let mut form = Serializer::new(String::new());
        form.append_pair("grant_type", "client_credentials").extend_pairs(params);
        form.extend_pairs((!scopes.is_empty()).then(|| ("scope", scopes.join(" "))));
        match (auth, client_secret) {
            (ClientAuth::Basic | ClientAuth::Post, None) if !self.has_certificate => {
                return Err("`oauth2` has no `client_secret`: send it again".into());
            }
            (ClientAuth::Certificate, _) | (_, None) => _ = form.append_pair("client_id", client_id),
            (ClientAuth::Post, Some(secret)) => {
                form.append_pair("client_id", client_id).append_pair("client_secret", secret);
            }
            (ClientAuth::Basic, Some(secret)) => {
                // RFC 6749 has both parts form-encoded first.
                let login = [client_id, secret]
                    .map(|part| String::from_iter(byte_serialize(part.as_bytes())))
                    .join(":");
                let basic = format!("Basic {}", BASE64_STANDARD.encode(login));
                headers.insert(AUTHORIZATION, basic.try_into().expect("base64 fits in a header"));
            }
        }
        Ok((headers, form.finish()))
    }
}

pub fn timed_out(limit: Span) -> String {
    format!("the token server timed out after {limit}")
}

fn read_token(answer: &Value, asked: Instant, round: u64) -> Result<Token, &'static str> {
    let text = answer["access_token"]
        .as_str()
        .map(str::trim)
        .filter(|text| text.is_ascii() && (1..=MAX_TOKEN_BYTES).contains(&text.len()));
    let authorization = text.and_then(|text| format!("Bearer {text}").try_into().ok());
    let authorization = authorization.ok_or("is not JSON with a usable `access_token`")?;
    let kind = answer["token_type"].as_str().unwrap_or_default().trim().to_ascii_lowercase();
    if NOT_BEARER.contains(&kind.as_str()) {
        return Err("has a `token_type` such as DPoP or MAC, and the hub can send only a bearer token");
    }
    // Some servers send the number as a string.
    let seconds =
        answer["expires_in"].as_f64().or_else(|| answer["expires_in"].as_str()?.trim().parse().ok());
    let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds.max(0.0)).ok());
    let life = life.unwrap_or(LONGEST_LIFE).min(LONGEST_LIFE);
    Ok(Token { authorization, round, good_until: asked + life - MARGIN.min(life / 5) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_token_is_kept_until_shortly_before_it_expires() {
        let now = Instant::now();
        for (life, kept) in [
            (json!(3600), 3540),
            (json!("10"), 8),
            (json!(-1), 0),
            (json!(1e300), 86_340),
            (json!(null), 86_340),
        ] {
            let token = read_token(
                &json!({"access_token": "t", "token_type": "BearerToken", "expires_in": life}),
                now,
                0,
            )
            .unwrap();
            assert_eq!((token.good_until - now).as_secs(), kept, "{life}");
        }
        for answer in
            [json!({}), json!({"access_token": "a\nb"}), json!({"access_token": "t", "token_type": "mac"})]
        {
            assert!(read_token(&answer, now, 0).is_err(), "{answer}");
        }
    }
}
