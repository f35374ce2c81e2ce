//! A rate limit that replicas share through Redis.

use std::{convert::Infallible, time::Duration};

use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Client, RedisResult, Script, aio::MultiplexedConnection};

use crate::{config::Config, net::http::TIMEOUT, telemetry::Conditions, tenant::TenantId, time::Backoff};

const ANSWER_WITHIN: Duration = Duration::from_millis(500);
const PING_EVERY: Duration = Duration::from_secs(1);

/// The generic cell rate algorithm, by Redis' clock. The key holds when the bucket is full again, in
/// microseconds. The arguments are the time per request, and the burst.
const TAKE: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1000000 + time[2]
    local full = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, now) + ARGV[1]
    if full - now > ARGV[1] * ARGV[2] then return 0 end
    redis.call('SET', KEYS[1], string.format('%.0f', full), 'PX', math.ceil((full - now) / 1000))
    return 1";

pub struct SharedLimit {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    script: Script,
    prefix: String,
    arguments: [u32; 2],
}

impl SharedLimit {
    pub fn of_pulls(Config { platform, requests, .. }: &Config) -> Option<Self> {
        Some(Self {
            client: platform.limits.clone()?,
            connection: Mutex::default(),
            script: Script::new(TAKE),
            prefix: format!("streaming-hub:{}:pull:", platform.env_name),
            arguments: [1_000_000 / requests.pull_rate, requests.pull_burst],
        })
    }

    /// Whether the tenant may make a request now. `None` while Redis cannot say.
    pub async fn take(&self, tenant: &TenantId) -> Option<bool> {
        let mut connection = self.connection.lock().clone()?;
        self.ask(&mut connection, tenant).await.ok()
    }

    async fn ask(&self, connection: &mut MultiplexedConnection, tenant: &TenantId) -> RedisResult<bool> {
        let key = format!("{}{tenant}", self.prefix);
        self.script.key(key).arg(&self.arguments[..]).invoke_async(connection).await
    }

    /// Runs for ever, so that no request waits for a connection.
    pub async fn stay_connected(&self, conditions: &Conditions) {
        let mut backoff = Backoff::default();
        conditions.note("redis", Err("not connected yet".into()));
        loop {
            let Err(error) = self.watch(conditions).await;
            self.connection.lock().take();
            conditions.note("redis", Err(format!("{error}; this replica keeps its own pull limit")));
            backoff.pause().await;
        }
    }

    async fn watch(&self, conditions: &Conditions) -> RedisResult<Infallible> {
        let bounds = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(Some(ANSWER_WITHIN));
        let mut connection = self.client.get_multiplexed_async_connection_with_config(&bounds).await?;
        loop {
            // The real script is the probe, since a ping would succeed even if scripts or writes are refused.
            self.ask(&mut connection, &TenantId::nobody()).await?;
            *self.connection.lock() = Some(connection.clone());
            conditions.note("redis", Ok("connected".into()));
            tokio::time::sleep(PING_EVERY).await;
        }
    }
}
