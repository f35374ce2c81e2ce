//! `/v1/subscriptions/{id}/ping`.

use std::{sync::Arc, time::Instant};

use axum::{Json, extract::State};
use chrono::Utc;
use serde_json::json;
use uuid::Uuid;

use super::{Api, Problem, Result, changes::Change, deliveries::AttemptView, extract::Owned};
use crate::{
    event::Event,
    plugin::{Chain, Decision, Payer, Processed},
    sink::{self, Message, SendStatus},
    store::progress::Attempt,
    subscription::{Document, Subscription},
};

impl Api {
    /// Sends a `hub.ping` event, whatever the subscription's status. It is no job, and is not retried.
    pub async fn ping(&self, subscription: &Subscription) -> Result<Attempt> {
        let Subscription { id, tenant, lane, document, .. } = subscription;
        let sink = sink::open(&self.parts.outbound, subscription);
        let sink = sink.ok_or_else(|| Problem::conflict("a pull subscription has no endpoint to ping"))?;
        let _under_way = self.limits.trial(tenant)?;
        let (ping, at) = (Uuid::now_v7().simple().to_string(), Utc::now());
        let data = json!({"subscription": id, "message": "This is a test event."});
        let mut event = Arc::new(Event::of_hub(tenant, "ping", &ping, *id, at, &data)?);

        // The receiver expects what the transforms make. A ping has nothing to hide, so it goes even if they fail.
        let (mut attempt, mut _held) = (Attempt { at, ..Attempt::default() }, None);
        if let Some(chain) = Chain::of(&Document { r#match: Vec::new(), ..document.clone() }) {
            let payer = Payer { tenant: tenant.clone(), lane: None };
            let Processed { decision, mut log, _growth } =
                self.parts.plugins.process(&chain, &payer, event.clone()).await?;
            match decision {
                Decision::Send(transformed) => (event, _held) = (transformed, _growth),
                Decision::Fail(error) => log.push_str(&format!("The ping went untransformed: {error}")),
                Decision::Skip => {}
            }
            attempt.log = Some(log.into_bytes()).filter(|log| !log.is_empty());
        }

        let started = Instant::now();
        let sent = sink.send(Message { id: format!("ping_{ping}"), event: &event, trace: Vec::new() }).await;
        attempt.duration_ms = started.elapsed().as_millis() as i32;
        if sent.note_in(&mut attempt) == SendStatus::Accepted && self.parts.store.needs_reset(*lane).await? {
            self.change(tenant, *id, Change::CloseBreaker).await?;
        }
        Ok(attempt)
    }
}

/// Send a test event now
///
/// The answer is the attempt, whether or not it succeeded. A good one closes the breaker, and ends a wait.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/ping", operation_id = "ping",
    responses((status = 200, body = AttemptView)),
)]
pub async fn ping(State(api): State<Arc<Api>>, Owned(subscription): Owned) -> Result<Json<AttemptView>> {
    Ok(Json(api.ping(&subscription).await?.into()))
}
