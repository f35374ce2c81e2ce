//! A subscription's deliveries, their attempts and their events.

use super::{CloudEvent, access::admitted, meant::Meant, prelude::*};
pub use crate::store::{
    Attempt,
    history::{
        deliveries::{DeliveryFilter, DeliveryView},
        status::DeliveryStatus,
    },
};

#[derive(Default, Serialize, ToSchema)]
pub struct Payload {
    /// Before the subscription's own plugins. Null if it is gone, or the operator's rules keep it from the tenant.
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

    /// Newest first.
    pub async fn list(
        &self,
        caller: &Caller,
        of: &Subscription,
        filter: &DeliveryFilter<'_>,
        page: Paging<i64>,
    ) -> Result<Page<DeliveryView>> {
        caller.require_viewer(of)?;
        let before = page.cursor.map_or(i64::MAX, |before| before.max(0));
        let rules = &caller.standing().rules;
        let meant = Meant { store: &self.store, tenant: &of.tenant, rules };
        let (event_id, subject) = (meant.id(filter.event_id).await?, meant.subject(filter.subject).await?);
        let filter = DeliveryFilter { event_id, subject, ..*filter };
        let (items, next) = self.store.deliveries((of, rules), &filter, before, page.limit).await?;
        Ok(Page { items, next_cursor: next.map(|sequence| sequence.to_string()) })
    }

    pub async fn get(&self, caller: &Caller, of: &Subscription, sequence: i64) -> Result<DeliveryView> {
        let page = Paging { cursor: Some(sequence.clamp(0, i64::MAX - 1) + 1), limit: 1 };
        let found = self.list(caller, of, &DeliveryFilter::default(), page).await?.items.pop();
        found.filter(|delivery| delivery.sequence == sequence).ok_or_else(|| Error::not_found("delivery"))
    }

    /// The share is the memory that the payload takes.
    pub async fn payload(
        &self,
        caller: &Caller,
        of: &Subscription,
        sequence: i64,
    ) -> Result<(Payload, Share)> {
        self.get(caller, of, sequence).await?;
        let share = self.limits.reserve_page(caller.require_reader()?, 2 * self.data_bytes).await?;
        // The rules may have changed while it waited for memory.
        let standing = admitted(&self.tenants, &of.tenant, caller.scope()).await?;
        let row = self.store.job_at(of.lane, sequence).await?;
        let mut jobs = self.store.with_events(&of.tenant, row.as_slice()).await?;
        let (mut payload, payer) = (Payload::default(), Payer { tenant: of.tenant.clone(), lane: None });
        let Some(event) = jobs.pop().and_then(|job| job.event) else { return Ok((payload, share)) };
        let (rules, now) = (Chain::new(standing.clone(), None), Utc::now());
        if let Decision::Send(visible) =
            self.plugins.process(&rules, &payer, event.clone(), now).await?.decision
        {
            payload.event = Some(visible.to_raw());
        }
        if payload.event.is_some() && !of.document.transform.is_empty() {
            let transforms = Document { r#match: Vec::new(), ..of.document.clone() };
            let chain = Chain::new(standing.clone(), Some(&transforms));
            match self.plugins.process(&chain, &payer, event, now).await.map(|processed| processed.decision) {
                Ok(Decision::Send(sent)) => payload.transformed = Some(sent.to_raw()),
                Ok(Decision::Fail(error)) => payload.error = Some(error),
                Ok(Decision::Skip | Decision::Hold) => {}
                Err(error) => payload.error = Some(Error::from(error).detail),
            }
        }
        Ok((payload, share))
    }

    /// Makes a waiting job due, or gives a settled one another attempt.
    pub async fn retry(&self, caller: &Caller, of: &Subscription, sequence: i64) -> Result<DeliveryView> {
        caller.require_owner(of)?;
        let DeliveryView { status, event_id, .. } = self.get(caller, of, sequence).await?;
        if of.document.sink.is_pull() {
            let detail = "a pull subscription has no attempts: read the event again with `after`";
            return Err(Error::conflict(detail));
        }
        let gone = || Error::conflict("its event is past the retention horizon, erased or withheld");
        if status == DeliveryStatus::Expired || event_id.is_none() {
            return Err(gone());
        }
        let watermark = self.store.resend(of, sequence).await?.ok_or_else(gone)?;
        self.wakeups.announce(watermark);
        self.get(caller, of, sequence).await
    }
}
