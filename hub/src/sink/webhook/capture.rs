//! Keeps the first bytes of each answer on a connection.
//!
//! When a request fails, the HTTP client does not say whether the connection had been idle, or what the
//! receiver had answered so far. Those decide whether the request is sent again.
//!
//! The client also goes on writing a request that nobody waits for any more. So a connection whose receiver
//! does not read fails at its request's deadline, or it would keep the body for ever.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll},
    time::Duration,
};

use http::{Extensions, HeaderValue, StatusCode};
use hyper_util::client::legacy::connect::{Connected, Connection};
use parking_lot::Mutex;
use regex::bytes::Regex;
use tokio::{
    io::{AsyncRead, AsyncWrite, ReadBuf},
    time::{Instant, Interval, interval_at},
};

use super::idle::{IdleConnections, Place};

const KEPT_BYTES: usize = 1024;

/// A connection that gets its first request later than this has waited in the pool.
const NEW_FOR: Duration = Duration::from_millis(250);

/// How often a connection that cannot write looks at its request's deadline.
pub const BLOCKED_CHECK: Duration = Duration::from_secs(1);

/// What is known of a connection's latest request. Responses and errors carry it as an extension.
#[derive(Clone, Default)]
pub struct Capture(Arc<Mutex<Captured>>);

#[derive(Default)]
struct Captured {
    is_reused: bool,
    answer: Vec<u8>,
    deadline: Option<Instant>,
}

impl Capture {
    pub fn of(connection: &Connected) -> Self {
        let mut extras = Extensions::new();
        connection.get_extras(&mut extras);
        extras.remove().unwrap_or_default()
    }

    pub fn set_deadline(&self, deadline: Instant) {
        self.0.lock().deadline = Some(deadline);
    }

    /// Whether the connection was idle before this request.
    pub fn is_reused(&self) -> bool {
        self.0.lock().is_reused
    }

    pub fn has_answer(&self) -> bool {
        !self.0.lock().answer.is_empty()
    }

    /// From the first status line that is not informational. If that one is garbled there is no status,
    /// since a later one may be the body's.
    pub fn status(&self) -> Option<StatusCode> {
        static STATUS_LINE: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?im-u)^(?:\xEF\xBB\xBF)?HTTP/\d(?:\.\d)?[ \t]+([1-5]\d\d)\s|HTTP/";
            Regex::new(pattern).expect("the pattern is valid")
        });
        let answer = &self.0.lock().answer;
        let mut statuses = STATUS_LINE
            .captures_iter(answer)
            .map(|line| StatusCode::from_bytes(line.get(1)?.as_bytes()).ok());
        statuses.find(|status| !status.is_some_and(|status| status.is_informational()))?
    }

    pub fn retry_after(&self) -> Option<HeaderValue> {
        static HEADER: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r"(?im-u)^retry-after *:([ -~]*)\r?\n").expect("the pattern is valid")
        });
        HeaderValue::from_bytes(&HEADER.captures(&self.0.lock().answer)?[1]).ok()
    }
}

trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection, above its TLS, that fills a [`Capture`]. It ends if it loses its place among the idle ones.
pub struct Capturing {
    stream: Box<dyn Stream>,
    is_proxied: bool,
    capture: Capture,
    opened: Instant,
    phase: Phase,
    idle: Arc<IdleConnections>,
    place: Option<Place>,
    /// The bytes of the latest answer so far, and of the largest.
    answer_bytes: usize,
    largest_answer: usize,
    /// Runs from when a write first has to wait until all is flushed.
    blocked: Option<Interval>,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    New,
    Writing,
    Reading,
}

impl Capturing {
    /// `is_proxied` makes the client put the whole URL in the request line.
    pub fn new(
        stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        is_proxied: bool,
        idle: Arc<IdleConnections>,
    ) -> Self {
        let (stream, opened) = (Box::new(stream), Instant::now());
        Self {
            stream,
            is_proxied,
            capture: Capture::default(),
            opened,
            phase: Phase::New,
            idle,
            place: None,
            answer_bytes: 0,
            largest_answer: 0,
            blocked: None,
        }
    }

    /// Call it when there is nothing to read. A request that has no status yet is never cut off, and neither is
    /// one that is about to be written to a new connection.
    fn must_close(&mut self, cx: &Context<'_>) -> bool {
        let Some(place) = &self.place else {
            self.place =
                (self.phase != Phase::Writing).then(|| self.idle.add(cx.waker(), self.largest_answer));
            return false;
        };
        place.is_lost()
            && if self.phase == Phase::New {
                self.opened.elapsed() > NEW_FOR
            } else {
                self.capture.status().is_some()
            }
    }

    /// Turns a write that still waits after its request's deadline into an error.
    fn within_deadline<T>(
        &mut self,
        cx: &mut Context<'_>,
        write: Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if write.is_pending() {
            let checks = self
                .blocked
                .get_or_insert_with(|| interval_at(Instant::now() + BLOCKED_CHECK, BLOCKED_CHECK));
            while checks.poll_tick(cx).is_ready() {
                if self.capture.0.lock().deadline < Some(Instant::now()) {
                    return Poll::Ready(Err(io::ErrorKind::TimedOut.into()));
                }
            }
        }
        write
    }

    /// Requests are not pipelined, so a write that follows a read begins a new one.
    fn writer(&mut self) -> Pin<&mut dyn Stream> {
        if self.phase != Phase::Writing {
            let mut captured = self.capture.0.lock();
            captured.is_reused = self.phase == Phase::Reading || self.opened.elapsed() > NEW_FOR;
            captured.answer.clear();
            (self.phase, self.place, self.answer_bytes) = (Phase::Writing, None, 0);
        }
        Pin::new(&mut *self.stream)
    }
}

impl Connection for Capturing {
    fn connected(&self) -> Connected {
        Connected::new().proxy(self.is_proxied).extra(self.capture.clone())
    }
}

impl AsyncRead for Capturing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        if Pin::new(&mut self.stream).poll_read(cx, buffer)?.is_pending() {
            return if self.must_close(cx) { Poll::Ready(Ok(())) } else { Poll::Pending };
        }
        let read = &buffer.filled()[before..];
        // What a server says before any request is no answer.
        if !read.is_empty() && self.phase != Phase::New {
            (self.phase, self.place) = (Phase::Reading, None);
            self.answer_bytes += read.len();
            self.largest_answer = self.largest_answer.max(self.answer_bytes);
            let answer = &mut self.capture.0.lock().answer;
            let room = KEPT_BYTES - answer.len();
            answer.extend_from_slice(&read[..read.len().min(room)]);
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Capturing {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let write = self.writer().poll_write(cx, bytes);
        self.within_deadline(cx, write)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let write = self.writer().poll_write_vectored(cx, slices);
        self.within_deadline(cx, write)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flush = Pin::new(&mut self.stream).poll_flush(cx);
        self.blocked.take_if(|_| flush.is_ready());
        self.within_deadline(cx, flush)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        let shutdown = Pin::new(&mut self.stream).poll_shutdown(cx);
        self.within_deadline(cx, shutdown)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, duplex};

    use super::*;

    #[tokio::test]
    async fn a_status_is_that_of_the_latest_request_however_the_bytes_arrive() {
        let answers = [
            ("HTTP/1.1 200 OK\r\nContent-Length: x\r\n\r\n", Some(200)),
            ("HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 503\r\n", Some(503)),
            ("PHP Warning: x\nhttp/1.1  204 \0\r\n", Some(204)),
            ("HTTP/1.1 500 Oops\r\n\r\nHTTP/1.1 200 OK\r\n", Some(500)),
            ("upstream said HTTP/1.1 200 OK\r\n", None),
            ("HTTP/1.1 502Bad Gateway\r\n\r\nupstream sent:\nHTTP/1.1 200 OK\r\n", None),
            ("HTTP/1.1 999 No\r\n\r\nHTTP/1.1 200 OK\r\n", None),
            ("junkHTTP/1.1 500 Oops\r\n\r\nHTTP/1.1 200 OK\r\n", None),
            ("\u{feff}HTTP/1.1 200 OK\r\n", Some(200)),
            ("HTTP/1.1 2000 OK\r\n", None),
            ("HTTP/1.1 200", None),
            ("220 mail.example.com ESMTP\r\n", None),
        ];
        let ((near, mut far), mut random) = (duplex(4096), fastrand::Rng::with_seed(1));
        let mut near = Capturing::new(near, false, IdleConnections::new(1));
        for round in 0..200 {
            near.write_all(b"POST").await.unwrap();
            assert!(!near.capture.has_answer() && (round == 0 || near.capture.is_reused()));
            let (answer, status) = answers[random.usize(..answers.len())];
            for piece in answer.as_bytes().chunks(random.usize(1..60)) {
                far.write_all(piece).await.unwrap();
                near.read_exact(&mut vec![0; piece.len()]).await.unwrap();
            }
            assert_eq!(near.capture.status().map(|status| status.as_u16()), status, "{answer}");
        }
    }
}
