//! A subscription's deliveries, their attempts and their events.

use std::{
    collections::{HashMap, hash_map::Entry},
    num::NonZeroUsize,
};

use super::{
    CloudEvent,
    access::admitted,
    meant::Meant,
    prelude::*,
    request_line::{show_request, shows_secret},
};
use crate::subscription::Sink;
pub use crate::{
    sink::Body,
    store::{
        Attempt,
        accounts::evidence::History,
        history::{
            deliveries::{DeliveryFilter, DeliveryView},
            status::DeliveryStatus,
        },
    },
};
use crate::{sink::body_with_hash, store::JobRow};

#[derive(Default, Serialize, ToSchema)]
pub struct Payload {
    /// In the job's major, before the subscription's own plugins. Null if it is gone, or the operator's rules keep it from the tenant.
    #[schema(value_type = Option<CloudEvent>)]
    pub event: Option<Box<RawValue>>,
    /// What the subscription's transforms make of it now, if it has any.
    #[schema(value_type = Option<CloudEvent>)]
    pub transformed: Option<Box<RawValue>>,
    /// Why they could not.
    pub error: Option<String>,
}

pub struct Deliveries {
    store: Store,
    wakeups: Arc<Wakeups>,
    plugins: Arc<Host>,
    tenants: Arc<Tenants>,
    limits: Arc<RequestLimits>,
    data_bytes: usize,
}

impl Deliveries {
    pub fn new(parts: Parts, limits: Arc<RequestLimits>) -> Self {
        let Parts { config, store, wakeups, plugins, tenants, .. } = parts;
        Self { store, wakeups, plugins, tenants, limits, data_bytes: config.limits.data_bytes }
    }

    /// Also of a subscription that has been deleted.
    pub async fn history(&self, caller: &Caller, id: Uuid) -> Result<History> {
        self.store
            .history(caller.require_reader()?, id)
            .await?
            .ok_or_else(|| Error::not_found("subscription"))
    }

    /// Newest first.
    pub async fn list(
        &self,
        caller: &Caller,
        of: &History,
        filter: &DeliveryFilter<'_>,
        page: Paging<i64>,
    ) -> Result<Page<DeliveryView>> {
        if *caller.require_reader()? != of.tenant {
            return Err(Error::not_found("subscription"));
        }
        let before = page.cursor.map_or(i64::MAX, |before| before.max(0));
        let rules = &caller.standing().rules;
        let meant = Meant { store: &self.store, tenant: &of.tenant, rules };
        let (event_id, subject) = (meant.id(filter.event_id).await?, meant.subject(filter.subject).await?);
        let filter = DeliveryFilter { event_id, subject, ..*filter };
        let (mut items, next) =
            self.store.deliveries((of, caller.standing()), &filter, before, page.limit).await?;

        let mut editions = HashMap::new();
        for attempt in items.iter_mut().flat_map(|delivery| &mut delivery.attempts) {
            let Some(edition) = attempt.edition else { continue };
            if let Entry::Vacant(unknown) = editions.entry(edition) {
                let sink =
                    unknown.insert(self.store.edition(of, edition).await?.map(|document| document.sink));
                if let (Some(Sink::Webhook(then)), Sink::Webhook(now)) = (sink, &of.document.sink) {
                    then.secret_url |= now.secret_url;
                }
            }
            editions[&edition].iter().for_each(|sink| show_request(caller, sink, attempt));
        }
        Ok(Page { items, next_cursor: next.map(|sequence| sequence.to_string()) })
    }

    pub async fn get(&self, caller: &Caller, of: &History, sequence: i64) -> Result<DeliveryView> {
        let page = Paging { cursor: Some(sequence.clamp(0, i64::MAX - 1) + 1), limit: 1 };
        let found = self.list(caller, of, &DeliveryFilter::default(), page).await?.items.pop();
        found.filter(|delivery| delivery.sequence == sequence).ok_or_else(|| Error::not_found("delivery"))
    }

    /// The share is the memory that the payload takes.
    pub async fn payload(&self, caller: &Caller, of: &History, sequence: i64) -> Result<(Payload, Share)> {
        self.get(caller, of, sequence).await?;
        let (event, standing, share) = self.load(caller, of, sequence).await?;
        let (mut payload, payer) = (Payload::default(), Payer { tenant: of.tenant.clone(), lane: None });
        let Some((job, event)) = event else { return Ok((payload, share)) };

        let (rules, occasion) = (Chain::new(standing.clone(), None), Occasion::of_job(&job, Utc::now()));
        if let Decision::Send(visible) =
            self.plugins.process(&rules, &payer, event.clone(), occasion).await?.decision
        {
            payload.event = Some(visible.to_raw());
        }
        if payload.event.is_some() && !of.document.transform.is_empty() {
            let chain = Chain::new(standing.clone(), Some(&of.document));
            match self
                .plugins
                .process(&chain, &payer, event, occasion)
                .await
                .map(|processed| processed.decision)
            {
                Ok(Decision::Send(sent)) => {
                    payload.transformed = (!shows_secret(caller, &of.document, &sent)).then(|| sent.to_raw())
                }
                Ok(Decision::Fail(error)) => payload.error = Some(error),
                Ok(Decision::Skip | Decision::Hold(_)) => {}
                Err(error) => payload.error = Some(Error::from(error).detail),
            }
        }
        Ok((payload, share))
    }

    /// Makes again the body of an attempt, by its place in the delivery, or else of the latest that reached the sink.
    pub async fn sent(
        &self,
        caller: &Caller,
        of: &History,
        sequence: i64,
        place: Option<NonZeroUsize>,
    ) -> Result<(Body, Share)> {
        let DeliveryView { attempts, status, .. } = self.get(caller, of, sequence).await?;
        let (event, standing, share) = self.load(caller, of, sequence).await?;
        let gone = |why| Error::new(StatusCode::GONE, why);
        let event = event.filter(|(job, event)| standing.rules.allows_as(event, job.major()));
        let (job, event) = event.ok_or_else(|| {
            gone("the event is past retention, erased, or withheld by the operator's rules")
        })?;
        if of.document.sink.is_pull() {
            return Err(Error::conflict(
                "a pull subscription has no attempts: read the event again with `after`",
            ));
        } else if standing.revision != caller.standing().revision {
            return Err(Error::unavailable("the operator's rules have just changed"));
        }

        let attempt = match place {
            Some(place) => {
                attempts.get(place.get() - 1).ok_or_else(|| Error::not_found("attempt").at("attempt"))?
            }
            None => {
                let reached =
                    attempts.iter().rfind(|attempt| attempt.body_sha256.is_some() || attempt.is_withheld);
                reached.or(attempts.last()).ok_or_else(|| nothing_sent(status))?
            }
        };
        let (hash, edition) = match (attempt.body_sha256, attempt.edition) {
            _ if attempt.is_withheld => {
                return Err(gone("the attempt failed, and the operator's rules have changed since"));
            }
            (Some(hash), Some(edition)) => (hash, edition),
            (_, Some(_)) => return Err(nothing_sent(status)),
            (_, None) => {
                return Err(Error::conflict(
                    "the attempt is from before the hub kept what a body was made from",
                ));
            }
        };

        let cannot = |why: &str| Error::conflict(format!("the bytes cannot be made again: {why}"));
        let document = self
            .store
            .edition(of, edition)
            .await?
            .ok_or_else(|| cannot("the subscription's document is gone"))?;
        let rules = self.store.rules_at(&of.tenant, attempt.rules_revision.unwrap_or_default()).await?;
        let chain = Chain::new(Arc::new(Standing { rules, ..Standing::default() }), Some(&document));
        let payer = Payer { tenant: of.tenant.clone(), lane: None };
        let occasion = Occasion {
            converters_revision: attempt.converters_revision,
            ..Occasion::of_job(&job, attempt.clock.unwrap_or(attempt.at))
        };
        let body = match self.plugins.process(&chain, &payer, event, occasion).await?.decision {
            Decision::Send(event) if shows_secret(caller, &document, &event) => {
                return Err(Error::forbidden(
                    "it has one of its plugins' secrets, which a `read` key may not see",
                ));
            }
            Decision::Send(event) => body_with_hash(&document.sink, &event, hash),
            Decision::Fail(error) => return Err(cannot(&store::without_plugin_message(error))),
            Decision::Skip | Decision::Hold(_) => None,
        };
        Ok((
            body.ok_or_else(|| cannot("the plugins now give others, as under another script engine"))?,
            share,
        ))
    }

    /// A job with its event unless that is gone, the tenant's standing, and memory for the event and what is made of it.
    async fn load(
        &self,
        caller: &Caller,
        of: &History,
        sequence: i64,
    ) -> Result<(Option<(JobRow, Arc<Event>)>, Arc<Standing>, Share)> {
        let share = self.limits.reserve_page(&of.tenant, 2 * self.data_bytes).await?;
        // The rules may have changed while it waited for memory.
        let standing = admitted(&self.tenants, &of.tenant, caller).await?;
        let row = self.store.job_at(of.lane, sequence).await?;
        let job = self.store.with_events(&of.tenant, row.as_slice()).await?.pop();
        Ok((job.and_then(|job| Some((job.row, job.event?))), standing, share))
    }

    /// Makes a waiting job due, or gives a settled one another attempt.
    pub async fn retry(&self, caller: &Caller, of: &Subscription, sequence: i64) -> Result<DeliveryView> {
        caller.require_owner(of)?;
        let history = History::from(of);
        let DeliveryView { status, event_id, .. } = self.get(caller, &history, sequence).await?;
        if of.document.sink.is_pull() {
            let detail = "a pull subscription has no attempts: read the event again with `after`";
            return Err(Error::conflict(detail));
        }
        let gone = || Error::conflict("its event is past the retention horizon, erased or withheld");
        let job = self.store.job_at(of.lane, sequence).await?;
        if let Some(why) = job.and_then(|job| of.document.delivery.expiry(job.made_at())) {
            return Err(Error::conflict(format!("{why}: a replay makes a new job")));
        } else if status == DeliveryStatus::Expired || event_id.is_none() {
            return Err(gone());
        }
        let watermark = self.store.resend(caller.actor(), of, sequence).await?.ok_or_else(gone)?;
        self.wakeups.announce(watermark);
        self.get(caller, &history, sequence).await
    }
}

fn nothing_sent(status: DeliveryStatus) -> Error {
    Error::new(StatusCode::NOT_FOUND, format!("nothing reached the sink: the delivery is {status}"))
}
