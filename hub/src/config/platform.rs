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
    /// Its older name.
    env_name: Option<String> = "ENV_NAME" or "",
    /// Tenant Manager's URL. With it and `MULTI_TENANT_ENABLED`, only the tenants that it lists are served.
    manager: Option<Url> = "MULTI_TENANT_URL" or "",
    /// Sent to it as `X-API-Key`. Required with the URL.
    api_key: Option<SecretString> = "MULTI_TENANT_SERVICE_API_KEY" or "",
    /// How often the whole list is loaded again.
    refresh: Duration = "STREAMING_HUB_TENANT_REFRESH_INTERVAL" or "60s" if at_least(Duration::from_millis(100)),
    /// The Redis on which Tenant Manager announces changes. Without it, they take until the next load.
    events_host: Option<String> = "MULTI_TENANT_REDIS_HOST" or "",
    /// Its port.
    events_port: u32 = "MULTI_TENANT_REDIS_PORT" or "6379" if between(1, 65_535),
    /// Its password.
    events_password: Option<SecretString> = "MULTI_TENANT_REDIS_PASSWORD" or "",
    /// Use TLS to it.
    events_tls: bool = "MULTI_TENANT_REDIS_TLS" or "false",
    /// The CA to trust for it instead of the system's, as PEM or PEM in base64.
    events_ca: Option<Pem> = "MULTI_TENANT_REDIS_CA_CERT" or "",
    /// `host:port` of a Redis through which replicas share the pull limit. Without it, each keeps its own.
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
        let mut open = |name: &str, address: Option<String>, port, password, tls, ca| {
            client(&address?, port, password, tls, ca).map_err(|problem| env.problem(name, problem)).ok()
        };
        let PlatformSettings { events_host, events_port, events_password, events_tls, events_ca, .. } =
            settings;
        let events = open(
            "MULTI_TENANT_REDIS_HOST",
            events_host,
            events_port as u16,
            events_password,
            events_tls,
            events_ca,
        );
        let PlatformSettings { limits_address, limits_password, limits_tls, limits_ca, .. } = settings;
        let limits = open(
            "STREAMING_HUB_REDIS_ADDRESS",
            limits_address,
            USUAL_PORT,
            limits_password,
            limits_tls,
            limits_ca,
        );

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

/// It connects to nothing yet.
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
    let login = password
        .iter()
        .fold(RedisConnectionInfo::default(), |login, password| login.set_password(password.expose_secret()));
    let client =
        address.into_connection_info().map(|info| info.set_redis_settings(login)).and_then(|info| match ca {
            Some(Pem(pem)) => Client::build_with_tls(
                info,
                TlsCertificates { client_tls: None, root_cert: Some(pem.into()) },
            ),
            None => Client::open(info),
        });
    client.map_err(|error| error.to_string())
}
