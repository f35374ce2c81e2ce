//! Tenant Manager, and the two uses of Redis.

use std::time::Duration;

use redis::{Client, ConnectionAddr, IntoConnectionInfo, RedisConnectionInfo, TlsCertificates};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use super::{
    Env, Pem, Service, Tenancy,
    env::{at_least, between, settings},
};

const USUAL_PORT: u16 = 6379;

settings!(PlatformSettings {
    /// The platform's name for this environment, in Tenant Manager's channel and in the names of secrets.
    /// It is used in lower case. Unset, it is `ENV_NAME` or `STREAMING_HUB_ENV`.
    environment_name: Option<String> = "ENVIRONMENT_NAME" or "",
    /// An older name for `ENVIRONMENT_NAME`.
    env_name: Option<String> = "ENV_NAME" or "",
    /// Tenant Manager's URL. With it and `MULTI_TENANT_ENABLED`, only the tenants that it lists are served.
    manager: Option<Url> = "MULTI_TENANT_URL" or "",
    /// Sent to it as `X-API-Key`. Required with the URL.
    api_key: Option<SecretString> = "MULTI_TENANT_SERVICE_API_KEY" or "",
    /// How often the whole list is loaded again.
    refresh: Duration = "STREAMING_HUB_TENANT_REFRESH_INTERVAL" or "60s" if at_least(Duration::from_millis(100)),
    /// The Redis on which Tenant Manager announces changes. Without it, a change is seen at the next load.
    events_host: Option<String> = "MULTI_TENANT_REDIS_HOST" or "",
    /// Its port.
    events_port: u32 = "MULTI_TENANT_REDIS_PORT" or "6379" if between(1, 65_535),
    /// Its password.
    events_password: Option<SecretString> = "MULTI_TENANT_REDIS_PASSWORD" or "",
    /// Use TLS to it.
    events_tls: bool = "MULTI_TENANT_REDIS_TLS" or "false",
    /// The CA to trust for it instead of the system's, as PEM or PEM in base64.
    events_ca: Option<Pem> = "MULTI_TENANT_REDIS_CA_CERT" or "",
    /// `host:port` of a Redis through which replicas share rate limits. Without it, each keeps its own.
    limits_address: Option<String> = "STREAMING_HUB_REDIS_ADDRESS" or "",
    /// Its password.
    limits_password: Option<SecretString> = "STREAMING_HUB_REDIS_PASSWORD" or "",
    /// Use TLS to it.
    limits_tls: bool = "STREAMING_HUB_REDIS_TLS" or "false",
    /// The CA to trust for it instead of the system's.
    limits_ca: Option<Pem> = "STREAMING_HUB_REDIS_CA_CERT" or "",
});

#[derive(Clone)]
pub struct TenantManager {
    pub url: Url,
    pub api_key: SecretString,
    pub refresh: Duration,
    pub events: Option<Client>,
}

pub struct Platform {
    pub env_name: String,
    pub manager: Option<TenantManager>,
    pub limits: Option<Client>,
}

impl Platform {
    pub fn read(env: &mut Env, service: &Service, tenancy: &Tenancy, warnings: &mut Vec<String>) -> Self {
        let settings = PlatformSettings::read(env);
        let events = settings.events_host.and_then(|host| {
            let port = settings.events_port as u16;
            let client =
                client(&host, port, settings.events_password, settings.events_tls, settings.events_ca);
            env.ok("MULTI_TENANT_REDIS_HOST", client)
        });
        let limits = settings.limits_address.and_then(|host| {
            let client =
                client(&host, USUAL_PORT, settings.limits_password, settings.limits_tls, settings.limits_ca);
            env.ok("STREAMING_HUB_REDIS_ADDRESS", client)
        });

        let manager = match (settings.manager, settings.api_key) {
            (None, _) => None,
            _ if !tenancy.multi_tenant => {
                warnings.push("MULTI_TENANT_URL has no effect while MULTI_TENANT_ENABLED is false".into());
                None
            }
            (Some(url), Some(api_key)) => {
                Some(TenantManager { url, api_key, refresh: settings.refresh, events })
            }
            (Some(_), None) => {
                env.problem("MULTI_TENANT_SERVICE_API_KEY", "is required with MULTI_TENANT_URL");
                None
            }
        };
        let env_name = settings.environment_name.or(settings.env_name).map(|name| name.to_lowercase());
        Self { env_name: env_name.unwrap_or_else(|| service.environment.to_string()), manager, limits }
    }
}

/// Makes a Redis client, which does not connect until it is used.
fn client(
    address: &str,
    port: u16,
    password: Option<SecretString>,
    tls: bool,
    ca: Option<Pem>,
) -> Result<Client, String> {
    let url = Url::parse(&format!("redis://{}", address.trim_end_matches('/'))).ok();
    let url =
        url.filter(|url| url.path().is_empty() && url.password().is_none() && url.username().is_empty());
    let url = url.ok_or("must be a host or host:port, with no scheme or password")?;
    let (host, port) =
        (url.host_str().unwrap_or_default().trim_matches(['[', ']']).into(), url.port().unwrap_or(port));
    let address = match tls {
        true => ConnectionAddr::TcpTls { host, port, insecure: false, tls_params: None },
        false if ca.is_some() => return Err("has a CA, but its TLS is off".into()),
        false => ConnectionAddr::Tcp(host, port),
    };
    let mut login = RedisConnectionInfo::default();
    if let Some(password) = password {
        login = login.set_password(password.expose_secret());
    }
    let info = address.into_connection_info().map_err(|error| error.to_string())?.set_redis_settings(login);
    let client = match ca.map(|Pem(pem)| TlsCertificates { client_tls: None, root_cert: Some(pem.into()) }) {
        Some(certificates) => Client::build_with_tls(info, certificates),
        None => Client::open(info),
    };
    client.map_err(|error| error.to_string())
}
