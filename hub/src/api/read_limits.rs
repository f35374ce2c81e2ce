//! Keeps a connection's read buffer small.
//!
//! hyper doubles that buffer whenever a read fills it, and never gives the memory back while the connection is idle.
//! So no read is allowed to fill it. A request's head must be in the buffer whole, so only a few connections at a
//! time may read a large one, and each is closed afterwards.

use std::{
    io,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    task::{Context, Poll, ready},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, ReadBuf},
    net::tcp::ReadHalf,
    sync::{OwnedSemaphorePermit, Semaphore},
};
use tokio_util::sync::PollSemaphore;

/// Just under the 8 KiB with which hyper begins.
const READ_BYTES: usize = 8000;

const USUAL_HEAD_BYTES: usize = 16_000;
pub const LARGE_HEADS: usize = 32;

/// What a connection's reader and its requests tell each other.
#[derive(Default)]
pub struct Progress {
    is_serving: AtomicBool,
    /// Read since the last response.
    head_bytes: AtomicUsize,
    answered_at: Mutex<Option<Instant>>,
}

/// The time between a connection's last response and its next request. For its first request it is zero.
#[derive(Clone, Copy, Default)]
pub struct IdleFor(pub Duration);

impl Progress {
    pub fn head_was_read(&self) -> IdleFor {
        self.is_serving.store(true, Relaxed);
        IdleFor(self.answered_at.lock().map(|at| at.elapsed()).unwrap_or_default())
    }

    /// Returns whether the request's head was large.
    pub fn response_is_ready(&self) -> bool {
        self.is_serving.store(false, Relaxed);
        *self.answered_at.lock() = Some(Instant::now());
        self.head_bytes.swap(0, Relaxed) > USUAL_HEAD_BYTES
    }
}

pub struct Reader<'a> {
    socket: ReadHalf<'a>,
    progress: Arc<Progress>,
    large_heads: PollSemaphore,
    permit: Option<OwnedSemaphorePermit>,
}

impl<'a> Reader<'a> {
    pub fn new(socket: ReadHalf<'a>, progress: Arc<Progress>, large_heads: Arc<Semaphore>) -> Self {
        Self { socket, progress, large_heads: PollSemaphore::new(large_heads), permit: None }
    }
}

impl AsyncRead for Reader<'_> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let is_in_head = !self.progress.is_serving.load(Relaxed);
        if is_in_head && self.permit.is_none() && self.progress.head_bytes.load(Relaxed) > USUAL_HEAD_BYTES {
            self.permit = ready!(self.large_heads.poll_acquire(cx));
        }

        let before = buffer.filled().len();
        let mut limited = tokio::io::AsyncReadExt::take(&mut self.socket, READ_BYTES as u64);
        ready!(Pin::new(&mut limited).poll_read(cx, buffer))?;
        if is_in_head {
            self.progress.head_bytes.fetch_add(buffer.filled().len() - before, Relaxed);
        }
        Poll::Ready(Ok(()))
    }
}
