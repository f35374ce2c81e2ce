//! Publishing events over HTTP.

use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;

use super::{limits::SMALL_BODY, prelude::*, quotas::Quotas};
pub use crate::ingest::{CONFLICT, Receipt};
use crate::{
    event::{self, Draft, EventError, json},
    ingest::{Transport, UNHURRIED_AFTER},
    memory::Step,
    tenant::{
        acting,
        share::{Budget, Class},
    },
};

const BATCH_EVENTS: usize = 1000;

/// How many large bodies are parsed at once. Each has a thread, so that it holds up no other request.
const PARSERS: usize = 2;

/// The modes of the CloudEvents HTTP binding.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Binary,
    Structured,
    Batch,
}

pub struct Published {
    pub mode: Mode,
    pub headers: HeaderMap,
    pub body: Bytes,
    /// How long its connection had been idle.
    pub idle_for: Duration,
}

/// A CloudEvent in JSON. Any other member is an extension.
#[derive(ToSchema)]
#[expect(dead_code, reason = "it only describes bodies, whose data is never parsed")]
pub struct CloudEvent {
    #[schema(pattern = r"^1\.0$")]
    specversion: String,
    id: String,
    source: String,
    r#type: String,
    subject: Option<String>,
    time: Option<DateTime<Utc>>,
    datacontenttype: Option<String>,
    tenantid: Option<String>,
    data: Option<serde_json::Value>,
    data_base64: Option<String>,
}

pub struct Publishing {
    config: Arc<Config>,
    catalog: Arc<Catalog>,
    ingest: Ingest,
    quotas: Arc<Quotas>,
    parsers: Arc<Budget>,
}

impl Publishing {
    pub fn new(Parts { config, catalog, .. }: Parts, ingest: Ingest, quotas: Arc<Quotas>) -> Self {
        Self { config, catalog, ingest, quotas, parsers: Budget::new(PARSERS) }
    }

    /// Stores all the events or none. They take the place of the body in its share of `memory`.
    pub async fn publish(&self, caller: Caller, published: Published, mut memory: Share) -> Result<Receipt> {
        caller.require(Scope::Producer)?;
        let (mode, bytes, config) = (published.mode, published.body.len(), self.config.clone());
        let transport = Transport::Http { is_unhurried: published.idle_for >= UNHURRIED_AFTER };
        let parse = move || {
            let events = parse(&config, &caller, published)?;
            memory.raise_to(events.iter().map(|event| event.size()).sum());
            Ok::<_, Error>((events, memory))
        };
        let (events, memory) = if bytes <= SMALL_BODY {
            parse()?
        } else {
            let turn = Box::pin(self.parsers.take(&acting::current(), Class::Prompt, 1)).await;
            let step = Step::of(2 * bytes).await;
            let parsing = tokio::task::spawn_blocking(move || (parse(), turn, step).0);
            parsing.await.map_err(|_| Error::unavailable("the request could not be parsed"))??
        };

        self.quotas.admit_events(&events).await?;
        self.catalog.check(&events).await.map_err(|(at, violation)| locate(mode, at, violation.into()))?;
        Ok(self.ingest.submit(events, transport, Some(memory)).await?)
    }
}

/// The error of a batch names its first bad event.
fn locate(mode: Mode, at: usize, error: Error) -> Error {
    if mode == Mode::Batch { error.in_event(at) } else { error }
}

/// Each event is finished before the next is parsed, since a draft takes many times the memory of an event.
fn parse(
    config: &Config,
    caller: &Caller,
    Published { mode, headers, body, .. }: Published,
) -> Result<Vec<Arc<Event>>> {
    let finish = |at, draft: Result<Draft, EventError>| {
        let admitted = draft.map_err(Error::from).and_then(|mut draft| {
            event::http::adopt_trace(&mut draft, |name| headers.get(name).map(|value| value.as_bytes()));
            admit(config, caller, draft)
        });
        admitted.map_err(|error| locate(mode, at, error))
    };
    match mode {
        Mode::Binary => Ok(vec![finish(0, event::http::parse_binary(&headers, body))?]),
        Mode::Structured => Ok(vec![finish(0, json::parse(&body))?]),
        Mode::Batch => {
            let too_many = || Error::too_large(format!("a batch may have {BATCH_EVENTS} events at most"));
            let members = json::split_batch(&body, BATCH_EVENTS)?.ok_or_else(too_many)?;
            members
                .iter()
                .enumerate()
                .map(|(at, member)| finish(at, json::parse(member.get().as_bytes())))
                .collect()
        }
    }
}

fn admit(config: &Config, caller: &Caller, draft: Draft) -> Result<Arc<Event>> {
    let names_tenant = draft.attributes.get("tenantid").is_some();
    let event =
        draft.admit(caller.tenant().or(config.tenancy.fallback.as_ref()), config.limits.data_bytes)?;
    if names_tenant && caller.tenant().is_some_and(|tenant| tenant != event.tenant()) {
        return Err(Error::forbidden("`tenantid` is not this key's tenant").at("tenantid"));
    }
    if let Some(source) = caller.principal().source.as_ref().filter(|source| *source != event.source()) {
        let detail = format!("this key may publish only with the `source` {source}");
        return Err(Error::forbidden(detail).at("source"));
    }
    Ok(Arc::new(event))
}
