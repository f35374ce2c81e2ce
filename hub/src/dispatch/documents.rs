//! Bounds the memory of the large documents that running lanes hold. Lanes that do not fit take turns.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::time::Instant;

use crate::tenant::{
    TenantId,
    share::{Budget, Class, Share},
};

const BUDGET_BYTES: usize = 64 << 20;
/// This much of a document is part of what any lane takes.
const USUAL_BYTES: usize = 4 << 10;
/// While others wait, a lane holds its room for this long, and then until its attempts have ended.
const TURN: Duration = Duration::from_millis(500);

pub struct Documents {
    budget: Arc<Budget>,
    waiting: AtomicUsize,
}

/// One lane's part of the budget.
pub struct Room {
    weight: usize,
    _share: Share,
    pub turn_ends: Instant,
    /// An attempt has ended in it. Without that, lanes with slow plugins could take turns for ever and send nothing.
    pub has_been_used: bool,
}

/// What a document of this size takes from the budget: itself, and the copy that its plugins are given.
fn weight(document_bytes: usize) -> usize {
    2 * document_bytes.saturating_sub(USUAL_BYTES)
}

pub fn fits(room: &Option<Room>, document_bytes: usize) -> bool {
    weight(document_bytes) <= room.as_ref().map_or(0, |room| room.weight)
}

impl Room {
    /// Whether its lane should now give it up.
    pub fn is_wanted(&mut self, documents: &Documents, is_attempting: bool, now: Instant) -> bool {
        let has_ended = self.turn_ends <= now;
        if has_ended {
            self.turn_ends = now + TURN;
        }
        has_ended && (self.has_been_used || !is_attempting) && documents.waiting.load(Relaxed) > 0
    }
}

impl Documents {
    pub fn new() -> Self {
        Self { budget: Budget::new(BUDGET_BYTES), waiting: 0.into() }
    }

    pub async fn room(&self, tenant: &TenantId, document_bytes: usize) -> Room {
        struct Waiting<'a>(&'a AtomicUsize);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                self.0.fetch_sub(1, Relaxed);
            }
        }
        self.waiting.fetch_add(1, Relaxed);
        let _waiting = Waiting(&self.waiting);
        let weight = weight(document_bytes);
        let _share = self.budget.take(tenant, Class::Prompt, weight).await;
        Room { weight, _share, turn_ends: Instant::now() + TURN, has_been_used: false }
    }
}
