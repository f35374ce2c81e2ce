//! Sending a test event. It is no job, and is not retried.

use std::time::Instant;

use serde_json::json;

use super::{Attempt, Change, Subscriptions, prelude::*};
use crate::{
    event::{Draft, EventError, json},
    sink::{self, Message, Outbound, SendResult, SendStatus},
};

/// Data of the caller's own, for a receiver or a transform that expects some shape.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PingRequest {
    /// As in a structured CloudEvent.
    #[schema(value_type = Option<Value>)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Box<RawValue>>,
    /// JSON by default.
    pub datacontenttype: Option<String>,
}

pub struct Pings {
    store: Store,
    outbound: Arc<Outbound>,
    plugins: Arc<Host>,
    subscriptions: Arc<Subscriptions>,
    limits: Arc<RequestLimits>,
    data_bytes: usize,
}

impl Pings {
    pub fn new(parts: Parts, subscriptions: Arc<Subscriptions>, limits: Arc<RequestLimits>) -> Self {
        let Parts { config, store, outbound, plugins, .. } = parts;
        Self { store, outbound, plugins, subscriptions, limits, data_bytes: config.limits.data_bytes }
    }

    /// Sends a `hub.ping` event, whatever the subscription's status.
    pub async fn send(
        &self,
        caller: &Caller,
        subscription: &Subscription,
        request: PingRequest,
    ) -> Result<Attempt> {
        caller.require_owner(subscription)?;
        let (Subscription { id, tenant, lane, document, .. }, standing) = (subscription, caller.standing());
        let sink = sink::open(&self.outbound, subscription, standing);
        let sink = sink.ok_or_else(|| Error::conflict("a pull subscription has no endpoint to ping"))?;
        let _under_way = self.limits.start_trial(tenant)?;
        let (ping, at) = (Uuid::now_v7().simple().to_string(), Utc::now());
        let event = Arc::new(Event::of_hub(tenant, "ping", &ping, *id, at, self.draft(*id, &request)?)?);

        // The receiver expects what the transforms make. The usual ping has nothing to hide, so it goes even if they fail.
        let chain = Chain::new(standing.clone(), Some(&Document { r#match: Vec::new(), ..document.clone() }));
        let payer = Payer { tenant: tenant.clone(), lane: None };
        let Processed { decision, mut log, _growth, .. } =
            self.plugins.process(&chain, &payer, event.clone(), at).await?;
        let event = match decision {
            Decision::Send(transformed) => Ok(transformed),
            Decision::Fail(error) if request.data.is_some() => Err(error),
            other => {
                if let Decision::Fail(error) = other {
                    log.push_str(&format!("The ping went untransformed: {error}"));
                }
                Ok(Chain::new(standing.clone(), None)
                    .untouched(&event)
                    .expect("no rule applies to the hub's own events"))
            }
        };
        let is_allowed =
            standing.rules.check_hosts(&document.sink, None).map_err(|refusal| refusal.to_string());
        let log = Some(log.into_bytes()).filter(|log| !log.is_empty());
        let (mut attempt, started) = (Attempt { at, log, ..Attempt::default() }, Instant::now());
        let sent = match is_allowed.and(event) {
            Ok(event) => {
                sink.forget_token();
                sink.send(&[Message { id: format!("ping_{ping}"), event, trace: Vec::new() }]).await.remove(0)
            }
            Err(why) => SendResult::failed(why),
        };
        attempt.duration_ms = started.elapsed().as_millis() as i32;
        if sent.note_in(&mut attempt) == SendStatus::Accepted && self.store.needs_reset(*lane).await? {
            self.subscriptions.change(caller, *id, Change::CloseBreaker).await?;
        }
        Ok(attempt)
    }

    fn draft(&self, subscription: Uuid, request: &PingRequest) -> Result<Draft> {
        let usual = json!({"subscription": subscription, "message": "This is a test event."});
        let draft = match request {
            PingRequest { data: None, datacontenttype: None } => {
                Draft::with_data(Some(usual.to_string().into()))
            }
            PingRequest { data: None, .. } => {
                return Err(Error::invalid("data", "is required with `datacontenttype`"));
            }
            request => json::parse(&serde_json::to_vec(request).expect("string keys always serialize"))?,
        };
        match draft.data.as_ref().is_some_and(|data| data.len() > self.data_bytes) {
            true => Err(EventError::TooLarge { what: "data", limit: self.data_bytes }.into()),
            false => Ok(draft),
        }
    }
}
