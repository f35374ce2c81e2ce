//! Tokens for Kafka's OAUTHBEARER, by OAuth's client-credentials grant. No error here quotes a secret.

use std::time::Duration;

use rdkafka::client::OAuthToken;
use reqwest::{Certificate, header::CONTENT_TYPE};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use url::{
    Url,
    form_urlencoded::{Serializer, byte_serialize},
};

use crate::{
    config::{KafkaLogin, Pem},
    net::http::{LONGEST_LIFE, MAX_ANSWER_BYTES, TIMEOUT},
};

/// A token whose answer gives no `expires_in` is taken to last this long.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
struct OAuthGrant {
    access_token: String,
    /// Seconds. Some servers write the number as a string.
    #[serde(default)]
    expires_in: Value,
}

pub async fn token(login: &KafkaLogin) -> Result<OAuthToken, String> {
    let KafkaLogin { token_url: Some(url), client_id: Some(id), client_secret: Some(secret), .. } = login
    else {
        return Err("set STREAMING_HUB_KAFKA_SASL_MECHANISM and the OAuth settings".into());
    };
    let asked = chrono::Utc::now().timestamp_millis();
    let OAuthGrant { access_token, expires_in } = grant(login, url, [id.as_str(), secret.expose_secret()])
        .await
        .map_err(|why| format!("STREAMING_HUB_KAFKA_OAUTH_TOKEN_URL gave no token: {why}"))?;
    let seconds = expires_in
        .as_f64()
        .map(|seconds| seconds as u64)
        .or_else(|| expires_in.as_str()?.trim().parse().ok());
    let life = seconds.filter(|seconds| *seconds > 0).map_or(ASSUMED_LIFE, Duration::from_secs);
    let lifetime_ms = asked + life.min(LONGEST_LIFE).as_millis() as i64;
    Ok(OAuthToken { token: access_token, principal_name: id.clone(), lifetime_ms })
}

async fn grant(login: &KafkaLogin, url: &Url, credentials: [&str; 2]) -> Result<OAuthGrant, String> {
    let mut http = crate::net::http::direct().timeout(TIMEOUT);
    if let Some(Pem(ca)) = &login.token_ca {
        http = http
            .tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes()).map_err(|error| error.to_string())?);
    }
    let form = Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .extend_pairs(login.scope.iter().map(|scope| ("scope", scope)))
        .finish();
    // RFC 6749, section 2.3.1, requires both to be form-encoded before they go into the header.
    let [id, encoded_secret] = credentials.map(|text| String::from_iter(byte_serialize(text.as_bytes())));
    let request = http.build().map_err(|error| error.to_string())?.post(url.clone());
    let request = request
        .basic_auth(id, Some(encoded_secret))
        .header(CONTENT_TYPE, "application/x-www-form-urlencoded");

    let response = crate::net::http::send(request.body(form)).await?;
    let status = response.status();
    let body = crate::net::http::read_body(response, MAX_ANSWER_BYTES).await;
    let answer: Value =
        body.as_ref().ok().and_then(|body| serde_json::from_slice(body).ok()).unwrap_or_default();
    match crate::net::http::oauth_error(&answer, Some(credentials[1]))
        .filter(|_| answer["access_token"].is_null())
    {
        Some(code) => Err(format!("it answered {status}: {code}")),
        None if !status.is_success() => Err(format!("it answered {status}")),
        None => body
            .and_then(|_| serde_json::from_value(answer).map_err(|_| "its answer has another shape".into())),
    }
}
