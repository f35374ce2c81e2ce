//! Tenants' rate limits. Replicas share them through Redis, and each keeps its own while that cannot answer.
//!
//! A limit is a bucket, counted in time: each request adds its `cost`, and the bucket empties as time passes. One that
//! would overflow it is refused. An empty bucket takes any cost, so that a batch larger than the burst can get in.

use std::{
    collections::HashMap,
    convert::Infallible,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use redis::{AsyncConnectionConfig, Client, RedisResult, Script, aio::MultiplexedConnection};

use crate::{config::Config, net::http::TIMEOUT, telemetry::Conditions, tenant::TenantId, time::Backoff};

const ANSWER_WITHIN: Duration = Duration::from_millis(500);
const PING_EVERY: Duration = Duration::from_secs(1);

/// As [`Request::take_from`], by Redis' clock and in microseconds. The key holds when the bucket is empty again.
const TAKE: &str = "
    local time = redis.call('TIME')
    local now = time[1] * 1000000 + time[2]
    local level = math.max((tonumber(redis.call('GET', KEYS[1])) or 0) - now, 0)
    local wait = math.min(level, level + ARGV[1] - ARGV[2])
    if wait > 0 then return wait end
    if ARGV[3] == '1' then return 0 end
    redis.call('SET', KEYS[1], string.format('%.0f', now + level + ARGV[1]), 'PX', math.floor((level + ARGV[1]) / 1000) + 1)
    return 0";

#[derive(Clone, Copy, Default)]
pub struct Request {
    /// Which of a tenant's limits it is under.
    pub limit: &'static str,
    pub cost: Duration,
    pub bucket: Duration,
    /// Each value of a limit has its own bucket, so what is owed under one is not owed under the next.
    pub rate: i64,
    /// It only asks, and takes nothing.
    pub is_trial: bool,
}

impl Request {
    /// An error is how long it must wait.
    fn take_from(self, empty_at: &mut Instant, now: Instant) -> Result<(), Duration> {
        let level = empty_at.saturating_duration_since(now);
        match level.min((level + self.cost).saturating_sub(self.bucket)) {
            Duration::ZERO if self.is_trial => {}
            Duration::ZERO => *empty_at = now + level + self.cost,
            wait => return Err(wait),
        }
        Ok(())
    }
}

pub struct Rates {
    own: Mutex<HashMap<(&'static str, i64, TenantId), Instant>>,
    shared: Option<SharedRates>,
}

impl Rates {
    pub fn new(Config { platform, .. }: &Config) -> Self {
        let shared = platform.limits.clone().map(|client| SharedRates {
            client,
            connection: Mutex::default(),
            script: Script::new(TAKE),
            prefix: format!("streaming-hub:{}", platform.env_name),
        });
        Self { own: Mutex::default(), shared }
    }

    /// An error is how long the tenant must wait before this request can get in.
    pub async fn take(&self, tenant: &TenantId, request: Request) -> Result<(), Duration> {
        if let Some(shared) = &self.shared
            && let Some(wait) = shared.take(tenant, request).await
        {
            return if wait.is_zero() { Ok(()) } else { Err(wait) };
        }

        let (mut own, now) = (self.own.lock(), Instant::now());
        // Before the map would grow, the empty buckets go.
        if own.len() == own.capacity() {
            own.retain(|_, empty_at| *empty_at > now);
            let kept = own.len();
            own.reserve(kept + 16);
        }
        request.take_from(own.entry((request.limit, request.rate, tenant.clone())).or_insert(now), now)
    }

    /// Keeps the connection to Redis, if there is one. Runs for ever.
    pub async fn stay_connected(&self, conditions: &Conditions) {
        match &self.shared {
            Some(shared) => shared.stay_connected(conditions).await,
            None => std::future::pending().await,
        }
    }
}

struct SharedRates {
    client: Client,
    connection: Mutex<Option<MultiplexedConnection>>,
    script: Script,
    prefix: String,
}

impl SharedRates {
    /// `None` while Redis cannot say.
    async fn take(&self, tenant: &TenantId, request: Request) -> Option<Duration> {
        let mut connection = self.connection.lock().clone()?;
        self.ask(&mut connection, tenant, request).await.ok().map(Duration::from_micros)
    }

    async fn ask(
        &self,
        connection: &mut MultiplexedConnection,
        tenant: &TenantId,
        request: Request,
    ) -> RedisResult<u64> {
        let key = format!("{}:{}:{}:{tenant}", self.prefix, request.limit, request.rate);
        let micros = [request.cost, request.bucket].map(|time| time.as_micros() as u64);
        self.script.key(key).arg(&micros[..]).arg(u8::from(request.is_trial)).invoke_async(connection).await
    }

    /// Runs for ever, so that no request waits for a connection.
    async fn stay_connected(&self, conditions: &Conditions) {
        let mut backoff = Backoff::default();
        conditions.note("redis", Err("not connected yet".into()));
        loop {
            let Err(error) = self.watch(conditions).await;
            self.connection.lock().take();
            conditions.note("redis", Err(format!("{error}; this replica keeps its own limits")));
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
            let probe = Request { limit: "pull", ..Request::default() };
            self.ask(&mut connection, &TenantId::nobody(), probe).await?;
            *self.connection.lock() = Some(connection.clone());
            conditions.note("redis", Ok("connected".into()));
            tokio::time::sleep(PING_EVERY).await;
        }
    }
}

#[test]
fn over_any_time_no_more_gets_in_than_the_rate_and_a_bucket_or_one_batch() {
    let (mut random, start) = (fastrand::Rng::with_seed(1), Instant::now());
    let (bucket, mut now, mut empty_at, mut taken) = (Duration::from_secs(1), start, start, Duration::ZERO);
    for _ in 0..10_000 {
        let largest = if random.u8(..50) == 0 { 3000 } else { 200 };
        let request =
            Request { cost: Duration::from_millis(random.u64(1..largest)), bucket, ..Request::default() };
        if let Err(wait) = request.take_from(&mut empty_at, now) {
            assert!(request.take_from(&mut empty_at, now + wait - Duration::from_millis(1)).is_err());
            now += wait;
            assert_eq!(request.take_from(&mut empty_at, now), Ok(()), "it has waited as long as it was told");
        }
        taken += request.cost;
        assert!(taken <= now - start + bucket.max(request.cost));
    }
    assert!(taken >= now - start, "a sender that waits as told loses none of its rate");
}
