//! Work that takes much memory for a moment, faster than it can be measured.
//!
//! Steps run side by side while they all fit below the line, and otherwise one at a time. So no more than one is
//! ever past it, and one can always go on, which is how the events that wait get out of memory.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use tokio::sync::{Mutex, MutexGuard};

use super::ROOM;

static RESERVED: AtomicUsize = AtomicUsize::new(0);
static TURN: Mutex<()> = Mutex::const_new(());

/// A step of up to this size never waits.
const SMALL: usize = 256 << 10;

#[derive(Default)]
pub struct Step {
    reserved: usize,
    turn: Option<MutexGuard<'static, ()>>,
}

impl Step {
    pub async fn of(bytes: usize) -> Self {
        let mut step = Self::default();
        if bytes > SMALL && !step.reserve(bytes) {
            step.turn = Some(Box::pin(TURN.lock()).await);
        }
        step
    }

    /// For a step that learns its size as it goes, on a thread that may block. Returns whether it had to wait.
    pub fn grow(&mut self, bytes: usize) -> bool {
        let must_wait = self.turn.is_none() && !self.reserve(bytes);
        if must_wait {
            self.turn = Some(TURN.blocking_lock());
        }
        must_wait
    }

    fn reserve(&mut self, bytes: usize) -> bool {
        let fitting = |reserved: usize| Some(reserved + bytes).filter(|sum| *sum <= ROOM.load(Relaxed));
        let fits = RESERVED.fetch_update(Relaxed, Relaxed, fitting).is_ok();
        self.reserved += if fits { bytes } else { 0 };
        fits
    }
}

impl Drop for Step {
    fn drop(&mut self) {
        if self.reserved > 0 {
            RESERVED.fetch_sub(self.reserved, Relaxed);
        }
    }
}
