//! A lane's part of one budget, and its place in the line for more.

use futures_util::{FutureExt, future::BoxFuture};

use crate::tenant::share::{Share, Turn};

pub struct Allotment {
    pub share: Share,
    pub in_line: Option<BoxFuture<'static, Turn>>,
    pub turn: Option<Turn>,
}

impl Allotment {
    pub fn new(share: Share) -> Self {
        Self { share, in_line: None, turn: None }
    }

    pub fn room(&self) -> usize {
        self.share.room().max(usize::from(self.turn.is_some()))
    }

    pub fn hold(&mut self, used: usize, wants_more: bool) {
        self.share.set(used);
        self.turn = None;
        if !wants_more || !self.share.is_empty() {
            self.in_line = None;
        } else if self.in_line.is_none() {
            self.in_line = Some(self.share.turn().boxed());
        }
    }
}
