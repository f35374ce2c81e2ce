//! Keeps the first bytes of each answer on a connection.
//!
//! When a request fails, the HTTP library does not say what the receiver had answered so far. That decides
//! whether the request counts, or is sent again.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    sync::{Arc, LazyLock},
    task::{Context, Poll, ready},
};

use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use regex::bytes::Regex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

const KEPT_BYTES: usize = 1024;

/// What is known of a connection's latest request.
#[derive(Clone, Default)]
pub struct Capture(Arc<Mutex<Captured>>);

#[derive(Default)]
struct Captured {
    answer: Vec<u8>,
    /// The bytes of the latest answer so far, and of the largest.
    answer_bytes: usize,
    largest_answer: usize,
    is_writing: bool,
}

impl Capture {
    pub fn begin_request(&self) {
        let mut captured = self.0.lock();
        captured.answer.clear();
        captured.answer_bytes = 0;
    }

    /// Whether a part of the request waits for the receiver to read.
    pub fn is_writing(&self) -> bool {
        self.0.lock().is_writing
    }

    pub fn largest_answer(&self) -> usize {
        self.0.lock().largest_answer
    }

    pub fn has_answer(&self) -> bool {
        !self.0.lock().answer.is_empty()
    }

    /// Whether the answer begins with HTTP/2's SETTINGS frame.
    pub fn is_http2(&self) -> bool {
        self.0.lock().answer.get(3..9) == Some(&[4, 0, 0, 0, 0, 0])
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

pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A connection, above its TLS, that fills a [`Capture`].
pub struct Capturing {
    stream: Box<dyn Stream>,
    capture: Capture,
}

impl Capturing {
    pub fn new(stream: Box<dyn Stream>, capture: Capture) -> Self {
        Self { stream, capture }
    }

    fn write<T>(&mut self, call: impl FnOnce(Pin<&mut dyn Stream>) -> Poll<T>) -> Poll<T> {
        let written = call(Pin::new(&mut *self.stream));
        self.capture.0.lock().is_writing = written.is_pending();
        written
    }
}

impl AsyncRead for Capturing {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        match ready!(Pin::new(&mut self.stream).poll_read(cx, buffer)) {
            // Many servers close without TLS's `close_notify`. HTTP still notices a body that is shorter than its length.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {}
            outcome => outcome?,
        }
        let (read, mut captured) = (&buffer.filled()[before..], self.capture.0.lock());
        captured.answer_bytes += read.len();
        captured.largest_answer = captured.largest_answer.max(captured.answer_bytes);
        let room = KEPT_BYTES - captured.answer.len();
        captured.answer.extend_from_slice(&read[..read.len().min(room)]);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Capturing {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write(cx, bytes))
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.write(|stream| stream.poll_write_vectored(cx, slices))
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.write(|stream| stream.poll_flush(cx))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(cx)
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
        let mut near = Capturing::new(Box::new(near), Capture::default());
        for _ in 0..200 {
            near.capture.begin_request();
            near.write_all(b"POST").await.unwrap();
            assert!(!near.capture.has_answer());
            let (answer, status) = answers[random.usize(..answers.len())];
            for piece in answer.as_bytes().chunks(random.usize(1..60)) {
                far.write_all(piece).await.unwrap();
                near.read_exact(&mut vec![0; piece.len()]).await.unwrap();
            }
            assert_eq!(near.capture.status().map(|status| status.as_u16()), status, "{answer}");
        }
    }
}
