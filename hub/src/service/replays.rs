//! Sending stored events again. The job in `periodic::replays` carries out what is started here.

use super::{Change, Subscriptions, prelude::*, quotas::Quotas};
use crate::{
    store::lanes::replays::{MAX_REPLAYS, Replay},
    time::moment::Moment,
};

keyword!(Only { Failed = "failed" });

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReplayRequest {
    /// The range is of the times when the hub received the events, and includes both ends.
    pub since: Moment,
    /// Now, by default and at the latest.
    pub until: Option<Moment>,
    /// `failed` takes only the events whose latest job failed.
    pub only: Option<Only>,
    /// Leaves out the events that have a job which is still to be sent.
    #[serde(default)]
    pub skip_owed: bool,
}

#[derive(Serialize, ToSchema)]
#[schema(as = Replay)]
pub struct ReplayView {
    pub id: Uuid,
    /// `running`, `done` once every job is queued, or `cancelled`.
    pub status: String,
    pub since: DateTime<Utc>,
    pub until: DateTime<Utc>,
    pub only: Option<Only>,
    pub requested_at: DateTime<Utc>,
    /// Stored events that it has looked at.
    pub examined: i64,
    /// Jobs that it has made of them.
    pub queued: i64,
    /// Events whose job had failed, and that it left out because they no longer match. They are no longer
    /// outstanding. Once they match again, a replay with `only` set to `failed` sends them.
    pub unmatched: i64,
    /// Events on which a filter failed, other than for a missing attribute.
    pub filter_errors: i64,
    /// When the last event that it looked at was received.
    pub position: Option<DateTime<Utc>>,
    /// From 0 to 1: how much of the time from the first event to `until` is behind it.
    pub progress: f64,
}

impl From<Replay> for ReplayView {
    fn from(replay: Replay) -> Self {
        let progress = match replay.first_at {
            _ if replay.status == "done" => 1.0,
            Some(first) if first < replay.until => {
                (replay.last.received_at - first).as_seconds_f64() / (replay.until - first).as_seconds_f64()
            }
            _ => 0.0,
        };
        Self {
            id: replay.id,
            status: replay.status,
            since: replay.since,
            until: replay.until,
            only: replay.only_failed.then_some(Only::Failed),
            requested_at: replay.requested_at,
            examined: replay.examined,
            queued: replay.queued,
            unmatched: replay.unmatched,
            filter_errors: replay.filter_errors,
            position: replay.first_at.map(|_| replay.last.received_at),
            progress,
        }
    }
}

/// Checks a range of the past.
pub(super) fn range_of(
    Moment(since): Moment,
    until: Option<Moment>,
) -> Result<(DateTime<Utc>, Option<DateTime<Utc>>)> {
    let until = until.map(|until| until.0);
    if until.is_some_and(|until| until < since) {
        return Err(Error::invalid("until", "is before `since`"));
    }
    // A clock that is a little ahead is no mistake, but a local time taken for UTC is.
    if since > Utc::now() + chrono::Duration::minutes(5) {
        return Err(Error::invalid("since", "is in the future"));
    }
    Ok((since, until))
}

pub struct Replays {
    store: Store,
    subscriptions: Arc<Subscriptions>,
    quotas: Arc<Quotas>,
}

impl Replays {
    pub fn new(Parts { store, .. }: Parts, subscriptions: Arc<Subscriptions>, quotas: Arc<Quotas>) -> Self {
        Self { store, subscriptions, quotas }
    }

    pub async fn start(
        &self,
        caller: &Caller,
        of: &Subscription,
        id: Uuid,
        request: ReplayRequest,
    ) -> Result<ReplayView> {
        caller.require_owner(of)?;
        let range = range_of(request.since, request.until)?;
        self.quotas.admit_replay(&of.tenant).await?;
        self.queue(caller, of, id, range, request.only.is_some(), request.skip_owed).await
    }

    async fn queue(
        &self,
        caller: &Caller,
        of: &Subscription,
        id: Uuid,
        range: (DateTime<Utc>, Option<DateTime<Utc>>),
        only_failed: bool,
        skip_owed: bool,
    ) -> Result<ReplayView> {
        let started = self.store.start_replay(caller.actor(), of, id, range, only_failed, skip_owed).await?;
        let too_many = format!("{MAX_REPLAYS} replays are under way: wait for one, or cancel them");
        started.map(ReplayView::from).ok_or_else(|| Error::conflict(too_many))
    }

    /// Sends all that the subscription has missed: resumes it, which makes its retries due, and replays its
    /// outstanding failures.
    pub async fn recover(&self, caller: &Caller, of: &Subscription, id: Uuid) -> Result<Subscription> {
        caller.require_owner(of)?;
        if let Some(since) = self.store.first_outstanding(of.lane).await? {
            self.quotas.admit_replay(&of.tenant).await?;
            self.queue(caller, of, id, (since, None), true, true).await?;
        }
        self.subscriptions.change(caller, of.id, Change::Resume).await
    }

    /// How many events its replays of a range have yet to examine, up to `most`.
    pub async fn events_left(&self, caller: &Caller, of: &Subscription, most: i64) -> Result<i64> {
        caller.require_viewer(of)?;
        Ok(self.store.events_to_replay(of, most).await?)
    }

    pub async fn cancel(&self, caller: &Caller, of: &Subscription) -> Result<()> {
        caller.require_owner(of)?;
        Ok(self.store.cancel_replays(caller.actor(), of).await?)
    }
}
