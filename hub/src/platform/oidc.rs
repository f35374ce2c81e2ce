//! OpenID Connect's code flow with PKCE. An error is for the person who signs in, and never quotes a token.

use std::{io, sync::Arc, time::Duration};

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use moka::future::Cache;
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, EndpointMaybeSet, EndpointNotSet,
    EndpointSet, HttpRequest, HttpResponse, IssuerUrl, Nonce, OAuth2TokenResponse, PkceCodeChallenge,
    PkceCodeVerifier, RedirectUrl, RequestTokenError, Scope, TokenResponse,
    core::{CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreProviderMetadata},
};
use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use crate::{
    config::{Config, Oidc},
    manifest::one_line,
    net::http::{read_body, read_json, send},
};

/// Below the hub's origin.
pub const CALLBACK: &str = "/console/sign-in/oidc";
/// A person may be in many groups.
const MAX_ANSWER_BYTES: usize = 512 << 10;
/// Anyone can begin a sign-in, and must not make the hub ask the provider each time.
const DISCOVERED_FOR: Duration = Duration::from_secs(60);

type Client = CoreClient<
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointMaybeSet,
    EndpointMaybeSet,
>;

/// What the browser must keep while it is at the provider.
#[derive(Serialize, Deserialize)]
pub struct Pending {
    pub state: String,
    nonce: String,
    verifier: String,
}

pub struct Person {
    /// The provider's id for them.
    pub subject: String,
    pub name: String,
    pub groups: Vec<String>,
}

pub struct Provider {
    settings: Oidc,
    issuer: IssuerUrl,
    redirect: RedirectUrl,
    http: reqwest::Client,
    discovered: Cache<(), Arc<CoreProviderMetadata>>,
}

impl Provider {
    /// `None` unless the settings name one.
    pub fn new(Config { oidc, portal, .. }: &Config) -> reqwest::Result<Option<Self>> {
        let issuer = oidc.issuer.clone().and_then(|issuer| IssuerUrl::new(issuer).ok());
        let redirect = portal
            .public_url
            .as_ref()
            .and_then(|origin| RedirectUrl::new(format!("{}{CALLBACK}", origin.0)).ok());
        let Some((issuer, redirect)) = issuer.zip(redirect) else { return Ok(None) };
        let discovered = Cache::builder().time_to_live(DISCOVERED_FOR).build();
        Ok(Some(Self { settings: oidc.clone(), issuer, redirect, http: super::client()?, discovered }))
    }

    /// Returns where to send the browser.
    pub async fn begin(&self) -> Result<(Url, Pending), String> {
        let (metadata, (challenge, verifier)) =
            (self.metadata().await?, PkceCodeChallenge::new_random_sha256());
        // A provider may refuse a scope that it does not know.
        let is_known = |name: &&str| match metadata.scopes_supported() {
            Some(known) => known.iter().any(|scope| scope.as_str() == *name),
            None => ["profile", "email"].contains(name),
        };
        let mut scopes = vec!["profile", "email", "groups", &self.settings.groups_claim];
        scopes.dedup();
        let (url, state, nonce) = self
            .client(&metadata)
            .authorize_url(
                CoreAuthenticationFlow::AuthorizationCode,
                CsrfToken::new_random,
                Nonce::new_random,
            )
            .add_scopes(scopes.into_iter().filter(is_known).map(|name| Scope::new(name.into())))
            .set_pkce_challenge(challenge)
            .url();
        Ok((
            url,
            Pending {
                state: state.into_secret(),
                nonce: nonce.secret().clone(),
                verifier: verifier.into_secret(),
            },
        ))
    }

    /// Trades the code that the browser came back with. The caller has compared the state.
    pub async fn finish(
        &self,
        code: &str,
        Pending { nonce, verifier, .. }: Pending,
    ) -> Result<Person, String> {
        let metadata = self.metadata().await?;
        let (client, http) = (self.client(&metadata), |request| call(self.http.clone(), request));
        let exchange = client
            .exchange_code(AuthorizationCode::new(code.into()))
            .map_err(|_| "it has no token endpoint")?;
        let tokens = exchange.set_pkce_verifier(PkceCodeVerifier::new(verifier)).request_async(&http).await;
        let tokens = tokens.map_err(|error| match error {
            RequestTokenError::ServerResponse(refusal) => {
                one_line(&format!("it gave no token: {:.64}", refusal.error().as_ref()))
            }
            RequestTokenError::Request(error) => error.to_string(),
            _ => "its answer with the tokens has another shape".into(),
        })?;
        let token = tokens.id_token().ok_or("it gave no ID token")?;
        // The provider may have changed its keys.
        self.discovered.invalidate_all();
        let client = self.client(&*self.metadata().await?);
        let verified = token.claims(&client.id_token_verifier(), &Nonce::new(nonce));
        let subject = verified
            .map_err(|why| one_line(&format!("its ID token is not valid: {why}")))?
            .subject()
            .to_string();

        // The library knows only the standard claims, so they are all read again from the token that it has verified.
        let payload =
            token.to_string().split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
        let mut claims = Vec::from_iter(payload.and_then(|json| serde_json::from_slice::<Value>(&json).ok()));
        // Some providers leave all but the subject to this endpoint.
        if let Some(url) =
            metadata.userinfo_endpoint().filter(|_| self.groups_in(&claims).and(name_in(&claims)).is_none())
        {
            let request = self.http.get(url.url().clone()).bearer_auth(tokens.access_token().secret());
            let more: Value = read_json(send(request).await?, MAX_ANSWER_BYTES).await?;
            claims.extend(Some(more).filter(|more| more["sub"] == subject));
        }
        let name = one_line(name_in(&claims).unwrap_or(&subject));
        Ok(Person { groups: self.groups_in(&claims).unwrap_or_default(), name, subject })
    }

    fn groups_in(&self, claims: &[Value]) -> Option<Vec<String>> {
        let name = &self.settings.groups_claim;
        let claim = |all| {
            Value::get(all, name).or_else(|| name.split('.').try_fold(all, |within, name| within.get(name)))
        };
        Some(match claims.iter().find_map(claim)? {
            Value::Array(groups) => groups.iter().filter_map(Value::as_str).map(Into::into).collect(),
            one => one.as_str().into_iter().map(Into::into).collect(),
        })
    }

    async fn metadata(&self) -> Result<Arc<CoreProviderMetadata>, String> {
        let discover = async {
            let http = |request| call(self.http.clone(), request);
            let found = CoreProviderMetadata::discover_async(self.issuer.clone(), &http).await;
            found
                .map(Arc::new)
                .map_err(|error| one_line(&format!("discovery failed: {:#}", anyhow::Error::from(error))))
        };
        self.discovered.try_get_with((), Box::pin(discover)).await.map_err(Arc::unwrap_or_clone)
    }

    fn client(&self, metadata: &CoreProviderMetadata) -> Client {
        let Oidc { client_id, client_secret, .. } = &self.settings;
        let secret = client_secret.as_ref().map(|secret| ClientSecret::new(secret.expose_secret().into()));
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_header =
            methods.is_none_or(|methods| methods.contains(&CoreClientAuthMethod::ClientSecretBasic));
        CoreClient::from_provider_metadata(
            metadata.clone(),
            ClientId::new(client_id.clone().unwrap_or_default()),
            secret,
        )
        .set_redirect_uri(self.redirect.clone())
        .set_auth_type(if takes_header { AuthType::BasicAuth } else { AuthType::RequestBody })
    }
}

/// An address that the provider has not verified could be anybody's.
fn name_in(claims: &[Value]) -> Option<&str> {
    let is_unverified = |all: &&Value| all["email_verified"] == false || all["email_verified"] == "false";
    let email = claims.iter().filter(|all| !is_unverified(all)).find_map(|all| all["email"].as_str());
    let name = claims.iter().find_map(|all| all["preferred_username"].as_str());
    email.or(name.filter(|name| !name.contains('@') || !claims.iter().any(|all| is_unverified(&all))))
}

async fn call(client: reqwest::Client, request: HttpRequest) -> io::Result<HttpResponse> {
    let request = reqwest::RequestBuilder::from_parts(client, request.try_into().map_err(io::Error::other)?);
    let response = send(request).await.map_err(io::Error::other)?;
    let mut answer = HttpResponse::default();
    (*answer.status_mut(), *answer.headers_mut()) = (response.status(), response.headers().clone());
    *answer.body_mut() = read_body(response, MAX_ANSWER_BYTES).await.map_err(io::Error::other)?.into();
    Ok(answer)
}

#[test]
fn an_unverified_address_names_nobody_also_as_a_user_name() {
    let claims = |is_verified, name| {
        [
            serde_json::json!({"email": "a@example.com", "email_verified": is_verified, "preferred_username": name}),
        ]
    };
    assert_eq!(name_in(&claims(true, "b")), Some("a@example.com"));
    assert_eq!(name_in(&claims(false, "b")), Some("b"));
    assert_eq!(name_in(&claims(false, "a@example.com")), None);
}
