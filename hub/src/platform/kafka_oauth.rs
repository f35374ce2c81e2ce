//! Tokens for Kafka's OAUTHBEARER, by OAuth's client-credentials grant. No error here quotes a secret.

use std::time::Duration;

use rdkafka::client::OAuthToken;
use reqwest::{Certificate, header::CONTENT_TYPE};
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use url::form_urlencoded::{Serializer, byte_serialize};

use crate::config::{KafkaLogin, OAuthClient, Pem};

const MAX_ANSWER_BYTES: usize = 64 * 1024;

/// A token whose answer gives no `expires_in` is taken to last this long.
const ASSUMED_LIFE: Duration = Duration::from_secs(60);
const LONGEST_LIFE: Duration = Duration::from_secs(24 * 3600);

/// The errors of RFC 6749, section 5.2. Any other text in a refusal might repeat the secret.
const REFUSALS: [&str; 6] = [
    "invalid_request",
    "invalid_client",
    "invalid_grant",
    "unauthorized_client",
    "unsupported_grant_type",
    "invalid_scope",
];

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    /// Seconds. Some servers write the number as a string.
    #[serde(default)]
    expires_in: Value,
}

pub async fn token(login: &KafkaLogin) -> Result<OAuthToken, String> {
    let client = login.oauth().ok_or("set STREAMING_HUB_KAFKA_SASL_MECHANISM and the OAuth settings")?;
    let asked = chrono::Utc::now().timestamp_millis();
    let Grant { access_token, expires_in } = grant(&client)
        .await
        .map_err(|why| format!("STREAMING_HUB_KAFKA_OAUTH_TOKEN_URL gave no token: {why}"))?;
    let seconds = expires_in.as_u64().or_else(|| expires_in.as_str()?.trim().parse().ok());
    let life = seconds.filter(|seconds| *seconds > 0).map_or(ASSUMED_LIFE, Duration::from_secs);
    let lifetime_ms = asked + life.min(LONGEST_LIFE).as_millis() as i64;
    Ok(OAuthToken { token: access_token, principal_name: client.id.to_owned(), lifetime_ms })
}

async fn grant(client: &OAuthClient<'_>) -> Result<Grant, String> {
    let mut http = super::builder();
    if let Some(Pem(ca)) = client.ca {
        http = http
            .tls_certs_only(Certificate::from_pem_bundle(ca.as_bytes()).map_err(|error| error.to_string())?);
    }
    let form = Serializer::new(String::new())
        .append_pair("grant_type", "client_credentials")
        .extend_pairs(client.scope.map(|scope| ("scope", scope)))
        .finish();
    // RFC 6749, section 2.3.1, has both encoded before they go into the header.
    let [id, secret] = [client.id, client.secret.expose_secret()]
        .map(|text| String::from_iter(byte_serialize(text.as_bytes())));
    let request = http.build().map_err(|error| error.to_string())?.post(client.token_url.clone());
    let request =
        request.basic_auth(id, Some(secret)).header(CONTENT_TYPE, "application/x-www-form-urlencoded");

    let response = super::send(request.body(form)).await?;
    let status = response.status();
    if !status.is_client_error() {
        return super::read_json(response, MAX_ANSWER_BYTES).await;
    }
    let body = super::read_body(response, MAX_ANSWER_BYTES).await.unwrap_or_default();
    let body: Value = serde_json::from_slice(&body).unwrap_or_default();
    Err(match REFUSALS.iter().find(|refusal| body["error"] == **refusal) {
        Some(refusal) => format!("it answered {status}: {refusal}"),
        None => format!("it answered {status}"),
    })
}
