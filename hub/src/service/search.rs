//! Finding a tenant's stored events, and where each went.

use std::time::Instant;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

use super::{CloudEvent, access::admitted, meant::Meant, parameter, prelude::*};
pub use crate::store::events::search::EventDelivery;
use crate::{
    store::events::{
        arrivals::{Place, Stored},
        search::Lookup,
    },
    subscription::{Rules, Selector},
};

/// A page ends once it has this much, or has taken this long to find or to transform.
const PAGE_BYTES: usize = 4 << 20;
const PAGE_TIME: Duration = Duration::from_millis(300);

/// Events that one query examines. Their attributes may be 64 KiB each.
const CHUNK: usize = 250;

/// An event must fit all that are given.
#[derive(Clone, Default, Deserialize, utoipa::IntoParams)]
#[into_params(parameter_in = Query)]
pub struct EventFilter {
    #[serde(default, deserialize_with = "parameter::exact_not_empty")]
    pub id: Option<String>,
    #[serde(default, deserialize_with = "parameter::exact")]
    pub source: Option<String>,
    #[serde(default, deserialize_with = "parameter::exact_not_empty")]
    pub subject: Option<String>,
    /// A selector, as in a subscription's `types`.
    #[serde(default, deserialize_with = "parameter::trimmed")]
    #[param(value_type = Option<String>)]
    pub r#type: Option<Selector>,
    /// With `until`, a range of the times when the hub received the events. It includes both ends.
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<crate::time::moment::Moment>)]
    pub since: Option<DateTime<Utc>>,
    #[serde(default, deserialize_with = "parameter::moment")]
    #[param(value_type = Option<crate::time::moment::Moment>)]
    pub until: Option<DateTime<Utc>>,
}

#[derive(Serialize, ToSchema)]
pub struct StoredEvent {
    /// Names this event for all time.
    pub r#ref: String,
    pub received_at: DateTime<Utc>,
    #[schema(value_type = CloudEvent)]
    pub event: Box<RawValue>,
    /// Only for a single event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deliveries: Option<Vec<EventDelivery>>,
}

#[derive(Serialize, ToSchema)]
pub struct Found {
    pub items: Vec<StoredEvent>,
    /// Null on the last page. An earlier page may be short, or empty.
    #[schema(required)]
    pub next_cursor: Option<String>,
    /// How many events were left out, because the operator's rules cannot be applied to them now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<u32>,
}

impl EventFilter {
    fn lookup(&self) -> Lookup<'_> {
        let by_id = self.id.as_deref().map(Lookup::Id);
        by_id.or(self.subject.as_deref().map(Lookup::Subject)).unwrap_or(Lookup::Everything)
    }

    fn admits(&self, event: &Event) -> bool {
        let attributes = [("id", &self.id), ("subject", &self.subject)];
        let fits =
            |(name, wanted): (_, &Option<String>)| wanted.is_none() || event.get(name) == wanted.as_deref();
        attributes.into_iter().all(fits)
            && self.source.as_deref().is_none_or(|source| [source, source.trim()].contains(&event.source()))
            && self.r#type.as_ref().is_none_or(|selector| selector.selects(event))
    }
}

fn reference(received_at: DateTime<Utc>, key: Uuid) -> String {
    format!("{:016x}{}", received_at.timestamp_micros(), key.simple())
}

fn parse_reference(text: &str) -> Option<(DateTime<Utc>, Uuid)> {
    let (micros, key) = text.split_at_checked(16)?;
    Some((DateTime::from_timestamp_micros(i64::from_str_radix(micros, 16).ok()?)?, key.parse().ok()?))
}

pub struct Search {
    store: Store,
    plugins: Arc<Host>,
    tenants: Arc<Tenants>,
    vault: Arc<Vault>,
    limits: Arc<RequestLimits>,
}

impl Search {
    pub fn new(Parts { store, plugins, tenants, vault, .. }: Parts, limits: Arc<RequestLimits>) -> Self {
        Self { store, plugins, tenants, vault, limits }
    }

    /// Newest first. Also returns the memory that the page takes.
    pub async fn find(
        &self,
        caller: &Caller,
        filter: &EventFilter,
        page: Paging<String>,
    ) -> Result<(Found, Share)> {
        let tenant = caller.require_reader()?;
        let share = self.limits.reserve_page(tenant, PAGE_BYTES).await?;
        let standing = admitted(&self.tenants, tenant, caller).await?;
        let meant = Meant { store: &self.store, tenant, rules: &standing.rules };
        let filter = EventFilter {
            id: meant.id(filter.id.as_deref()).await?.map(Into::into),
            subject: meant.subject(filter.subject.as_deref()).await?.map(Into::into),
            ..filter.clone()
        };
        let (stored, mut next) = self.choose(tenant, &standing.rules, &filter, page).await?;
        let (chain, payer) = (Chain::new(standing, None), Payer { tenant: tenant.clone(), lane: None });
        let (mut items, mut held, mut bytes) = (Vec::new(), None, 0);
        let (jobs, started) = (self.store.load_events(tenant, &stored).await?, Instant::now());
        let now = Utc::now();
        for (at, (job, Stored { place, .. })) in jobs.into_iter().zip(&stored).enumerate() {
            let Some(event) = job.event else { continue };
            match self.plugins.process(&chain, &payer, event, Occasion::at(now)).await?.decision {
                Decision::Send(event) => {
                    let (received_at, event) = (place.received_at, event.to_raw());
                    bytes += event.get().len();
                    items.push(StoredEvent {
                        r#ref: reference(received_at, place.key),
                        received_at,
                        event,
                        deliveries: None,
                    });
                }
                Decision::Skip | Decision::Fail(_) | Decision::Hold(_) => *held.get_or_insert(0) += 1,
            }
            if at + 1 < stored.len() && (bytes > PAGE_BYTES || started.elapsed() > PAGE_TIME) {
                next = Some(*place);
                break;
            }
        }
        Ok((Found { items, next_cursor: next.map(|place| self.seal(tenant, place)), held }, share))
    }

    /// A cursor is sealed, since its place may be that of an event which the rules withhold.
    fn seal(&self, tenant: &TenantId, place: Place) -> String {
        let plain = serde_json::to_vec(&place).expect("plain data");
        BASE64_URL_SAFE_NO_PAD.encode(self.vault.seal(&[tenant.as_str(), "cursor"], &plain))
    }

    fn open(&self, tenant: &TenantId, cursor: &str) -> Result<Place> {
        let sealed = BASE64_URL_SAFE_NO_PAD.decode(cursor).unwrap_or_default();
        let plain = self.vault.open(&[tenant.as_str(), "cursor"], &sealed).unwrap_or_default();
        serde_json::from_slice(&plain)
            .map_err(|_| Error::invalid("cursor", "is not a `next_cursor` of this list"))
    }

    /// The events of a page, and the place before which the next one begins.
    async fn choose(
        &self,
        tenant: &TenantId,
        rules: &Rules,
        filter: &EventFilter,
        Paging { cursor, limit }: Paging<String>,
    ) -> Result<(Vec<Stored>, Option<Place>)> {
        let (end, cursor) =
            (Place::after(filter.until), cursor.map(|cursor| self.open(tenant, &cursor)).transpose()?);
        let mut before = cursor.filter(|place| place.received_at <= end.received_at).unwrap_or(end);
        let (since, started) = (filter.since.unwrap_or(DateTime::UNIX_EPOCH), Instant::now());
        let (mut chosen, mut bytes) = (Vec::new(), 0);
        loop {
            let examined = self.store.find_events(tenant, filter.lookup(), (since, before), CHUNK).await?;
            for (stored, event) in &examined {
                if !event.is_system()
                    && !event.is_erased()
                    && rules.allows(event)
                    && filter.admits(&rules.without_withheld(event))
                {
                    if chosen.len() as i64 == limit || bytes > PAGE_BYTES {
                        return Ok((chosen, Some(before)));
                    }
                    bytes += stored.size;
                    chosen.push(*stored);
                }
                before = stored.place;
            }
            if examined.len() < CHUNK || started.elapsed() > PAGE_TIME {
                return Ok((chosen, (examined.len() == CHUNK).then_some(before)));
            }
        }
    }

    pub async fn get(&self, caller: &Caller, text: &str) -> Result<(StoredEvent, Share)> {
        let (tenant, missing) = (caller.require_reader()?, || Error::not_found("event"));
        let (received_at, key) = parse_reference(text).ok_or_else(missing)?;
        let share = self.limits.reserve_page(tenant, PAGE_BYTES).await?;
        let event = self.store.event_at(tenant, key, received_at).await?.filter(|event| !event.is_system());
        let standing = admitted(&self.tenants, tenant, caller).await?;
        let (chain, payer) = (Chain::new(standing, None), Payer { tenant: tenant.clone(), lane: None });
        let event = match self
            .plugins
            .process(&chain, &payer, event.ok_or_else(missing)?, Occasion::at(Utc::now()))
            .await?
            .decision
        {
            Decision::Send(event) => event.to_raw(),
            Decision::Skip => return Err(missing()),
            Decision::Fail(why) | Decision::Hold(why) => return Err(Error::unavailable(why)),
        };
        let deliveries = Some(self.store.deliveries_of(tenant, key, received_at).await?);
        Ok((StoredEvent { r#ref: reference(received_at, key), received_at, event, deliveries }, share))
    }
}
