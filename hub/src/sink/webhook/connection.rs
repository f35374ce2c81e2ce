//! One HTTP/1.1 connection. It has no task of its own: the request that uses it drives it.
//!
//! That saves two switches between tasks for each request. It also means that dropping a request closes its
//! connection, so a receiver that never reads cannot keep a body in memory past the timeout.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::{Context, Poll, Waker},
};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Full;
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;

use super::capture::{Capture, Capturing, Stream};

/// A response with a longer head counts by its status alone. It bounds a connection's read buffer too.
const MAX_HEAD_BYTES: usize = 64 << 10;

/// The read buffer stays as large as the largest answer. An idle connection counts once more for each of
/// these in that answer.
const BUFFER_BYTES: usize = 8 << 10;

type Driver = http1::Connection<TokioIo<Capturing>, Full<Bytes>>;

pub struct Connection {
    sender: http1::SendRequest<Full<Bytes>>,
    /// Does the reading and writing. `None` once the connection has closed.
    driver: Option<Box<Driver>>,
    pub capture: Capture,
    /// Whether it has carried a request before this one.
    pub is_reused: bool,
}

impl Connection {
    pub async fn over(stream: Box<dyn Stream>) -> hyper::Result<Self> {
        let capture = Capture::default();
        // A receiver that has answered has acted, however careless its headers are.
        let (sender, driver) = http1::Builder::new()
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true)
            .ignore_invalid_headers_in_responses(true)
            .max_buf_size(MAX_HEAD_BYTES)
            .handshake(TokioIo::new(Capturing::new(stream, capture.clone())))
            .await?;
        Ok(Self { sender, driver: Some(Box::new(driver)), capture, is_reused: false })
    }

    /// Returns whether the connection is still open. Its errors reach the request or the response's body.
    fn poll_io(&mut self, cx: &mut Context<'_>) -> bool {
        self.driver.take_if(|driver| Pin::new(driver).poll(cx).is_ready());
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
        let response = self.sender.send_request(request.map(Full::new));
        self.drive(response).await
    }

    /// Writes what is left of the request, since a receiver may answer before it has read it all. Returns
    /// whether the connection can carry another.
    pub async fn finish(&mut self) -> bool {
        self.is_reused = true;
        poll_fn(|cx| {
            let is_free = |this: &Self| this.sender.is_ready() && !this.capture.is_writing();
            match is_free(self) || !self.poll_io(cx) || is_free(self) {
                true => Poll::Ready(self.driver.is_some()),
                false => Poll::Pending,
            }
        })
        .await
    }

    /// How many ordinary idle connections take as much memory.
    pub fn weight(&self) -> usize {
        1 + self.capture.largest_answer() / BUFFER_BYTES
    }
}
