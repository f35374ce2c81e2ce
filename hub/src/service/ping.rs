//! Sending a test event. It is no job, and is not retried.

use std::time::Instant;

use serde_json::json;

use super::{Attempt, Change, Subscriptions, prelude::*, request_line::show_request};
use crate::{
    event::{Draft, EventError, json},
    ingest::Index,
    plugin::Provenance,
    sink::{self, Message, Outbound, SendResult, SendStatus},
    subscription::{Selection, Selector},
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
    /// An entry of the catalog, whose first example is the data.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, example = "transaction.posted@1")]
    pub example: Option<Selector>,
}

pub struct Pings {
    store: Store,
    outbound: Arc<Outbound>,
    plugins: Arc<Host>,
    catalog: Arc<Catalog>,
    subscriptions: Arc<Subscriptions>,
    limits: Arc<RequestLimits>,
    data_bytes: usize,
}

impl Pings {
    pub fn new(parts: Parts, subscriptions: Arc<Subscriptions>, limits: Arc<RequestLimits>) -> Self {
        let Parts { config, store, outbound, plugins, catalog, .. } = parts;
        Self {
            store,
            outbound,
            plugins,
            catalog,
            subscriptions,
            limits,
            data_bytes: config.limits.data_bytes,
        }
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
        let payer = Payer { tenant: tenant.clone(), lane: None };
        let draft = match &request.example {
            None => self.draft(*id, &request)?,
            Some(_) if request.data.is_some() || request.datacontenttype.is_some() => {
                return Err(Error::invalid("example", "cannot stand beside `data` or `datacontenttype`"));
            }
            Some(entry) => self.example(standing, &payer, entry, document.source.as_ref()).await?,
        };
        let (event, occasion) =
            (Arc::new(Event::of_hub(tenant, "ping", &ping, *id, at, draft)?), Occasion::at(at));

        // The receiver expects what the transforms make. The usual ping has nothing to hide, so it goes even if they fail.
        let chain = Chain::new(standing.clone(), Some(&Document { r#match: Vec::new(), ..document.clone() }));
        let Processed { decision, mut log, _growth, .. } =
            self.plugins.process(&chain, &payer, event.clone(), occasion).await?;
        let event = match decision {
            Decision::Send(transformed) => Ok(transformed),
            Decision::Fail(error) if request.data.is_some() || request.example.is_some() => Err(error),
            other => {
                if let Decision::Fail(error) = other {
                    log.push_str(&format!("The ping went untransformed: {error}"));
                }
                Ok(Chain::new(standing.clone(), None)
                    .untouched(&event, occasion)
                    .expect("no rule applies to the hub's own events"))
            }
        };
        let is_allowed =
            standing.rules.check_hosts(&document.sink, None).map_err(|refusal| refusal.to_string());
        let log = Some(log.into_bytes()).filter(|log| !log.is_empty());
        let (mut attempt, started) = (Attempt { at, log, ..Attempt::default() }, Instant::now());
        let exchange = self.plugins.exchange(&chain, &payer, at).await?;
        let sent = match is_allowed.and(event).and_then(|event| Ok((event, exchange?))) {
            Ok((event, exchange)) => {
                sink.forget_token();
                let messages = [Message { id: format!("ping_{ping}"), event, trace: Vec::new(), exchange }];
                let sent = sink.send(&messages).await.remove(0);
                messages[0].note_in(&mut attempt);
                show_request(caller, &document.sink, &mut attempt);
                sent
            }
            Err(why) => SendResult::failed(why),
        };
        attempt.duration_ms = started.elapsed().as_millis() as i32;
        if sent.note_in(&mut attempt) == SendStatus::Accepted && self.store.needs_reset(*lane).await? {
            self.subscriptions.change(caller, *id, Change::CloseBreaker).await?;
        }
        Ok(attempt)
    }

    /// An example's data, as the tenant would get it. One from the subscription's own source is preferred, and then one
    /// that needs no converter.
    async fn example(
        &self,
        standing: &Arc<Standing>,
        payer: &Payer,
        entry: &Selector,
        source: Option<&String>,
    ) -> Result<Draft> {
        let selection = Selection { types: vec![entry.clone()], source: None, filters: Vec::new() };
        let converters = self.plugins.converters().await?.by_type.outline();
        let index = Index::with(&payer.tenant, selection, &standing.rules, converters);
        let (catalog, is_selected) =
            (self.catalog.snapshot(), |event: &Event| !index.select(event).is_empty());
        let found =
            catalog.examples(&payer.tenant, &is_selected).map(|event| (index.converts_to(&event), event));
        let found = found
            .min_by_key(|(major, event)| (source.is_some_and(|own| own != event.source()), major.is_some()));
        let missing = || Error::invalid("example", format!("the catalog has no example of `{entry}`"));
        let (major, event) = found.ok_or_else(missing)?;

        let occasion = Occasion { major, provenance: Provenance::Example, ..Occasion::at(Utc::now()) };
        let rules = Chain::new(standing.clone(), None);
        let Decision::Send(event) =
            self.plugins.process(&rules, payer, event.into(), occasion).await?.decision
        else {
            return Err(missing());
        };
        let mut draft = Draft::with_data(event.data().cloned());
        event.content_type().map(|kind| draft.attributes.set("datacontenttype", kind)).transpose()?;
        Ok(draft)
    }

    fn draft(&self, subscription: Uuid, request: &PingRequest) -> Result<Draft> {
        let usual = json!({"subscription": subscription, "message": "This is a test event."});
        let draft = match request {
            PingRequest { data: None, datacontenttype: None, .. } => {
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
