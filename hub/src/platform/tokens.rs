//! Tokens for manifests that need one: credentials from Secrets Manager, exchanged at Lerian's
//! authorization service. No error here quotes either.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use aws_smithy_types::error::metadata::ProvideErrorMetadata;
use parking_lot::Mutex;
use secrecy::SecretString;
use serde::Deserialize;
use serde_json::json;
use url::Url;

use super::SERVICE;
use crate::{
    config::Config,
    net::{
        aws::{Aws, reason},
        http::{LONGEST_LIFE, MAX_ANSWER_BYTES},
    },
    store::{Store, bounded},
};

/// With Tenant Manager, this many active tenants are tried for one that has the secret.
const TENANTS_TRIED: i64 = 20;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ClientCredentials {
    client_id: String,
    client_secret: String,
    target_base_url: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LerianGrant {
    access_token: String,
    #[serde(default)]
    expires_in: u64,
}

pub struct Tokens {
    config: Arc<Config>,
    store: Store,
    aws: Arc<Aws>,
    /// By the manifest's URL, each with the time at which it must be renewed.
    tokens: Mutex<HashMap<Url, (SecretString, Instant)>>,
}

impl Tokens {
    pub fn new(config: Arc<Config>, store: Store, aws: Arc<Aws>) -> Self {
        Self { config, store, aws, tokens: Mutex::default() }
    }

    pub fn cached(&self, manifest: &Url) -> Option<SecretString> {
        let tokens = self.tokens.lock();
        tokens.get(manifest).filter(|(_, until)| Instant::now() < *until).map(|(token, _)| token.clone())
    }

    pub(super) fn forget(&self) {
        self.tokens.lock().clear();
    }

    /// Reads the secret again each time, since a refused token may mean that the credentials were rotated.
    pub async fn renew(&self, manifest: &Url) -> Result<SecretString, String> {
        let address = self.config.auth.address.as_ref().filter(|_| self.config.aws.region.is_some());
        let address = address.ok_or("set PLUGIN_AUTH_ADDRESS and AWS_REGION for the hub to get a token")?;
        let ClientCredentials { client_id, client_secret, target_base_url } =
            self.credentials(manifest).await?;
        let target = target_base_url.filter(|url| !url.trim().is_empty());
        if target.is_some_and(|url| Url::parse(&url).ok().is_none_or(|url| url.origin() != manifest.origin()))
        {
            return Err("the secret's `targetBaseUrl` is on another origin, so no token is sent here".into());
        }

        let exchange = async {
            let request = super::client().map_err(|error| error.to_string())?;
            let request = request.post(super::endpoint(address, "/v1/login/oauth/access_token"));
            let login = json!({"grantType": "client_credentials", "clientId": client_id, "clientSecret": client_secret});
            crate::net::http::read_json(crate::net::http::send(request.json(&login)).await?, MAX_ANSWER_BYTES)
                .await
        };
        let asked = Instant::now();
        let grant: LerianGrant =
            exchange.await.map_err(|why| format!("the authorization service gave no token: {why}"))?;
        let (token, life) = (SecretString::from(grant.access_token), Duration::from_secs(grant.expires_in));
        let until = asked + life.min(LONGEST_LIFE).mul_f64(0.9);
        self.tokens.lock().insert(manifest.clone(), (token.clone(), until));
        Ok(token)
    }

    /// The URL's fragment, which is never sent, may name the producer and the tenant.
    async fn credentials(&self, manifest: &Url) -> Result<ClientCredentials, String> {
        let named: HashMap<_, _> =
            url::form_urlencoded::parse(manifest.fragment().unwrap_or_default().as_bytes()).collect();
        let first_label = manifest.domain().and_then(|host| host.split('.').next());
        let producer = named.get("producer").map(|name| &**name).or(first_label);
        let producer =
            producer.ok_or("end its URL with #producer=NAME for the hub to find its credentials")?;
        let Config { platform, tenancy, .. } = &*self.config;
        let tenants = match (named.get("tenant"), &platform.manager) {
            (Some(tenant), _) => vec![tenant.to_string()],
            (None, None) => vec![tenancy.tenant.to_string()],
            (None, Some(_)) => {
                bounded(self.store.active_tenants(TENANTS_TRIED)).await.map_err(|error| error.to_string())?
            }
        };

        let secrets =
            aws_sdk_secretsmanager::Client::new(self.aws.config().await.map_err(|error| error.to_string())?);
        let mut failure = "no tenant is active, so none has credentials".to_owned();
        let mut last_refusal = None;
        for tenant in tenants {
            let name = format!("tenants/{}/{tenant}/{SERVICE}/m2m/{producer}/credentials", platform.env_name);
            match Box::pin(secrets.get_secret_value().secret_id(&name).send()).await {
                Ok(secret) => {
                    let credentials = serde_json::from_str(secret.secret_string().unwrap_or_default());
                    return credentials
                        .map_err(|_| format!("the secret {name} lacks `clientId` or `clientSecret`"));
                }
                Err(error) => {
                    let Some(code) = error.code() else {
                        tracing::warn!(secret = name, reason = reason(&error), "cannot read a secret");
                        return Err("Secrets Manager did not answer, or the hub has no AWS identity".into());
                    };
                    failure = format!("Secrets Manager answered {code} for {name}");
                    last_refusal = Some((name, reason(&error)));
                }
            }
        }
        if let Some((secret, reason)) = last_refusal {
            tracing::warn!(secret, reason, "cannot read a secret");
        }
        Err(failure)
    }
}
