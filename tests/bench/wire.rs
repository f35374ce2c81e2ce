//! As little HTTP/1.1 as the load generator and the receiver need, so that they leave the hub room.

use std::io;

use httparse::{EMPTY_HEADER, Header, Status};
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
};

/// A connection that is kept alive, with one message under way at a time.
pub struct Wire<S = TcpStream> {
    stream: S,
    buffer: Vec<u8>,
}

pub struct Message<'a> {
    /// A request's path, or a response's status code.
    pub word: &'a str,
    pub headers: &'a [Header<'a>],
    pub body: &'a [u8],
}

impl Message<'_> {
    pub fn header(&self, name: &str) -> Option<&str> {
        let header = self.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
        str::from_utf8(header.value).ok()
    }
}

impl<S: AsyncRead + AsyncWrite + Unpin> Wire<S> {
    pub fn new(stream: S) -> Self {
        Self { stream, buffer: Vec::with_capacity(4096) }
    }

    pub async fn write(&mut self, message: &[u8]) -> io::Result<()> {
        self.stream.write_all(message).await?;
        self.stream.flush().await
    }

    /// Reads one whole message, and returns what `take` makes of it.
    pub async fn read<T>(&mut self, mut take: impl FnMut(Message<'_>) -> T) -> io::Result<T> {
        self.buffer.clear();
        loop {
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            if let Some(message) = parse(&self.buffer, &mut [EMPTY_HEADER; 32]) {
                return Ok(take(message));
            }
        }
    }
}

/// `None` until the message is complete. Both peers are ours, so anything malformed is a fault.
fn parse<'b: 'h, 'h>(bytes: &'b [u8], room: &'h mut [Header<'b>]) -> Option<Message<'h>> {
    let start = bytes.iter().position(|byte| *byte == b'\n')? + 1;
    let word = str::from_utf8(&bytes[..start]).unwrap().split(' ').nth(1).expect("a start line");
    let Status::Complete((length, headers)) = httparse::parse_headers(&bytes[start..], room).unwrap() else {
        return None;
    };
    let message = Message { word, headers, body: &bytes[start + length..] };
    let expected = message.header("content-length").map_or(0, |length| length.parse().unwrap());
    (message.body.len() >= expected).then_some(message)
}
