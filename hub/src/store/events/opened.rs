//! Lets lanes that read the same event from Postgres unseal it once.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use uuid::Uuid;

use super::sealed::EventRow;
use crate::{
    event::Event,
    store::Result,
    tenant::{TenantId, vault::Vault},
};

const PLACES: usize = 8192;

/// An event, under its key and its row's seal.
type Place = Mutex<((Uuid, Option<[u8; 16]>), Weak<Event>)>;

/// The events that were opened last, for as long as something else holds them. So it keeps none in memory, and since
/// the caller brings the row, it never gives an event that has been erased.
pub(in crate::store) struct OpenedEvents(Box<[Place]>);

impl OpenedEvents {
    pub fn new() -> Self {
        Self((0..PLACES).map(|_| Place::default()).collect())
    }

    pub fn open(&self, row: EventRow, vault: &Vault, tenant: &TenantId, key: Uuid) -> Result<Arc<Event>> {
        let seal = row.seal();
        let place = &self.0[key.as_u128() as usize % PLACES];
        let known = Some(place.lock()).filter(|known| seal.is_some() && known.0 == (key, seal));
        if let Some(event) =
            known.and_then(|known| known.1.upgrade()).filter(|event| event.tenant() == tenant)
        {
            return Ok(event);
        }

        let event = row.open(vault, tenant, key)?;
        *place.lock() = ((key, seal), Arc::downgrade(&event));
        Ok(event)
    }
}

#[cfg(test)]
mod tests {
    use super::{super::sealed::SealedEvent, *};

    #[test]
    fn only_the_same_row_of_the_same_tenant_is_shared_and_only_while_it_is_held() {
        let (vault, opened) = (Vault::new(&[(1, vec![7; 32])].into()).unwrap(), OpenedEvents::new());
        let (tenant, attributes) = (TenantId::stored("a"), r#"{"id":"1","source":"s","type":"t"}"#);
        let [first, second] = ["first", "second"]
            .map(|data| Event::from_stored(tenant.clone(), attributes, Some(data.into())).unwrap());
        let key = first.key();
        let [first, second] = [first, second].map(|event| SealedEvent::new(&vault, &event, key));
        let open = |sealed: &SealedEvent, tenant| opened.open(sealed.to_row(), &vault, tenant, key);

        let held = open(&first, &tenant).unwrap();
        assert!(Arc::ptr_eq(&held, &open(&first, &tenant).unwrap()));
        assert_eq!(Arc::strong_count(&held), 1);
        let stranger = TenantId::stored("b");
        assert!(open(&first, &stranger).is_err());
        assert_eq!(open(&second, &tenant).unwrap().data().unwrap(), "second");
        assert_eq!(open(&second, &tenant).unwrap().data().unwrap(), "second");
    }
}
