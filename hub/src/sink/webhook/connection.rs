//! One connection, which carries one request at a time. For HTTP/1.1 it has no task of its own: the request that uses it drives it.
//!
//! That saves two switches between tasks for each request. It also means that dropping a request closes its
//! connection, so a receiver that never reads cannot keep a body in memory past the timeout.

use std::{
    future::poll_fn,
    net::IpAddr,
    pin::pin,
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderValue, Request, Response, header::HOST};
use http_body_util::Full;
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::time::Instant;

use super::capture::{Capture, Capturing, Stream};
use crate::sink::READ_BYTES;

/// A response with a longer head counts by its status alone. It bounds a connection's read buffer too.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The read buffer stays as large as the largest answer. An idle connection counts once more for each of
/// these in that answer.
const BUFFER_BYTES: usize = 8 << 10;

#[derive(Clone, Copy)]
pub enum Protocol {
    Http1,
    Http2,
}

impl Protocol {
    /// As TLS negotiates it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Http1 => "http/1.1",
            Self::Http2 => "h2",
        }
    }
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

pub struct Connection {
    sender: Sender,
    /// Does the reading and writing. `None` once the connection has closed.
    driver: Option<BoxFuture<'static, hyper::Result<()>>>,
    pub capture: Capture,
    /// Whether it has carried a request before this one.
    pub is_reused: bool,
    /// `None` through a proxy.
    pub peer: Option<IpAddr>,
    pub opened: Instant,
}

impl Connection {
    pub async fn over(
        stream: Box<dyn Stream>,
        protocol: Protocol,
        peer: Option<IpAddr>,
    ) -> hyper::Result<Self> {
        let capture = Capture::default();
        let stream = TokioIo::new(Capturing::new(stream, capture.clone()));
        let (sender, driver) = match protocol {
            Protocol::Http1 => {
                // A receiver that has answered has acted, however careless its headers are.
                let (sender, driver) = http1::Builder::new()
                    .allow_spaces_after_header_name_in_responses(true)
                    .allow_obsolete_multiline_headers_in_responses(true)
                    .ignore_invalid_headers_in_responses(true)
                    .max_buf_size(MAX_HEAD_BYTES)
                    .handshake(stream)
                    .await?;
                (Sender::Http1(sender), driver.boxed())
            }
            Protocol::Http2 => {
                let (sender, driver) = http2::Builder::new(TokioExecutor::new())
                    .max_header_list_size(MAX_HEAD_BYTES as u32)
                    .initial_stream_window_size(READ_BYTES as u32)
                    .handshake(stream)
                    .await?;
                (Sender::Http2(sender), driver.boxed())
            }
        };
        Ok(Self { sender, driver: Some(driver), capture, is_reused: false, peer, opened: Instant::now() })
    }

    /// Returns whether the connection is still open. Its errors reach the request or the response's body.
    fn poll_io(&mut self, cx: &mut Context<'_>) -> bool {
        self.driver.take_if(|driver| driver.as_mut().poll(cx).is_ready());
        self.driver.is_some()
    }

    /// For an idle connection: false if the receiver has closed it, or has sent something unasked.
    pub fn is_open(&mut self) -> bool {
        self.poll_io(&mut Context::from_waker(Waker::noop()))
    }

    /// Reads and writes until `wanted` completes.
    pub async fn drive<T>(&mut self, wanted: impl Future<Output = T>) -> T {
        let mut wanted = pin!(wanted);
        poll_fn(|cx| {
            self.poll_io(cx);
            wanted.as_mut().poll(cx)
        })
        .await
    }

    pub async fn send(&mut self, request: Request<Bytes>) -> hyper::Result<Response<Incoming>> {
        self.capture.begin_request();
        let mut request = request.map(Full::new);
        match &mut self.sender {
            Sender::Http1(sender) => {
                let response = sender.send_request(request);
                self.drive(response).await
            }
            Sender::Http2(sender) => {
                // HTTP/2 has the host in the request's URI.
                let host = request.headers_mut().remove(HOST).unwrap_or(HeaderValue::from_static(""));
                let whole = [b"https://", host.as_bytes(), request.uri().to_string().as_bytes()].concat();
                *request.uri_mut() = whole.try_into().unwrap_or_default();
                let response = sender.send_request(request);
                Box::pin(self.drive(response)).await
            }
        }
    }

    /// Writes what is left of the request, since a receiver may answer before it has read it all. Returns
    /// whether the connection can carry another.
    pub async fn finish(&mut self) -> bool {
        self.is_reused = true;
        poll_fn(|cx| {
            let is_free = |this: &Self| match &this.sender {
                Sender::Http1(sender) => sender.is_ready() && !this.capture.is_writing(),
                Sender::Http2(_) => true,
            };
            match is_free(self) || !self.poll_io(cx) || is_free(self) {
                true => Poll::Ready(self.driver.is_some()),
                false => Poll::Pending,
            }
        })
        .await
    }

    pub fn is_http1(&self) -> bool {
        matches!(self.sender, Sender::Http1(_))
    }

    /// How many ordinary idle connections take as much memory.
    pub fn weight(&self) -> usize {
        let own_buffers = if self.is_http1() { 1 } else { 4 };
        own_buffers + self.capture.largest_answer() / BUFFER_BYTES
    }
}
