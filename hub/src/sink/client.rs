//! Pooled HTTP clients that connect only where the guard allows.

use std::{sync::Arc, time::Duration};

use reqwest::{
    Certificate, Client, ClientBuilder, Proxy,
    dns::{Addrs, Name, Resolve, Resolving},
    redirect,
};
use url::Url;

use super::{
    aws::{Sessions, Trust},
    guard::{Guard, Refusal, is_tls},
    rabbitmq::Brokers,
};
use crate::{
    aws::Aws,
    config::{Pem, Sinks},
};

/// Shorter than most servers' keep-alive, so that a pooled connection is seldom closed under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// Behind a proxy, how long a host that passed the guard is not looked up again.
const PASSED_FOR: Duration = Duration::from_secs(10);

pub struct Outbound {
    pub aws: Sessions,
    pub(super) brokers: Brokers,
    guard: Arc<Guard>,
    /// Two clients, because the resolver must know whether the connection will use TLS.
    plain: Client,
    tls: Client,
    /// Origins that passed. Only with a proxy, which does the connecting and so bypasses the resolver.
    passed: Option<moka::future::Cache<url::Origin, ()>>,
}

struct GuardedResolver {
    guard: Arc<Guard>,
    tls: bool,
}

impl Resolve for GuardedResolver {
    fn resolve(&self, name: Name) -> Resolving {
        let (guard, tls) = (self.guard.clone(), self.tls);
        Box::pin(async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            Ok(Box::new(guard.admit(resolved, tls)?.into_iter()) as Addrs)
        })
    }
}

/// With the operator's proxy and CA, and without the guard.
pub(super) fn builder(settings: &Sinks, tls: bool) -> reqwest::Result<ClientBuilder> {
    let builder = Client::builder()
        .user_agent(concat!("streaming-hub/", env!("CARGO_PKG_VERSION")))
        .redirect(redirect::Policy::none())
        .retry(reqwest::retry::never())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .no_proxy();
    let builder = match (&settings.ca, tls || settings.proxy.is_some()) {
        (_, false) => builder.tls_certs_only([]),
        (Some(Pem(pem)), true) => builder.tls_certs_merge(Certificate::from_pem_bundle(pem.as_bytes())?),
        (None, true) => builder,
    };
    Ok(match &settings.proxy {
        Some(proxy) => builder.proxy(Proxy::all(proxy.clone())?),
        None => builder,
    })
}

impl Outbound {
    pub fn new(settings: &Sinks, production: bool, trust: Trust, aws: Arc<Aws>) -> reqwest::Result<Self> {
        let guard = Arc::new(Guard {
            allowed: settings.allow.clone(),
            allow_everything: settings.allow_private,
            require_tls: production,
        });
        let client = |tls| {
            let builder = builder(settings, tls)?;
            match settings.proxy {
                Some(_) => builder.build(),
                None => builder.dns_resolver(GuardedResolver { guard: guard.clone(), tls }).build(),
            }
        };
        let passed = || moka::future::Cache::builder().max_capacity(10_000).time_to_live(PASSED_FOR).build();
        Ok(Self {
            aws: Sessions::new(trust, aws, settings),
            brokers: Brokers::new(guard.clone(), settings.ca.clone()),
            plain: client(false)?,
            tls: client(true)?,
            passed: settings.proxy.is_some().then(passed),
            guard,
        })
    }

    /// For when a subscription is saved.
    pub async fn check(&self, url: &Url) -> Result<(), Refusal> {
        self.guard.check_url(url).await
    }

    pub(super) async fn client_for(&self, url: &Url) -> Result<&Client, Arc<Refusal>> {
        match &self.passed {
            Some(passed) => Box::pin(passed.try_get_with(url.origin(), self.guard.check_url(url))).await?,
            None => self.guard.check_literal(url)?,
        }
        Ok(if is_tls(url) { &self.tls } else { &self.plain })
    }
}
