//! The pull API: `GET /v1/events` and acknowledgements.

use std::{sync::Arc, time::Duration};

use axum::{Json, extract::State, response::Response};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use tokio::time::{Instant, timeout_at};
use utoipa::ToSchema;
use uuid::Uuid;

use super::{
    Api, Problem, Result,
    auth::Tenant,
    body::Held,
    events::CloudEvent,
    extract::{Input, Owned},
    query::Params,
};
use crate::{
    event::Event,
    plugin::{Chain, Decision, Payer, Processed},
    store::{
        jobs::{JobRow, ReadLimit},
        notify::Watermark,
        pull::Position,
    },
    subscription::{Status, Subscription},
    tenant::{TenantId, share::Share},
    time::duration::Span,
};

const LONGEST_WAIT: Span = Span::seconds(60);

/// A page ends before the event that would take it past this, unless that is its first.
const PAGE_BYTES: usize = 4 << 20;

/// A page also ends once its plugins have had this long.
const PAGE_TIME: Duration = Duration::from_secs(5);

#[derive(utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
struct PullQuery {
    /// The id of a pull subscription.
    subscription: Uuid,
    /// The last acknowledged sequence, by default.
    #[param(minimum = 0)]
    after: Option<i64>,
    /// The `check` of the page that gave `after`. The answer is 409 if that sequence no longer holds the same event.
    check: Option<String>,
    #[param(minimum = 1, maximum = 200, default = 20, required = false)]
    limit: i64,
    /// How long to wait for an event: 60s at most.
    #[param(default = "0s", required = false)]
    wait: Span,
}

#[derive(Serialize, ToSchema)]
pub struct PullPage {
    items: Vec<Pulled>,
    /// The last sequence examined: the next request's `after`.
    next: i64,
    /// Names the event at `next`. Pass it back with `next`, in a read or an acknowledgement.
    check: String,
    /// Why the page could not go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<Blocked>,
    /// How many of the jobs examined are past the retention horizon.
    #[serde(skip_serializing_if = "Option::is_none")]
    expired: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub struct Pulled {
    sequence: i64,
    #[schema(value_type = CloudEvent)]
    event: Box<RawValue>,
}

#[derive(Serialize, ToSchema)]
pub struct Blocked {
    sequence: i64,
    error: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schema(required = false)]
    log: String,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Ack {
    /// Everything through this sequence.
    sequence: i64,
    /// The `check` of the page that gave `sequence`.
    #[serde(skip_serializing_if = "Option::is_none")]
    check: Option<String>,
}

/// Where a reader says that it is.
struct Bookmark<'a> {
    /// The parameter that has the sequence.
    field: &'static str,
    sequence: Option<i64>,
    check: Option<&'a str>,
}

impl PullPage {
    fn pass_expired(&mut self, through: i64) {
        if through > self.next {
            *self.expired.get_or_insert(0) += through - self.next;
            self.next = through;
        }
    }
}

impl Api {
    pub async fn run_plugins(
        &self,
        chain: Option<&Arc<Chain>>,
        payer: &Payer,
        event: Arc<Event>,
    ) -> Result<Processed> {
        match chain {
            Some(chain) => self.parts.plugins.process(chain, payer, event).await.map_err(Problem::from),
            None => Ok(Processed { decision: Decision::Send(event), log: String::new(), _growth: None }),
        }
    }

    /// Names the event that a sequence holds, and when the hub received it. An event that is read from
    /// Kafka again after a failover may get its old sequence, but with other events before it.
    async fn check_of(&self, subscription: &Subscription, sequence: i64) -> Result<String> {
        let job = self.parts.store.job_at(subscription.lane, sequence).await?;
        let name = |job: JobRow| job.event_key.as_u64_pair().1 ^ job.event_at.timestamp_micros() as u64;
        Ok(format!("{:016x}", job.map_or(0, name)))
    }

    /// Also refuses a push subscription, a sequence that does not exist yet, and a check that fails.
    async fn position(&self, subscription: &Subscription, bookmark: Bookmark<'_>) -> Result<Position> {
        let Bookmark { field, sequence, check } = bookmark;
        if !subscription.document.sink.is_pull() {
            return Err(Problem::conflict(
                "this subscription pushes its events: create one whose sink is {\"kind\": \"pull\"}",
            ));
        }
        let position = self.parts.store.pull_position(subscription, sequence).await?;
        let position = position.ok_or_else(|| Problem::not_found("subscription"))?;
        // What retention has dropped cannot be compared, and there is nothing left of it to miss.
        if let (Some(sequence), Some(check)) =
            (sequence, check.map(str::trim).filter(|check| !check.is_empty()))
            && sequence > position.dropped
            && (sequence > position.watermark.tail
                || !check.eq_ignore_ascii_case(&self.check_of(subscription, sequence).await?))
        {
            let detail = "that sequence now holds another event or none, as after a failover of the database: \
                          read again without `after`";
            return Err(Problem::conflict(detail).at("check"));
        }
        match sequence.is_none_or(|sequence| (0..=position.watermark.tail).contains(&sequence)) {
            true => Ok(position),
            false => Err(Problem::invalid(
                field,
                format!("must be from 0 to the subscription's last sequence, {}", position.watermark.tail),
            )),
        }
    }

    /// Adds jobs through `tail` to an empty page, until it is full or blocked.
    async fn fill(
        &self,
        subscription: &Subscription,
        page: &mut PullPage,
        tail: i64,
        limit: usize,
    ) -> Result<()> {
        let (store, chain) = (&self.parts.store, Chain::of(&subscription.document));
        let payer = Payer { tenant: subscription.tenant.clone(), lane: Some(subscription.lane) };
        let (deadline, mut bytes, mut is_over) = (Instant::now() + PAGE_TIME, 0, false);
        while !is_over && page.next < tail {
            let most =
                ReadLimit { jobs: if chain.is_some() { limit.max(100) } else { limit }, bytes: PAGE_BYTES };
            let jobs = store.pull_jobs(subscription, page.next, tail, most).await?;
            let (mut skipped, mut handed_out) = (Vec::new(), Vec::new());
            // Retention got there first. The next request passes what it took.
            is_over = jobs.is_empty();
            for job in jobs {
                let sequence = job.row.sequence;
                let Some(event) = job.event else {
                    page.pass_expired(sequence);
                    continue;
                };
                page.pass_expired(sequence - 1);
                let Processed { decision, log, .. } = self.run_plugins(chain.as_ref(), &payer, event).await?;
                match decision {
                    Decision::Skip => {
                        skipped.push((job.row, log));
                        page.next = sequence;
                    }
                    Decision::Fail(error) => page.blocked = Some(Blocked { sequence, error, log }),
                    Decision::Send(event) => {
                        let event = event.to_raw();
                        bytes += event.get().len();
                        if bytes <= PAGE_BYTES || page.items.is_empty() {
                            page.items.push(Pulled { sequence, event });
                            handed_out.push(sequence);
                            page.next = sequence;
                        }
                    }
                }
                is_over = page.next < sequence || page.items.len() == limit || Instant::now() > deadline;
                if is_over {
                    break;
                }
            }
            // Only a subscription that has been changed, or has match plugins, can have skipped any.
            if !subscription.document.r#match.is_empty() || subscription.retry_requests > 0 {
                store.note_skips(subscription.lane, &skipped, &handed_out).await?;
            }
        }
        Ok(())
    }

    async fn pull(&self, tenant: TenantId, query: PullQuery) -> Result<(PullPage, Share)> {
        let PullQuery { subscription, mut after, mut check, limit, wait: Span(wait) } = query;
        let (mut subscription, deadline) =
            (self.subscription(&tenant, subscription).await?, Instant::now() + wait);
        let _waiting = (!wait.is_zero()).then(|| self.limits.wait(&tenant)).transpose()?;
        let mut updates = (!wait.is_zero()).then(|| self.parts.wakeups.readers.watch(subscription.lane));
        let mut page =
            PullPage { items: Vec::new(), next: 0, check: String::new(), blocked: None, expired: None };
        loop {
            let bookmark = Bookmark { field: "after", sequence: after, check: check.as_deref() };
            let position = self.position(&subscription, bookmark).await?;
            if position.revision != subscription.revision {
                subscription = self.subscription(&tenant, subscription.id).await?;
            }
            self.require_active(&tenant).await?;
            let Watermark { tail, generation, .. } = position.watermark;
            page.next = after.unwrap_or(position.acknowledged);
            let mut share = self.bodies.share(&tenant);
            if subscription.status == Status::Active && page.next < tail {
                share = self.reserve(Some(&tenant), PAGE_BYTES).await?;
                page.pass_expired(position.dropped);
                self.fill(&subscription, &mut page, tail, limit as usize).await?;
            }

            let has_news = !page.items.is_empty() || page.blocked.is_some() || page.expired.is_some();
            let Some(updates) = updates
                .as_mut()
                .filter(|_| !has_news && Instant::now() < deadline && !self.closing.is_cancelled())
            else {
                if subscription.status != Status::Active {
                    let error = format!("the subscription is {}: resume it", subscription.status);
                    page.blocked = Some(Blocked { sequence: page.next + 1, error, log: String::new() });
                }
                page.check = self.check_of(&subscription, page.next).await?;
                return Ok((page, share));
            };
            drop(share);
            (after, check) = (Some(page.next), None);
            let known = if subscription.status == Status::Active { page.next } else { i64::MAX };
            // Waiting counts as reading, so a temporary subscription is renewed along the way.
            let idle = subscription.document.sink.as_pull().and_then(|pull| pull.expires_after_idle);
            let until = idle.map_or(deadline, |Span(idle)| deadline.min(Instant::now() + idle / 3));
            let changed =
                async { drop(updates.wait_for(|new| new.tail > known || new.generation > generation).await) };
            let _ = timeout_at(until, self.closing.run_until_cancelled(changed)).await;
        }
    }
}

/// Pull events
///
/// Pass each page's `next` as the next request's `after`, with its `check`, and acknowledge what you have dealt with.
#[utoipa::path(
    get, path = "/v1/events", operation_id = "pull", params(PullQuery),
    responses((status = 200, body = PullPage)),
)]
pub async fn read(
    State(api): State<Arc<Api>>,
    Tenant(tenant): Tenant,
    mut params: Params,
) -> Result<Response> {
    api.limits.pull(&tenant).await?;
    let id = params
        .take::<String>("subscription")?
        .ok_or_else(|| Problem::invalid("subscription", "is required: the id of one whose sink is `pull`"))?;
    let after = params
        .take("after")
        .map_err(|_| Problem::invalid("after", "must be a sequence, such as a page's `next`"))?;
    let (limit, wait) = (params.limit()?, params.take("wait")?.unwrap_or(Span::seconds(0)));
    let check = params.take("check")?;
    params.finish()?;
    if wait > LONGEST_WAIT {
        return Err(Problem::invalid("wait", "may be 60s at most"));
    }
    let subscription = id.parse().map_err(|_| Problem::not_found("subscription"))?;
    let (page, share) = api.pull(tenant, PullQuery { subscription, after, check, limit, wait }).await?;
    Ok(Held::respond(&page, share))
}

/// Acknowledge pulled events
///
/// The answer is the last acknowledged sequence, which never moves back.
#[utoipa::path(
    post, path = "/v1/subscriptions/{id}/ack", operation_id = "acknowledge", request_body = Ack,
    responses((status = 200, body = Ack)),
)]
pub async fn ack(
    State(api): State<Arc<Api>>,
    Owned(subscription): Owned,
    Input(Ack { sequence, check }): Input<Ack>,
) -> Result<Json<Ack>> {
    let bookmark = Bookmark { field: "sequence", sequence: Some(sequence), check: check.as_deref() };
    api.position(&subscription, bookmark).await?;
    let acknowledged = api.parts.store.acknowledge(subscription.lane, sequence).await?;
    Ok(Json(Ack { sequence: acknowledged.ok_or_else(|| Problem::not_found("subscription"))?, check: None }))
}
