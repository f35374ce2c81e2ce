//! A lane's share of one of the replica's budgets, and its place in the queue for more.

use futures_util::{FutureExt, future::BoxFuture};

use crate::tenant::share::{Class, Share, Turn};

pub struct Quota {
    share: Share,
    queued: Option<BoxFuture<'static, Turn>>,
    turn: Option<Turn>,
}

impl Quota {
    pub fn new(share: Share) -> Self {
        Self { share, queued: None, turn: None }
    }

    /// How much more the lane may take. When its turn has come, that is at least 1.
    pub fn room(&self) -> usize {
        self.share.room().max(usize::from(self.turn.is_some()))
    }

    /// Each class has its own queue, so the lane leaves the one that it was in.
    pub fn set_class(&mut self, class: Class) {
        if class != self.share.class() {
            self.share.set_class(class);
            self.queued = None;
        }
    }

    pub fn is_queued(&self) -> bool {
        self.queued.is_some()
    }

    /// Records what the lane holds, and ends its turn. A lane that holds nothing and `wants_more` joins the queue.
    pub fn hold(&mut self, used: usize, wants_more: bool) {
        self.share.set(used);
        self.turn = None;
        if !wants_more || !self.share.is_empty() {
            self.queued = None;
        } else if self.queued.is_none() {
            self.queued = Some(self.share.turn().boxed());
        }
    }

    /// Lets `take` use the room that needs no turn. It returns what the lane then holds.
    pub fn fill(&mut self, take: impl FnOnce(usize) -> usize) {
        self.share.set(take(self.share.room()));
    }

    /// Waits for the lane's turn. Returns `None` at once if the lane is not in the queue.
    pub async fn turn_came(&mut self) -> Option<()> {
        self.turn = Some(self.queued.as_mut()?.await);
        self.queued.take().map(drop)
    }
}
