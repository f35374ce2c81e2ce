//! The sandbox as a server uses it: on its own threads, with modules from Postgres.

use std::{sync::Arc, time::Duration};

use chrono::Utc;
use moka::{future::Cache, policy::EvictionPolicy};
use opentelemetry::metrics::Meter;

use super::{
    about::About,
    compile::LoadError,
    converters::LatestConverters,
    hooks::Guest,
    javascript::JavaScript,
    sandbox::{Module, Sandbox},
    threads::{Payer, Threads},
};
use crate::{
    config::Config,
    event::Event,
    store::{
        self, Store, bounded,
        catalog::converters::{Converter, ConverterSet},
    },
    subscription::{Digest, Hook, Link, PluginName, is_script},
    tenant::{TenantId, share::Budget},
};

/// How long a stored plugin that would not load is not tried again.
const BROKEN_FOR: Duration = Duration::from_secs(30);

/// Files that are being read, or compiled as scripts, at once.
const FILES: usize = 4;

const REPORT_EVERY: Duration = Duration::from_secs(5);

/// Where a plugin's file is stored.
pub enum Location<'a> {
    /// Among the tenants' and the operator's plugins, and the converters.
    Plugins,
    /// As the validator of this source.
    Producer(&'a str),
}

#[derive(Clone)]
pub struct Host {
    pub(super) store: Store,
    pub(super) sandbox: Arc<Sandbox>,
    pub threads: Threads,
    modules: Cache<Digest, Arc<Module>>,
    broken: Cache<Digest, LoadError>,
    javascript: Arc<tokio::sync::OnceCell<Arc<JavaScript>>>,
    /// One compilation runs at a time, and each tenant has at most one waiting for the compiler.
    compiler: Arc<tokio::sync::Mutex<()>>,
    compile_queues: Cache<TenantId, Arc<tokio::sync::Mutex<()>>>,
    files: Arc<tokio::sync::Semaphore>,
    /// Whether the operator has this upload.
    pub(super) operators_uploads: Cache<(PluginName, Digest), bool>,
    /// Memory for what transforms add to events.
    pub(super) growth: Arc<Budget>,
    /// The tenants for which a failure of the operator's transform has just been reported.
    pub(super) reported: Cache<TenantId, ()>,
    /// The same for converters, by their revisions.
    pub(super) reported_converters: Cache<i64, ()>,
    pub(super) converters: Arc<LatestConverters>,
}

impl Host {
    pub fn new(config: &Config, store: Store, meter: &Meter) -> anyhow::Result<Self> {
        let settings = &config.plugins;
        let modules = Cache::builder()
            .eviction_policy(EvictionPolicy::lru())
            .max_capacity(settings.cache_bytes - settings.snapshot_bytes());
        Ok(Self {
            sandbox: Arc::new(Sandbox::new(settings, config.limits.data_bytes, settings.threads, meter)?),
            threads: Threads::start(settings.threads)?,
            modules: modules.weigher(|_, module: &Arc<Module>| module.code_bytes() as u32).build(),
            broken: Cache::builder().max_capacity(1000).time_to_live(BROKEN_FOR).build(),
            operators_uploads: Cache::builder()
                .max_capacity(1000)
                .time_to_live(Duration::from_secs(30))
                .build(),
            javascript: Default::default(),
            compiler: Default::default(),
            compile_queues: Cache::builder().time_to_idle(Duration::from_secs(3600)).build(),
            files: tokio::sync::Semaphore::new(FILES).into(),
            growth: Budget::new(config.dispatch.buffer_bytes / 2),
            reported: Cache::builder().max_capacity(10_000).time_to_live(REPORT_EVERY).build(),
            reported_converters: Cache::builder().max_capacity(10_000).time_to_live(REPORT_EVERY).build(),
            converters: Arc::default(),
            store,
        })
    }

    /// Keeps the threads and the compiled modules, which are known by their content and so never stale.
    pub fn with_store(&self, store: Store) -> Self {
        Self { store, converters: Arc::default(), ..self.clone() }
    }

    pub async fn converters(&self) -> store::Result<Arc<ConverterSet>> {
        self.converters.read(&self.store).await
    }

    /// Tells a producer of its converter's failure, unless it has just been told of one.
    pub(super) async fn report_converter(&self, converter: &Converter, event: &Event, error: &str) {
        let report = async {
            let Converter { source, event_key, major, .. } = converter;
            tracing::warn!(
                source,
                event_key,
                major,
                id = event.id(),
                "a producer's converter failed, so events wait"
            );
            let error = format!("{} failed: {error}", event.label());
            let _ =
                bounded(self.store.note_converter_error(converter.revision, event.tenant(), &error)).await;
        };
        self.reported_converters.get_with(converter.revision, report).await;
    }

    /// Runs [`Sandbox::call`] on a plugin thread, out of `tenant`'s share of their time.
    pub async fn call<T: Send + 'static>(
        &self,
        tenant: &TenantId,
        module: Arc<Module>,
        hook: Option<Hook>,
        run: impl FnOnce(&mut Guest) -> wasmtime::Result<T> + Send + 'static,
    ) -> Result<T, String> {
        let (sandbox, now) = (self.sandbox.clone(), Utc::now());
        let (payer, mut run) = (Payer { tenant: tenant.clone(), lane: None }, Some(run));
        let done =
            self.threads.run(payer, move || Some(sandbox.call(&module, hook, now, run.take()?).result));
        done.await.unwrap_or_else(|| Err("the sandbox failed".into()))
    }

    /// Compiles an uploaded file and starts it once. An error says why it is not a plugin.
    pub async fn examine(
        &self,
        tenant: &TenantId,
        file: &[u8],
    ) -> Result<(Arc<Module>, Option<About>), LoadError> {
        let module = self.compile(tenant, &Digest::of(file), || async { Ok(file.to_vec()) }).await?;
        let started = self
            .call(tenant, module.clone(), None, |guest| guest.check_types().and_then(|()| guest.about()))
            .await;
        let about =
            started.map_err(|error| LoadError::Invalid(format!("it does not start as a plugin: {error}")))?;
        Ok((module, about))
    }

    /// An error is the plugin's reason for refusing the config.
    pub async fn check_config(
        &self,
        tenant: &TenantId,
        module: Arc<Module>,
        hook: Hook,
        config: &str,
    ) -> Result<(), String> {
        let config = config.to_owned();
        self.call(tenant, module, None, move |guest| guest.check_config(hook, &config)).await
    }

    /// As [`Self::check_config`], with the link's secrets.
    pub async fn check_link(
        &self,
        tenant: &TenantId,
        module: Arc<Module>,
        hook: Hook,
        link: &Link,
    ) -> Result<(), String> {
        let link = link.clone();
        let check = move |guest: &mut Guest| {
            let config = guest.config_of(&link);
            guest.check_config(hook, &config)
        };
        self.call(tenant, module, None, check).await
    }

    /// Loads a stored plugin. The caller must have checked that `tenant` may use it.
    ///
    /// The error is never `Invalid`. The file compiled when it was uploaded, so if it does not now, the fault
    /// is this replica's: its load, its memory or its limits.
    pub async fn module(
        &self,
        tenant: &TenantId,
        digest: &Digest,
        location: Location<'_>,
    ) -> Result<Arc<Module>, LoadError> {
        if let Some(module) = self.modules.get(digest).await {
            return Ok(module);
        }
        if let Some(error) = self.broken.get(digest).await {
            return Err(error);
        }
        let file = || async {
            let file = match location {
                Location::Plugins => bounded(self.store.plugin_file(digest)).await?,
                Location::Producer(source) => bounded(self.store.validator_file(source, digest)).await?,
            };
            file.ok_or_else(|| LoadError::Internal("it has been deleted".into()))
        };
        match Box::pin(self.compile(tenant, digest, file)).await {
            Err(LoadError::Invalid(why)) => {
                let error = LoadError::Internal(why);
                self.broken.insert(digest.clone(), error.clone()).await;
                Err(error)
            }
            module => module,
        }
    }

    /// The JavaScript engine, which is compiled on the first call.
    pub async fn javascript(&self) -> Result<Arc<JavaScript>, LoadError> {
        let load = async || {
            let _lock = self.compiler.lock().await;
            self.sandbox.load_engine().await
        };
        self.javascript.get_or_try_init(load).await.cloned()
    }

    /// Why this replica cannot run some plugin that is in use.
    pub async fn fault(&self) -> store::Result<Option<String>> {
        if !self.javascript.initialized()
            && bounded(self.store.are_scripts_in_use()).await?
            && let Err(error) = self.javascript().await
        {
            return Ok(Some(format!("scripts are in use, and cannot run: {error}")));
        }
        Ok(self.broken.iter().next().map(|(digest, error)| format!("{digest} cannot be loaded: {error}")))
    }

    /// A script is compiled on the plugin threads, so it does not wait for the compiler.
    pub(super) async fn compile_script(
        &self,
        tenant: &TenantId,
        source: Vec<u8>,
    ) -> Result<Arc<Module>, LoadError> {
        let (engine, sandbox) = (self.javascript().await?, self.sandbox.clone());
        let payer = Payer { tenant: tenant.clone(), lane: None };
        let loaded = self.threads.run(payer, move || Some(sandbox.load_script(&engine, &source))).await;
        loaded.unwrap_or_else(|| Err(LoadError::Internal("the sandbox failed".into()))).map(Arc::new)
    }

    /// Takes the module from the cache if it is there.
    async fn compile<F: Future<Output = Result<Vec<u8>, LoadError>>>(
        &self,
        tenant: &TenantId,
        digest: &Digest,
        read: impl Fn() -> F,
    ) -> Result<Arc<Module>, LoadError> {
        let compile = async {
            let queue = self.compile_queues.get_with_by_ref(tenant, async { Arc::default() }).await;
            let (_place, room) = (queue.lock().await, self.files.acquire().await);
            let file = read().await?;
            if is_script(&file) {
                return self.compile_script(tenant, file).await;
            }
            // Many tenants may wait for the compiler, so a component is read again when its turn comes.
            drop((file, room));
            let _lock = self.compiler.lock().await;
            self.sandbox.load(&read().await?).await.map(Arc::new)
        };
        self.modules.try_get_with_by_ref(digest, compile).await.map_err(Arc::unwrap_or_clone)
    }
}
