//! Posts events to a developer's own server, as the hub would to a webhook. Nothing is retried.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use http::header::CONTENT_TYPE;
use secrecy::ExposeSecret;
use serde_json::value::RawValue;
use url::Url;

use crate::{
    event::json::STRUCTURED,
    net::http::{direct, send},
    sink::Signer,
    subscription::{Secrets, Signature},
};

pub const SECRET_VARIABLE: &str = "STREAMING_HUB_WEBHOOK_SECRET";
const TIMEOUT: Duration = Duration::from_secs(15);

pub struct Forwarder {
    client: reqwest::Client,
    url: Url,
    signer: Signer,
    /// The secret that was generated, if the developer gave none.
    new_secret: Option<Secrets>,
}

impl Forwarder {
    pub fn new(url: Url, secret: Option<String>) -> Result<Self> {
        let secrets = match &secret {
            Some(secret) => Secrets::new(Signature::Standard, Some(secret))
                .ok()
                .context("STREAMING_HUB_WEBHOOK_SECRET must be `whsec_` and base64")?,
            None => Secrets::new(Signature::Standard, None)?,
        };
        Ok(Self {
            client: direct().timeout(TIMEOUT).build()?,
            url,
            signer: Signer::new(Signature::Standard, None, &secrets),
            new_secret: secret.is_none().then_some(secrets),
        })
    }

    pub fn announce(&self) {
        let secret = self.new_secret.as_ref().map(|secrets| secrets.current.expose_secret());
        eprintln!("Forwarding to {}, signed with {}", self.url, secret.unwrap_or(SECRET_VARIABLE));
    }

    /// Returns a line that says how it went.
    pub async fn post(&self, id: String, event: &RawValue) -> String {
        let mut request =
            self.client.post(self.url.clone()).header(CONTENT_TYPE, STRUCTURED).header("webhook-id", &id);
        for (name, value) in self.signer.headers(&id, "", event.get().as_bytes(), chrono::Utc::now()) {
            request = request.header(&*name, value);
        }
        let started = Instant::now();
        match send(request.body(event.get().to_owned())).await {
            Ok(response) => {
                format!("forwarded: {} in {} ms", response.status(), started.elapsed().as_millis())
            }
            Err(why) => format!("not forwarded to {}: {why}", self.url),
        }
    }
}
