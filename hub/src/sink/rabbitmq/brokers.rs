//! Connections to tenants' brokers. They are shared, since each costs a thread.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use moka::{future::Cache, ops::compute::Op};
use rustls::pki_types::ServerName;
use tokio_rustls::TlsConnector;
use url::Url;

use super::link::{Link, explain};
use crate::{
    net,
    sink::{Guard, is_tls, one_line},
    subscription::RabbitMq,
    tenant::TenantId,
};

const MAX_LINKS: u64 = 256;
const IDLE_TIMEOUT: Duration = Duration::from_secs(60);
const TLS_SETTINGS: net::Settings =
    net::Settings { ca: "the operator's STREAMING_HUB_SINK_CA_CERT", client_cert: "another kind of sink" };

type Links = Cache<(TenantId, Url), Arc<Link>>;

pub struct Brokers {
    guard: Arc<Guard>,
    tls: TlsConnector,
    links: Links,
}

impl Brokers {
    pub fn new(guard: Arc<Guard>, tls: TlsConnector) -> Self {
        let links = Cache::builder().max_capacity(MAX_LINKS).time_to_idle(IDLE_TIMEOUT).build();
        Self { guard, tls, links }
    }

    /// Sends that find no usable connection share one attempt to make it.
    pub(super) async fn link(&self, tenant: &TenantId, sink: &RabbitMq) -> Result<Arc<Link>, Arc<String>> {
        let key = (tenant.clone(), sink.url.clone());
        if let Some(link) = self.links.get(&key).await {
            if link.is_usable() {
                return Ok(link);
            }
            // Another send may have replaced it since.
            let remove = self.links.entry_by_ref(&key).and_compute_with(|entry| {
                let is_same = entry.is_some_and(|entry| Arc::ptr_eq(entry.value(), &link));
                std::future::ready(if is_same { Op::Remove } else { Op::Nop })
            });
            remove.await;
        }
        self.links.try_get_with(key, Box::pin(self.connect(sink))).await
    }

    async fn connect(&self, sink: &RabbitMq) -> Result<Arc<Link>, String> {
        let host = sink.url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let resolved = tokio::net::lookup_host((host, sink.port())).await.map_err(text)?;
        let addresses = self.guard.admit(resolved.collect(), is_tls(&sink.url)).map_err(text)?;
        let socket = net::dial(&addresses).await.map_err(text)?;
        let link = if is_tls(&sink.url) {
            let name = ServerName::try_from(host.to_owned()).map_err(text)?;
            let secured = self.tls.connect(name, socket).await;
            Link::open(secured.map_err(|error| net::with_advice(&text(error), &TLS_SETTINGS))?, sink).await
        } else {
            Link::open(socket, sink).await
        };
        let link = Arc::new(link.map_err(|error| explain(&error))?);
        tokio::spawn(expire(self.links.clone(), Arc::downgrade(&link)));
        Ok(link)
    }
}

fn text(error: impl ToString) -> String {
    one_line(&error.to_string())
}

/// A cache lets go of an entry only while it is being used, and a quiet hub must close connections too.
async fn expire(links: Links, link: Weak<Link>) {
    while link.strong_count() > 0 {
        tokio::time::sleep(Duration::from_secs(5)).await;
        links.run_pending_tasks().await;
    }
}
