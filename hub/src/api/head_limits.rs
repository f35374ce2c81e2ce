//! The limits on a request's URL and headers, and the problem documents that name them or a broken head.
//!
//! hyper checks these before any handler runs. It answers with a bare status and has no hook to change
//! that, so [`Writer`] holds that answer back and [`explain`] sends one with a body.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll},
    time::Duration,
};

use http::StatusCode;
use tokio::{
    io::{AsyncWrite, AsyncWriteExt},
    net::{TcpStream, tcp::WriteHalf},
};

use super::problem::Problem;
use crate::service::Error;

/// hyper's default. Setting another makes it allocate for each request.
const MAX_HEADERS: usize = 100;
/// Fixed in hyper.
const MAX_URL_BYTES: usize = 65_534;
pub const MAX_HEAD_BYTES: usize = 408 * 1024;

/// How long the rest of a refused request is read and dropped. Closing with it unread would reset the
/// connection, and the sender might never see the answer.
const DISCARD_TIMEOUT: Duration = Duration::from_secs(2);

/// Passes on all that hyper writes, but for its own refusal of a request's head.
pub struct Writer<'a> {
    pub socket: WriteHalf<'a>,
    /// The status of the answer that was held back.
    pub refusal: Option<StatusCode>,
}

/// A handler's error always has a content type, so an error's head that has none is hyper's own.
fn refusal_in(bytes: &[u8]) -> Option<StatusCode> {
    let head = bytes.strip_prefix(b"HTTP/1.")?.strip_suffix(b"\r\n\r\n")?;
    let status = StatusCode::from_bytes(head.get(2..5)?).ok()?;
    let is_bare = || str::from_utf8(head).is_ok_and(|head| !head.contains("content-type:"));
    (matches!(status.as_u16(), 400 | 414 | 431) && is_bare()).then_some(status)
}

impl AsyncWrite for Writer<'_> {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(cx, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if let [head] = slices
            && let Some(status) = refusal_in(head)
        {
            self.refusal = Some(status);
            return Poll::Ready(Ok(head.len()));
        }
        Pin::new(&mut self.socket).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.refusal {
            Some(_) => Poll::Ready(Ok(())),
            None => Pin::new(&mut self.socket).poll_shutdown(cx),
        }
    }
}

/// Answers in hyper's place, and closes the connection.
pub async fn explain(mut stream: TcpStream, status: StatusCode) {
    let detail = match status {
        StatusCode::BAD_REQUEST => "the request line or a header is not valid HTTP/1.1: a header's name \
            may not hold a space, and its value must have any control character percent-encoded"
            .into(),
        StatusCode::URI_TOO_LONG => format!("a URL may be {MAX_URL_BYTES} bytes at most"),
        _ => format!(
            "a request may have {MAX_HEADERS} headers at most, of {MAX_HEAD_BYTES} bytes in all: \
             send an event with many attributes in structured mode"
        ),
    };
    let problem = Problem::from(Error::new(status, detail));
    let body = serde_json::to_string(&problem).expect("string keys always serialize");
    let response = format!(
        "HTTP/1.1 {status}\r\ncontent-type: application/problem+json\r\ncontent-length: {}\r\n\
         connection: close\r\n\r\n{body}",
        body.len()
    );
    let answer = async {
        stream.write_all(response.as_bytes()).await?;
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _ = tokio::time::timeout(DISCARD_TIMEOUT, answer).await;
}
