//! What hosts' names resolve to, so that a connection is not used after its receiver has moved.

use std::{io, net::IpAddr, sync::Arc, time::Duration};

use moka::future::Cache;
use tokio::{
    net::lookup_host,
    time::{Instant, timeout},
};

/// A new connection needs a lookup that is this recent. One that is open goes by a lookup of up to `KEPT_FOR` ago.
const FRESH_FOR: Duration = Duration::from_secs(5);
const KEPT_FOR: Duration = Duration::from_secs(30);

/// A request that has an open connection waits this long for a lookup, and then uses the connection.
const RECHECK_TIMEOUT: Duration = Duration::from_secs(1);

struct Lookup {
    at: Instant,
    addresses: io::Result<Vec<IpAddr>>,
}

#[derive(Clone)]
pub struct Names(Cache<String, Arc<Lookup>>);

impl Names {
    pub fn new() -> Self {
        Self(Cache::builder().max_capacity(10_000).time_to_live(KEPT_FOR).build())
    }

    /// For a new connection.
    pub async fn resolve(&self, name: &str) -> io::Result<Vec<IpAddr>> {
        if self.0.get(name).await.is_some_and(|last| last.addresses.is_err() || last.at.elapsed() > FRESH_FOR)
        {
            self.forget(name).await;
        }
        match &self.look_up(name).await?.addresses {
            Ok(addresses) => Ok(addresses.clone()),
            Err(error) => Err(io::Error::other(error.to_string())),
        }
    }

    /// Whether the name still leads to this address. While the resolver fails, it is taken to.
    pub async fn leads_to(&self, name: &str, address: IpAddr) -> bool {
        let lookup = match self.0.get(name).await {
            Some(lookup) => Some(lookup),
            None => Box::pin(timeout(RECHECK_TIMEOUT, self.look_up(name))).await.ok().and_then(Result::ok),
        };
        lookup.is_none_or(|lookup| lookup.addresses.as_ref().map_or(true, |found| found.contains(&address)))
    }

    /// The next request looks the name up again.
    pub async fn forget(&self, name: &str) {
        self.0.invalidate(name).await;
    }

    /// Those who ask at once share one lookup. It cannot be cancelled, so it has a task of its own.
    async fn look_up(&self, name: &str) -> io::Result<Arc<Lookup>> {
        let (known, name) = (self.0.clone(), name.to_owned());
        let shared = tokio::spawn(async move {
            let ask = async {
                let addresses =
                    lookup_host((&*name, 0)).await.map(|found| found.map(|one| one.ip()).collect());
                Arc::new(Lookup { at: Instant::now(), addresses })
            };
            known.get_with_by_ref(&name, ask).await
        });
        Ok(shared.await?)
    }
}
