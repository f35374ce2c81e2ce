//! WebAssembly plugins. This is the only code that names wasmtime.

mod chain;
pub mod compile;
mod engine;
mod limits;
mod registry;
mod sandbox;
mod text;
mod threads;
mod wit;

use std::{sync::Arc, time::Duration};

pub use chain::{Chain, Decision, Processed};
use moka::{future::Cache, policy::EvictionPolicy};
use opentelemetry::metrics::Meter;
pub use registry::PinError;
pub use sandbox::{Call, Module, Sandbox};
pub use threads::Payer;
use threads::Threads;

use crate::{
    config::Config,
    store::{self, Store, bounded},
    subscription::Digest,
    tenant::{TenantId, share::Budget},
};

/// How long a stored plugin that would not load is not tried again.
const BROKEN_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, thiserror::Error)]
pub enum LoadError {
    /// Says what is wrong with the file, and what to do.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Internal(String),
    #[error(transparent)]
    Store(Arc<store::Error>),
}

impl From<store::Error> for LoadError {
    fn from(error: store::Error) -> Self {
        Self::Store(error.into())
    }
}

/// The sandbox as a server uses it: on its own threads, with modules from Postgres.
#[derive(Clone)]
pub struct Host {
    store: Store,
    sandbox: Arc<Sandbox>,
    threads: Threads,
    modules: Cache<Digest, Arc<Module>>,
    broken: Cache<Digest, LoadError>,
    /// One compilation runs at a time, and each tenant has one place in the line for it.
    compiler: Arc<tokio::sync::Mutex<()>>,
    places: Cache<TenantId, Arc<tokio::sync::Mutex<()>>>,
    /// Memory for what transforms add to events.
    growth: Arc<Budget>,
}

impl Host {
    pub fn new(config: &Config, store: Store, meter: &Meter) -> anyhow::Result<Self> {
        let settings = &config.plugins;
        let modules =
            Cache::builder().eviction_policy(EvictionPolicy::lru()).max_capacity(settings.cache_bytes);
        Ok(Self {
            sandbox: Arc::new(Sandbox::new(settings, config.limits.data_bytes, settings.threads, meter)?),
            threads: Threads::start(settings.threads)?,
            modules: modules.weigher(|_, module: &Arc<Module>| module.code_bytes() as u32).build(),
            broken: Cache::builder().max_capacity(1000).time_to_live(BROKEN_FOR).build(),
            compiler: Default::default(),
            places: Cache::builder().time_to_idle(Duration::from_secs(3600)).build(),
            growth: Budget::new(config.dispatch.buffer_bytes / 2),
            store,
        })
    }

    /// Keeps the threads and the compiled modules, which are known by their content and so never stale.
    pub fn with_store(&self, store: Store) -> Self {
        Self { store, ..self.clone() }
    }

    /// Makes one call on a plugin thread.
    pub async fn call<T: Send + 'static>(
        &self,
        payer: Payer,
        call: impl FnOnce(&Sandbox) -> Call<T> + Send + 'static,
    ) -> Call<T> {
        let state = (self.sandbox.clone(), Some(call), None);
        let done = self.threads.run(payer, state, |(sandbox, call, result)| {
            *result = call.take().map(|call| call(sandbox));
            true
        });
        let failed = || Call { result: Err("the sandbox failed".into()), log: String::new(), fuel: 0 };
        done.await.and_then(|(.., result)| result).unwrap_or_else(failed)
    }

    /// A stored plugin, which the caller has made sure that `tenant` may use. It compiled when it was uploaded,
    /// so if it does not now, the fault is this replica's: its load, its memory or its limits.
    pub async fn module(&self, tenant: &TenantId, digest: &Digest) -> Result<Arc<Module>, LoadError> {
        if let Some(module) = self.modules.get(digest).await {
            return Ok(module);
        }
        if let Some(error) = self.broken.get(digest).await {
            return Err(error);
        }
        let wasm = async {
            let wasm = bounded(self.store.plugin_wasm(digest)).await?;
            wasm.ok_or_else(|| LoadError::Internal("it has been deleted".into()))
        };
        match Box::pin(self.compiled(tenant, digest, wasm)).await {
            Err(LoadError::Invalid(why)) => {
                let error = LoadError::Internal(why);
                self.broken.insert(digest.clone(), error.clone()).await;
                Err(error)
            }
            module => module,
        }
    }

    pub async fn compiled(
        &self,
        tenant: &TenantId,
        digest: &Digest,
        wasm: impl Future<Output = Result<Vec<u8>, LoadError>>,
    ) -> Result<Arc<Module>, LoadError> {
        let compile = async {
            let place = self.places.get_with_by_ref(tenant, async { Arc::default() }).await;
            let _turn = (place.lock().await, self.compiler.lock().await);
            self.sandbox.load(&wasm.await?).await.map(Arc::new)
        };
        self.modules.try_get_with_by_ref(digest, compile).await.map_err(Arc::unwrap_or_clone)
    }
}
