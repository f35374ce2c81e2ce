//! Follows Tenant Manager: loads its list periodically, and hears of changes on its Redis channel.

use std::{convert::Infallible, sync::Arc, time::Duration};

use anyhow::{Context, anyhow};
use futures_util::StreamExt;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde_json::Value;
use tokio::{
    sync::mpsc,
    time::{Instant, interval, timeout, timeout_at},
};

use super::{SERVICE, tenants::Tenants, tokens::Tokens};
use crate::{
    config::TenantManager, net::http::TIMEOUT, store::access::listed_tenants::TenantChange,
    telemetry::Conditions, time::Backoff,
};

const MAX_LIST_BYTES: usize = 16 << 20;
const RETRY_AFTER: Duration = Duration::from_secs(2);
const PING_EVERY: Duration = Duration::from_secs(5);
const QUEUE: usize = 1024;

#[derive(Debug, PartialEq)]
enum Action {
    Apply(TenantChange),
    Reload,
    ForgetTokens,
}

pub struct Follower {
    settings: TenantManager,
    channel: String,
    client: reqwest::Client,
    tenants: Arc<Tenants>,
    tokens: Arc<Tokens>,
    conditions: Conditions,
}

impl Follower {
    pub fn new(
        settings: &TenantManager,
        env_name: &str,
        tenants: Arc<Tenants>,
        tokens: Arc<Tokens>,
        conditions: Conditions,
    ) -> reqwest::Result<Self> {
        let (channel, client) = (format!("tenant-events:{env_name}:"), super::client()?);
        Ok(Self { settings: settings.clone(), channel, client, tenants, tokens, conditions })
    }

    /// Runs for ever. One action is taken at a time, so a list never undoes a later announcement.
    pub async fn run(self) {
        let (sender, mut actions) = mpsc::channel(QUEUE);
        let work = async {
            let mut due = Instant::now();
            loop {
                match timeout_at(due, actions.recv()).await {
                    Ok(Some(Action::Apply(change))) => {
                        if self.tenants.revise(&change).await.is_err() {
                            due = Instant::now();
                        }
                    }
                    Ok(Some(Action::ForgetTokens)) => self.tokens.forget(),
                    // A burst of them is served by one load, once the queue is empty.
                    Ok(Some(Action::Reload)) => due = Instant::now(),
                    _ => {
                        let period = self.settings.refresh;
                        let pause = if self.reload().await { period } else { period.min(RETRY_AFTER) };
                        due = Instant::now() + pause;
                    }
                }
            }
        };
        tokio::join!(work, self.stay_subscribed(&sender));
    }

    /// Returns whether it succeeded. If not, the last known state stands.
    pub async fn reload(&self) -> bool {
        #[derive(Deserialize)]
        struct Listed {
            id: String,
            status: Option<String>,
        }
        let load = async {
            let url = super::endpoint(&self.settings.url, &format!("/v1/tenants/active?service={SERVICE}"));
            let request = self.client.get(url).header("x-api-key", self.settings.api_key.expose_secret());
            // Go writes an empty list as null.
            let listed: Option<Vec<Listed>> =
                crate::net::http::read_json(crate::net::http::send(request).await?, MAX_LIST_BYTES).await?;
            let active = listed.into_iter().flatten().filter(|tenant| {
                tenant.status.as_ref().is_none_or(|status| status.eq_ignore_ascii_case("active"))
            });
            let active = Vec::from_iter(active.filter_map(|tenant| tenant.id.parse().ok()));
            let detail = format!("{} tenants are active", active.len());
            self.tenants.revise(&TenantChange::Exactly(active)).await.map_err(|error| error.to_string())?;
            Ok::<_, String>(detail)
        };
        let loaded = load.await;
        let is_loaded = loaded.is_ok();
        self.conditions
            .note("tenant_manager", loaded.map_err(|why| format!("{why}; the last known tenants stand")));
        is_loaded
    }

    async fn stay_subscribed(&self, actions: &mpsc::Sender<Action>) {
        let Some(redis) = &self.settings.events else { return };
        let mut backoff = Backoff::default();
        self.conditions.note("tenant_events", Err("not connected yet".into()));
        loop {
            let Err(error) = self.listen(redis, actions).await;
            self.conditions
                .note("tenant_events", Err(format!("Redis: {error}; changes take until the next load")));
            backoff.pause().await;
        }
    }

    async fn listen(
        &self,
        redis: &redis::Client,
        actions: &mpsc::Sender<Action>,
    ) -> anyhow::Result<Infallible> {
        let silent = |_| anyhow!("no answer in {TIMEOUT:?}");
        let (mut commands, mut messages) =
            timeout(TIMEOUT, redis.get_async_pubsub()).await.map_err(silent)??.split();
        timeout(TIMEOUT, commands.subscribe(&self.channel)).await.map_err(silent)??;
        // Redis does not keep what was announced while we were not subscribed.
        actions.send(Action::Reload).await?;
        let mut pings = interval(PING_EVERY);
        loop {
            tokio::select! {
                message = messages.next() => {
                    if let Some(action) = action(message.context("the connection closed")?.get_payload_bytes()) {
                        actions.send(action).await?;
                    }
                }
                _ = pings.tick() => {
                    timeout(TIMEOUT, commands.ping::<redis::Value>()).await.map_err(silent)??;
                    self.conditions.note("tenant_events", Ok("subscribed".into()));
                }
            }
        }
    }
}

/// A tenant that is new or active again may not be a user of the hub, so the list is loaded to find out.
fn action(message: &[u8]) -> Option<Action> {
    let event: Value = serde_json::from_slice(message).ok()?;
    let kind = event["event_type"].as_str()?.strip_prefix("tenant.")?;
    let (tenant, service) =
        (event["tenant_id"].as_str()?.parse().ok()?, event["payload"]["service_name"].as_str());
    Some(match (kind, service) {
        ("suspended" | "deleted", _) => Action::Apply(TenantChange::Remove(tenant)),
        ("credentials.rotated", _) => Action::ForgetTokens,
        ("service.disassociated" | "service.suspended" | "service.purged", Some(SERVICE)) => {
            Action::Apply(TenantChange::Remove(tenant))
        }
        ("service.associated" | "service.reactivated", Some(SERVICE)) => {
            Action::Apply(TenantChange::Add(tenant))
        }
        ("created" | "activated", _) => Action::Reload,
        (_, None) if kind.starts_with("service.") => Action::Reload,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_concerns_this_service_changes_a_tenant() {
        let apply = |change: fn(_) -> TenantChange| Some(Action::Apply(change("acme".parse().unwrap())));
        for (kind, service, expected) in [
            ("tenant.suspended", None, apply(TenantChange::Remove)),
            ("tenant.service.purged", Some(SERVICE), apply(TenantChange::Remove)),
            ("tenant.service.suspended", Some("ledger"), None),
            ("tenant.service.suspended", None, Some(Action::Reload)),
            ("tenant.service.reactivated", Some(SERVICE), apply(TenantChange::Add)),
            ("tenant.service.associated", Some("ledger"), None),
            ("tenant.activated", None, Some(Action::Reload)),
            ("tenant.credentials.rotated", Some("ledger"), Some(Action::ForgetTokens)),
            ("tenant.updated", None, None),
        ] {
            let message =
                json!({"event_type": kind, "tenant_id": "acme", "payload": {"service_name": service}});
            assert_eq!(action(message.to_string().as_bytes()), expected, "{message}");
        }
        assert_eq!(action(b"\xff"), None);
    }
}
