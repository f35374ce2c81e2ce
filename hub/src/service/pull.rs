//! Reading a pull subscription's events, and acknowledging them.

use chrono::Utc;
use tokio::time::{Instant, timeout_at};

use super::{CloudEvent, Subscriptions, access::admitted, parameter, prelude::*};
use crate::{
    plugin::LoadError,
    store::{
        JobRow, ReadLimit, Watermark,
        lanes::pull::{Answer, Position},
        without_plugin_message,
    },
};

const LONGEST_WAIT: Span = Span::seconds(60);

/// A page ends before the event that would take it past this, unless that is its first.
const PAGE_BYTES: usize = 4 << 20;

/// A page also ends once its plugins have had this long.
const PAGE_TIME: Duration = Duration::from_secs(5);

#[derive(Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct PullQuery {
    /// The id of a pull subscription.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(value_type = uuid::Uuid, required = true)]
    pub subscription: Option<String>,
    /// The last acknowledged sequence, by default.
    #[serde(default, deserialize_with = "parameter::sequence")]
    #[param(minimum = 0)]
    pub after: Option<i64>,
    /// The `check` of the page that gave `after`. The answer is 409 if that sequence no longer holds the same event.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    pub check: Option<String>,
    #[serde(default = "parameter::default_limit", deserialize_with = "parameter::limit")]
    #[param(minimum = 1, maximum = 200, default = 20, required = false)]
    pub limit: i64,
    /// How long to wait for an event: 60s at most.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(value_type = Span, default = "0s", required = false)]
    pub wait: Option<Span>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct PullPage {
    items: Vec<Pulled>,
    /// The last sequence examined: the next request's `after`.
    next: i64,
    /// Names the event at `next`. Pass it back with `next`, in a read or an acknowledgement.
    check: String,
    /// Why the page could not go on.
    #[serde(skip_serializing_if = "Option::is_none")]
    blocked: Option<Blocked>,
    /// How many of the jobs examined are past `expires_after` or the retention horizon, or erased.
    #[serde(skip_serializing_if = "Option::is_none")]
    expired: Option<i64>,
    /// The last job that was read for it.
    #[serde(skip)]
    last_job: Option<JobRow>,
}

#[derive(Serialize, ToSchema)]
pub struct Pulled {
    sequence: i64,
    #[schema(value_type = CloudEvent)]
    event: Box<RawValue>,
}

#[derive(Default, Serialize, ToSchema)]
pub struct Blocked {
    sequence: i64,
    error: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    #[schema(required = false)]
    log: String,
    /// The error as health shows it, with the event's name. A pause has none.
    #[serde(skip)]
    hold: Option<String>,
    /// The hub could not load a plugin. A reader must not take that for a fault of the event, and skip it.
    #[serde(skip)]
    not_loaded: Option<LoadError>,
}

impl Blocked {
    fn by_plugin(sequence: i64, event: &Event, error: String, log: String) -> Self {
        let hold = format!("{}: {}", event.label(), without_plugin_message(error.clone()));
        Self { sequence, error, log, hold: Some(hold), not_loaded: None }
    }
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

/// The sequence that a reader says it has reached, with the `check` that it was given for it.
struct Bookmark<'a> {
    /// The name of the sequence in the request, for an error.
    field: &'static str,
    sequence: Option<i64>,
    check: Option<&'a str>,
}

impl PullPage {
    /// Moves `next` over jobs that have expired, and counts them.
    fn pass_expired(&mut self, through: i64) {
        if through > self.next {
            *self.expired.get_or_insert(0) += through - self.next;
            self.next = through;
        }
    }
}

pub struct PullReads {
    store: Store,
    wakeups: Arc<Wakeups>,
    tenants: Arc<Tenants>,
    plugins: Arc<Host>,
    subscriptions: Arc<Subscriptions>,
    limits: Arc<RequestLimits>,
}

impl PullReads {
    pub fn new(parts: Parts, subscriptions: Arc<Subscriptions>, limits: Arc<RequestLimits>) -> Self {
        let Parts { store, wakeups, tenants, plugins, .. } = parts;
        Self { store, wakeups, tenants, plugins, subscriptions, limits }
    }

    /// Returns a page and the memory that it takes. A query that could not be parsed is passed in too,
    /// because it also counts against the tenant's rate.
    pub async fn read(&self, caller: &Caller, query: Result<PullQuery>) -> Result<(PullPage, Share)> {
        let tenant = caller.require_tenant()?;
        self.limits.count_pull(tenant).await?;
        let PullQuery { subscription, after, check, limit, wait } = query?;
        let required = || Error::invalid("subscription", "is required: the id of one whose sink is `pull`");
        let subscription = subscription.ok_or_else(required)?;
        let wait = wait.map_or(Duration::ZERO, |wait| wait.0);
        if Span(wait) > LONGEST_WAIT {
            return Err(Error::invalid("wait", "may be 60s at most"));
        }
        let id = subscription.parse().map_err(|_| Error::not_found("subscription"))?;
        let (mut subscription, deadline) = (self.subscriptions.get(caller, id).await?, Instant::now() + wait);
        let _waiting = (!wait.is_zero()).then(|| self.limits.start_long_poll(tenant)).transpose()?;
        let mut updates = (!wait.is_zero()).then(|| self.wakeups.readers.watch(subscription.lane));
        let bookmark = Bookmark { field: "after", sequence: after, check: check.as_deref() };
        let mut position = self.position_at(&subscription, bookmark).await?;
        let after = after.unwrap_or(position.acknowledged);
        let mut page = PullPage { next: after, ..PullPage::default() };
        loop {
            if position.revision != subscription.revision {
                subscription = self.subscriptions.get(caller, id).await?;
            }
            let Watermark { tail, generation, .. } = position.watermark;
            let has_jobs = subscription.status == Status::Active && page.next < tail;
            let mut share = self.limits.bodies.share(tenant);
            let mut jobs = Vec::new();
            if has_jobs {
                page.pass_expired(position.dropped);
                let chain =
                    Chain::new(admitted(&self.tenants, tenant, caller).await?, Some(&subscription.document));
                jobs = self.next_jobs(&subscription, &chain, page.next, tail, limit as usize).await?;
                share =
                    self.limits.reserve_page(tenant, memory_for(&jobs, &subscription, &chain, tail)).await?;
            }
            // The rules may have changed while it waited, for a job or for memory.
            let standing = admitted(&self.tenants, tenant, caller).await?;
            self.fill(&subscription, standing, &mut page, jobs, position.watermark, limit as usize).await?;

            let has_content = !page.items.is_empty() || page.blocked.is_some() || page.expired.is_some();
            let may_wait = !has_content && Instant::now() < deadline && !self.limits.closing.is_cancelled();
            let Some(updates) = updates.as_mut().filter(|_| may_wait) else {
                if subscription.status != Status::Active {
                    let error = format!("the subscription is {}: resume it", subscription.status);
                    page.blocked = Some(Blocked { sequence: page.next + 1, error, ..Blocked::default() });
                }
                let blocked = page.blocked.as_ref().filter(|blocked| blocked.sequence <= tail);
                let answer = Answer {
                    after,
                    next: page.next,
                    blocked_at: blocked.map(|blocked| blocked.sequence),
                    hold: blocked.and_then(|blocked| blocked.hold.clone()),
                };
                if !answer.is_known_to(&position) {
                    self.store.note_answer(subscription.lane, &answer).await?;
                }
                // The events before it are still handed out.
                let not_loaded = page.blocked.take_if(|blocked| blocked.not_loaded.is_some());
                if let Some(error) = not_loaded.and_then(|it| it.not_loaded).filter(|_| page.items.is_empty())
                {
                    return Err(error.into());
                }
                page.check = match page.last_job.filter(|job| job.sequence == page.next) {
                    Some(job) => check_of(Some(job)),
                    None => check_of(self.store.job_at(subscription.lane, page.next).await?),
                };
                return Ok((page, share));
            };
            drop(share);
            let known = if subscription.status == Status::Active { page.next } else { i64::MAX };
            // Waiting counts as reading, so a temporary subscription is renewed along the way.
            let idle = subscription.document.sink.as_pull().and_then(|pull| pull.expires_after_idle);
            let until = idle.map_or(deadline, |Span(idle)| deadline.min(Instant::now() + idle / 3));
            let changed =
                async { drop(updates.wait_for(|new| new.tail > known || new.generation > generation).await) };
            let _ = timeout_at(until, self.limits.closing.run_until_cancelled(changed)).await;
            position = self.position(&subscription, Some(page.next)).await?;
        }
    }

    /// Returns the last acknowledged sequence, which never moves back.
    pub async fn acknowledge(&self, caller: &Caller, of: &Subscription, ack: Ack) -> Result<Ack> {
        caller.require_owner(of)?;
        let bookmark =
            Bookmark { field: "sequence", sequence: Some(ack.sequence), check: ack.check.as_deref() };
        self.position_at(of, bookmark).await?;
        let acknowledged = self.store.acknowledge(of.lane, ack.sequence).await?;
        Ok(Ack { sequence: acknowledged.ok_or_else(|| Error::not_found("subscription"))?, check: None })
    }

    async fn position(&self, subscription: &Subscription, reader: Option<i64>) -> Result<Position> {
        let position = self.store.pull_position(subscription, reader).await?;
        position.ok_or_else(|| Error::not_found("subscription"))
    }

    /// Reads the lane's position for a reader. Refuses a push subscription, and a sequence before which the
    /// reader may not have had every event.
    async fn position_at(&self, subscription: &Subscription, bookmark: Bookmark<'_>) -> Result<Position> {
        let Bookmark { field, sequence, check } = bookmark;
        if !subscription.document.sink.is_pull() {
            let detail = r#"this subscription pushes its events: create one whose sink is {"kind": "pull"}"#;
            return Err(Error::conflict(detail));
        } else if sequence.is_some_and(|sequence| sequence < 0) {
            return Err(Error::invalid(field, "must be a sequence, from 0"));
        }
        let position = self.position(subscription, sequence).await?;
        // What retention has dropped cannot be compared, and there is nothing left of it to miss.
        let Some(sequence) = sequence.filter(|sequence| *sequence > position.dropped) else {
            return Ok(position);
        };
        if let Some(check) = check.map(str::trim).filter(|check| !check.is_empty()) {
            let is_there = sequence <= position.watermark.tail;
            if !is_there
                || !check
                    .eq_ignore_ascii_case(&check_of(self.store.job_at(subscription.lane, sequence).await?))
            {
                let detail = "that sequence now holds another event or none, as after a failover of the database: \
                              read again without `after`";
                return Err(Error::conflict(detail).at("check"));
            }
        } else if sequence > position.answered_through {
            let detail = format!(
                "this database has answered with no sequence past {}, so events would be missed, as after a failover: \
                 read again without `after`",
                position.answered_through
            );
            return Err(Error::conflict(detail).at(field));
        }
        if position.blocked_at.is_some_and(|blocked| blocked <= sequence) {
            self.store.skip_blocked(subscription.lane, sequence).await?;
        }
        Ok(position)
    }

    async fn next_jobs(
        &self,
        of: &Subscription,
        chain: &Chain,
        after: i64,
        tail: i64,
        limit: usize,
    ) -> Result<Vec<JobRow>> {
        // Most jobs may be skipped or too old, so more are read than the page can take.
        let jobs = if may_pass_over(of, chain) { limit.max(100) } else { limit };
        Ok(self.store.pull_jobs(of.lane, after, tail, ReadLimit { jobs, bytes: PAGE_BYTES }).await?)
    }

    /// Adds `rows`, and then later jobs through `tail`, to an empty page until it is full or blocked.
    async fn fill(
        &self,
        subscription: &Subscription,
        standing: Arc<Standing>,
        page: &mut PullPage,
        mut rows: Vec<JobRow>,
        Watermark { tail, generation, .. }: Watermark,
        limit: usize,
    ) -> Result<()> {
        let has_changed = generation > 0 || standing.revision > 0;
        let (store, chain) = (&self.store, Chain::new(standing, Some(&subscription.document)));
        let payer = Payer { tenant: subscription.tenant.clone(), lane: Some(subscription.lane) };
        let (deadline, mut bytes, mut is_over) = (Instant::now() + PAGE_TIME, 0, false);
        let now = Utc::now();
        // No rows means that retention has just dropped them. The next request counts them as expired.
        while !rows.is_empty() {
            let jobs = store.with_events(&subscription.tenant, &std::mem::take(&mut rows)).await?;
            let (mut skipped, mut handed_out, mut too_old, mut why_too_old) =
                (Vec::new(), Vec::new(), Vec::new(), None);
            for job in jobs {
                let sequence = job.row.sequence;
                page.last_job = Some(job.row);
                let Some(event) = job.event else {
                    page.pass_expired(sequence);
                    continue;
                };
                if let Some(why) = subscription.document.delivery.expiry(job.row.made_at()) {
                    page.pass_expired(sequence);
                    too_old.push(sequence);
                    why_too_old = Some(why);
                    continue;
                }
                page.pass_expired(sequence - 1);
                let processed = self
                    .plugins
                    .process(&chain, &payer, event.clone(), Occasion::of_job(&job.row, now))
                    .await;
                let (decision, log) = match processed {
                    Ok(Processed { decision, log, .. }) => (decision, log),
                    Err(error @ LoadError::Store(_)) => return Err(error.into()),
                    Err(error) => {
                        let hold = Some(format!("the hub cannot load the {error}"));
                        page.blocked =
                            Some(Blocked { sequence, hold, not_loaded: Some(error), ..Blocked::default() });
                        is_over = true;
                        break;
                    }
                };
                match decision {
                    Decision::Skip => {
                        skipped.push((job.row, log));
                        page.next = sequence;
                    }
                    Decision::Fail(error) | Decision::Hold(error) => {
                        page.blocked = Some(Blocked::by_plugin(sequence, &event, error, log))
                    }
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
            if let Some(why) = why_too_old {
                store.expire_in_lane(subscription.lane, &too_old, &why).await?;
                is_over |= Instant::now() > deadline;
            }
            // A job can have been noted as skipped only under a plugin or a rule, now or before a change.
            if chain.may_skip() || chain.has_plugins() || has_changed {
                store.note_skips(subscription.lane, &skipped, &handed_out).await?;
            }
            if !is_over && page.next < tail {
                rows = self.next_jobs(subscription, &chain, page.next, tail, limit).await?;
            }
        }
        Ok(())
    }
}

/// A page's `check`: it identifies the event at a sequence, and when the hub received it. The time is
/// needed because, after a failover, an event may get its old sequence with other events before it.
fn check_of(job: Option<JobRow>) -> String {
    let check = job.map(|job| job.event_key.as_u64_pair().1 ^ job.event_at.timestamp_micros() as u64);
    format!("{:016x}", check.unwrap_or(0))
}

fn may_pass_over(of: &Subscription, chain: &Chain) -> bool {
    chain.may_skip() || of.document.delivery.expires_after.is_some()
}

/// The memory for a page that begins with these jobs: their events, and those again as JSON. If transforms may
/// enlarge them, or skipped jobs may make way for others, the page's size cannot be known.
fn memory_for(jobs: &[JobRow], of: &Subscription, chain: &Chain, tail: i64) -> usize {
    let are_all = !may_pass_over(of, chain) || jobs.last().is_some_and(|job| job.sequence == tail);
    match are_all && !chain.has_transforms() && jobs.iter().all(|job| job.major.is_none()) {
        true => PAGE_BYTES.min(jobs.iter().map(|job| 2 * job.size as usize).sum()),
        false => PAGE_BYTES,
    }
}
