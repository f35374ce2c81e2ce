//! Lanes that are claimed together are loaded together.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OnceCell, OwnedSemaphorePermit};

use super::shared::Shared;
use crate::{store::lanes::subscriptions::LaneRow, subscription::LaneId};

/// Each of the lanes holds it until it has its row. Their mailboxes must be open before any of them asks, or a change
/// that comes after the read could be missed.
pub struct FirstLoad {
    lanes: Vec<LaneId>,
    rows: OnceCell<Mutex<HashMap<LaneId, LaneRow>>>,
    _places: Option<OwnedSemaphorePermit>,
}

impl FirstLoad {
    pub fn new(lanes: Vec<LaneId>, places: Option<OwnedSemaphorePermit>) -> Arc<Self> {
        Arc::new(Self { lanes, rows: OnceCell::new(), _places: places })
    }

    /// The first lane to ask reads for all. A large one gets `None`, as all do after an error, and reads by itself.
    pub async fn take(&self, shared: &Shared, lane: LaneId) -> Option<LaneRow> {
        let load = || shared.parts.store.load_lanes(&self.lanes, shared.parts.tenants.has_manager);
        let rows =
            self.rows.get_or_init(async || shared.queries.try_once(load).await.unwrap_or_default().into());
        rows.await.lock().remove(&lane)
    }
}
