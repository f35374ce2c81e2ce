//! AWS clients that sign as a tenant.

use std::{
    num::NonZeroU32,
    sync::{Arc, OnceLock},
    time::Duration,
};

use aws_config::{
    Region, SdkConfig, identity::IdentityCache, retry::RetryConfig,
    stalled_stream_protection::StalledStreamProtectionConfig, timeout::TimeoutConfig,
};
use aws_credential_types::{Credentials, provider::SharedCredentialsProvider};
use aws_smithy_runtime_api::client::http::SharedHttpClient;
use aws_smithy_types::error::{display::DisplayErrorContext, metadata::ProvideErrorMetadata};
use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use moka::future::Cache;
use reqwest::{Certificate, redirect};
use tokio::sync::OnceCell;

use super::{failure::Failure, trust::Trust};
use crate::{
    config::{Pem, Sinks},
    net::aws::{Aws, http_client, reason},
    sink::{READ_BYTES, one_line},
    subscription::AwsAccess,
    tenant::TenantId,
};

/// Shorter than most servers' keep-alive, so that a pooled connection is seldom closed under a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

const MAX_SESSIONS: u64 = 2_000;
/// The longest that STS allows when one role assumes another.
const ROLE_SECONDS: i32 = 3600;
const KEPT_FOR: Duration = Duration::from_secs(45 * 60);
const BUS_CHECKED_FOR: Duration = Duration::from_secs(60);
/// Lines that one tenant's failing roles may put in the log.
const LOG_QUOTA: Quota = Quota::per_minute(NonZeroU32::MIN).allow_burst(NonZeroU32::new(5).unwrap());
const DENIED: &str = "AccessDenied";

/// The tenant and how often it was deleted are part of it, so one never gets a role that was assumed with
/// another's external id.
pub(super) type Caller = (TenantId, i32, AwsAccess);

pub struct Sessions {
    pub trust: Trust,
    aws: Arc<Aws>,
    settings: Sinks,
    http: OnceCell<SharedHttpClient>,
    sessions: Cache<Caller, Arc<Session>>,
    log_limit: DefaultKeyedRateLimiter<TenantId>,
}

pub struct Session {
    config: SdkConfig,
    sqs: OnceLock<aws_sdk_sqs::Client>,
    eventbridge: OnceLock<aws_sdk_eventbridge::Client>,
    /// Buses that were not found missing.
    pub buses: Cache<String, ()>,
}

impl Session {
    pub fn sqs(&self) -> &aws_sdk_sqs::Client {
        self.sqs.get_or_init(|| aws_sdk_sqs::Client::new(&self.config))
    }

    pub fn eventbridge(&self) -> &aws_sdk_eventbridge::Client {
        self.eventbridge.get_or_init(|| aws_sdk_eventbridge::Client::new(&self.config))
    }
}

impl Sessions {
    pub fn new(trust: Trust, aws: Arc<Aws>, settings: &Sinks) -> Self {
        let sessions = Cache::builder().max_capacity(MAX_SESSIONS).time_to_live(KEPT_FOR).build();
        let log_limit = RateLimiter::keyed(LOG_QUOTA);
        Self { trust, aws, settings: settings.clone(), http: OnceCell::new(), sessions, log_limit }
    }

    pub(super) async fn get(&self, caller: &Caller) -> Result<Arc<Session>, Failure> {
        let session = self.sessions.try_get_with_by_ref(caller, Box::pin(self.open(caller))).await;
        session.map_err(Arc::unwrap_or_clone)
    }

    pub(super) async fn forget(&self, caller: &Caller) {
        self.sessions.invalidate(caller).await;
    }

    async fn open(&self, (tenant, deletions, access): &Caller) -> Result<Arc<Session>, Failure> {
        let own = self.own_config().await.map_err(|error| {
            if self.log_limit.check_key(tenant).is_ok() {
                tracing::error!(error = %DisplayErrorContext(error), "cannot set up an AWS client");
            }
            Failure::other("the hub cannot set up an AWS client; its operator's log says why")
        })?;
        let credentials = match access {
            AwsAccess { role_arn: Some(role), region, .. } => {
                self.assume(&own, (tenant, *deletions), role, region).await?
            }
            AwsAccess { access_key_id: Some(id), secret_access_key: Some(secret), .. } => {
                Credentials::new(id, secret, None, None, "sink")
            }
            _ => return Err(Failure::other("the sink has neither a role nor keys")),
        };
        // The subscription's own timeout and retry schedule are the only ones.
        let config = own
            .into_builder()
            .region(Region::new(access.region.clone()))
            .credentials_provider(SharedCredentialsProvider::new(credentials))
            .identity_cache(IdentityCache::no_cache())
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::disabled())
            .stalled_stream_protection(StalledStreamProtectionConfig::disabled())
            .build();
        let buses = Cache::builder().max_capacity(100).time_to_live(BUS_CHECKED_FOR).build();
        Ok(Arc::new(Session { config, sqs: OnceLock::new(), eventbridge: OnceLock::new(), buses }))
    }

    /// The hub's own identity, with the sinks' proxy and CA.
    async fn own_config(&self) -> reqwest::Result<SdkConfig> {
        let http = self.http.get_or_try_init(async || {
            let mut builder = reqwest::Client::builder()
                .redirect(redirect::Policy::none())
                .retry(reqwest::retry::never())
                .pool_idle_timeout(IDLE_TIMEOUT)
                .no_proxy();
            if let Some(Pem(pem)) = &self.settings.ca {
                builder = builder.tls_certs_merge(Certificate::from_pem_bundle(pem.as_bytes())?);
            }
            if let Some(proxy) = &self.settings.proxy {
                builder = builder.proxy(reqwest::Proxy::all(proxy.clone())?);
            }
            builder.build().map(|client| http_client(client, READ_BYTES))
        });
        let http = http.await?.clone();
        Ok(self.aws.config().await?.to_builder().http_client(http).build())
    }

    async fn assume(
        &self,
        own: &SdkConfig,
        (tenant, deletions): (&TenantId, i32),
        role: &str,
        region: &str,
    ) -> Result<Credentials, Failure> {
        self.trust.check_role(role).map_err(Failure::other)?;
        let region = own.region().cloned().unwrap_or_else(|| Region::new(region.to_owned()));
        let sts = aws_sdk_sts::Client::new(&own.to_builder().region(region).build());
        let id = self.trust.external_id(tenant, deletions);
        // STS's own words describe the hub's identity, so only the operator sees them.
        let report = |StsError { code, reason }| {
            if self.log_limit.check_key(tenant).is_ok() {
                tracing::warn!(%tenant, role, code, reason, "cannot assume a sink's role");
            }
            Failure::other(match code.as_deref() {
                Some(DENIED) => format!(
                    "the hub may not assume the role: it must exist, and have all of the trust policy from \
                     /v1/aws-trust, with the external id {id}; the hub's operator has STS's reason in the log"
                ),
                code => format!(
                    "the hub could not ask STS for the role ({}); its operator's log says why",
                    code.unwrap_or("no answer, or no identity")
                ),
            })
        };
        let credentials = assume_with(&sts, role, &id).await.map_err(report)?;
        if !self.trust.requires_external_id() {
            return Ok(credentials);
        }
        // A role that takes any id would serve every tenant that knows its ARN.
        match assume_with(&sts, role, &self.trust.external_id(&TenantId::nobody(), 0)).await {
            Err(error) if error.code.as_deref() == Some(DENIED) => Ok(credentials),
            Err(error) => Err(report(error)),
            Ok(_) => Err(Failure::other(format!(
                "the role is not used, since other tenants could use it too: its trust policy must require \
                 the external id {id}"
            ))),
        }
    }
}

struct StsError {
    code: Option<String>,
    reason: String,
}

async fn assume_with(
    sts: &aws_sdk_sts::Client,
    role: &str,
    external_id: &str,
) -> Result<Credentials, StsError> {
    let request = sts.assume_role().role_arn(role).external_id(external_id).duration_seconds(ROLE_SECONDS);
    let output = request.role_session_name("streaming-hub").send().await;
    let output =
        output.map_err(|error| StsError { code: error.code().map(one_line), reason: reason(&error) })?;
    let missing = || StsError { code: None, reason: "STS answered without credentials".into() };
    let keys = output.credentials.ok_or_else(missing)?;
    Ok(Credentials::new(keys.access_key_id, keys.secret_access_key, Some(keys.session_token), None, "role"))
}
