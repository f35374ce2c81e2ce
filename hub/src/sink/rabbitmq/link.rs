//! One AMQP connection and its channels.
//!
//! A channel carries one unconfirmed message at a time. lapin hands a returned message to whichever
//! confirm comes next, so on a shared channel an unroutable message could pass for delivered. And a
//! message that makes the broker close its channel takes no other with it.

use std::{
    io,
    os::{fd::OwnedFd, unix::net::UnixStream},
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use async_compat::Compat;
use lapin::{
    AsyncTcpStream, Channel, Connection, ConnectionProperties, ErrorKind,
    options::ConfirmSelectOptions,
    uri::{AMQPUri, AMQPUserInfo},
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite},
    net::TcpStream,
    sync::{Semaphore, SemaphorePermit, oneshot},
};

use crate::{memory, sink::one_line, subscription::RabbitMq};

const HEARTBEAT_SECONDS: u16 = 30;
const FRAME_BYTES: u32 = 128 * 1024;
const MAX_CHANNELS: u16 = 2047;
/// All that a broker may send on one connection, since lapin keeps whatever it is sent. It has room
/// for the largest message to be returned.
const READ_BYTES: u64 = 32 << 20;
/// A connection is replaced after this many, long before their confirms add up to [`READ_BYTES`].
const MAX_MESSAGES: u32 = 500_000;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct Link {
    connection: Connection,
    idle: Mutex<Vec<Channel>>,
    turns: Semaphore,
    messages: AtomicU32,
    /// Dropping it ends the relay.
    _alive: oneshot::Sender<()>,
}

impl Link {
    pub async fn open(
        broker: impl AsyncRead + AsyncWrite + Send + 'static,
        sink: &RabbitMq,
    ) -> lapin::Result<Self> {
        let (near, far) = socket_pair()?;
        let (alive, dropped) = oneshot::channel();
        tokio::spawn(memory::unless_shed(relay(far, broker, dropped)));

        let mut uri = AMQPUri { vhost: sink.vhost(), ..AMQPUri::default() };
        let (username, password) = sink.login();
        uri.authority.userinfo = AMQPUserInfo { username, password };
        uri.query.heartbeat = Some(HEARTBEAT_SECONDS);
        uri.query.frame_max = Some(FRAME_BYTES);
        uri.query.channel_max = Some(MAX_CHANNELS);
        let near = Mutex::new(Some(near));
        let connect = async move |_, _| {
            let socket = near.lock().take().ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))?;
            Ok(AsyncTcpStream::Plain(Compat::new(socket)))
        };
        let properties = ConnectionProperties::default().with_connection_name("streaming-hub".into());
        let connection =
            Connection::connector(uri, lapin::runtime::default_runtime()?, connect, properties).await?;
        // Half, since a channel that is closing still has its number.
        let turns = Semaphore::new(connection.configuration().channel_max().div_ceil(2).into());
        Ok(Self { connection, idle: Mutex::default(), turns, messages: AtomicU32::new(0), _alive: alive })
    }

    pub fn is_usable(&self) -> bool {
        self.connection.status().connected() && self.messages.load(Relaxed) < MAX_MESSAGES
    }

    pub fn is_blocked(&self) -> bool {
        self.connection.status().blocked()
    }

    /// Sends under way finish on it, and later ones connect anew.
    pub fn retire(&self) {
        self.messages.store(MAX_MESSAGES, Relaxed);
    }

    /// A channel in confirm mode, for one message. It closes unless it is given to [`Self::take_back`].
    pub async fn lend(&self) -> lapin::Result<(Channel, SemaphorePermit<'_>)> {
        let turn = self.turns.acquire().await.expect("it is never closed");
        self.messages.fetch_add(1, Relaxed);
        let idle = self.idle.lock().pop();
        if let Some(channel) = idle.filter(|channel| channel.status().connected()) {
            return Ok((channel, turn));
        }
        let channel = self.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        Ok((channel, turn))
    }

    pub fn take_back(&self, channel: Channel) {
        self.idle.lock().push(channel);
    }
}

/// lapin takes only a `TcpStream`, which reads and writes any stream socket. Giving it one end of a
/// pair leaves the hub in charge of TLS, of how much is read, and of when the real socket closes.
fn socket_pair() -> io::Result<(TcpStream, tokio::net::UnixStream)> {
    let (near, far) = UnixStream::pair()?;
    near.set_nonblocking(true)?;
    far.set_nonblocking(true)?;
    Ok((TcpStream::from_std(OwnedFd::from(near).into())?, tokio::net::UnixStream::from_std(far)?))
}

async fn relay(
    mut lapin: tokio::net::UnixStream,
    broker: impl AsyncRead + AsyncWrite,
    dropped: oneshot::Receiver<()>,
) {
    let (mut from_lapin, mut to_lapin) = lapin.split();
    let (from_broker, mut to_broker) = tokio::io::split(broker);
    let mut from_broker = from_broker.take(READ_BYTES);
    let closing = async {
        let _ = dropped.await;
        // A broker that is well answers lapin's goodbye sooner.
        tokio::time::sleep(CLOSE_TIMEOUT).await;
    };
    tokio::select! {
        biased;
        _ = tokio::io::copy(&mut from_broker, &mut to_lapin) => {}
        _ = tokio::io::copy(&mut from_lapin, &mut to_broker) => {}
        () = closing => {}
    }
}

pub fn explain(error: &lapin::Error) -> String {
    match error.kind() {
        ErrorKind::ProtocolError(reply) => {
            format!("the broker answered {} {}", reply.get_id(), one_line(reply.get_message().as_str()))
        }
        ErrorKind::ParsingError(_) | ErrorKind::InvalidProtocolVersion(_) => {
            "the server does not speak AMQP 0-9-1 on this port".into()
        }
        _ => format!("the connection failed: {}", one_line(&error.to_string())),
    }
}
