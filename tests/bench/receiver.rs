//! The receiver: one plain listener for every endpoint, or a slow HTTPS host for each.

use std::{
    io,
    net::Ipv4Addr,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::anyhow;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpSocket,
    task::JoinSet,
    time::sleep,
};
use tokio_rustls::TlsAcceptor;

use crate::{
    event,
    tally::Tally,
    wire::{Message, Wire},
};

/// With no new delivery for this long, the rest are taken as lost.
const PATIENCE: Duration = Duration::from_secs(60);

/// The time that an HTTPS host takes to answer.
const HOST_DELAY: Duration = Duration::from_millis(50);

/// Requests to this path are read and never answered.
pub const HANG: &str = "hang";

/// Requests to this path are answered, and counted apart from the run.
pub const ASIDE: &str = "aside";

/// The same, but the answer takes [`SLOW_DELAY`].
pub const SLOW: &str = "slow";
const SLOW_DELAY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Receiver {
    /// One for each listener.
    origins: Vec<String>,
    pub tally: Arc<Mutex<Tally>>,
    listening: JoinSet<()>,
}

impl Receiver {
    pub fn plain() -> Self {
        let mut receiver = Self::default();
        receiver.listen(Ipv4Addr::LOCALHOST, None);
        receiver
    }

    /// Adds a listener. With TLS it is the host of one endpoint, whose number is the listener's own.
    pub fn listen(&mut self, address: Ipv4Addr, tls: Option<TlsAcceptor>) {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((address, 0).into()).unwrap();
        let (listener, tally, host) = (socket.listen(4096).unwrap(), self.tally.clone(), self.origins.len());
        let scheme = if tls.is_some() { "https" } else { "http" };
        self.origins.push(format!("{scheme}://{}", listener.local_addr().unwrap()));
        self.listening.spawn(async move {
            loop {
                let (stream, tally) = (listener.accept().await.unwrap().0, tally.clone());
                stream.set_nodelay(true).unwrap();
                match tls.clone() {
                    Some(tls) => {
                        tokio::spawn(
                            async move { answer(tls.accept(stream).await?, tally, Some(host)).await },
                        )
                    }
                    None => tokio::spawn(answer(stream, tally, None)),
                };
            }
        });
    }

    pub fn is_tls(&self) -> bool {
        self.origins[0].starts_with("https")
    }

    pub fn endpoint_url(&self, index: usize) -> String {
        format!("{}/{index}", self.origins[index % self.origins.len()])
    }

    /// For what is not an endpoint. A request to any path but [`HANG`], [`ASIDE`] and [`SLOW`] fails the case.
    pub fn url(&self, path: &str) -> String {
        format!("{}/{path}", self.origins[0])
    }

    /// Waits until the run has had this many unique deliveries, or for the deadline.
    pub async fn reach(&self, deliveries: usize, deadline: Instant) {
        let mut progress = (0, Instant::now());
        loop {
            let unique = {
                let tally = self.tally.lock();
                if let Some(fault) = &tally.fault {
                    panic!("the receiver refuses a request: {fault:#}");
                }
                tally.unique
            };
            if unique > progress.0 {
                progress = (unique, Instant::now());
            }
            if unique >= deliveries || Instant::now() > deadline.min(progress.1 + PATIENCE) {
                return;
            }
            sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Ends when the peer closes the connection.
async fn answer(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    tally: Arc<Mutex<Tally>>,
    host: Option<usize>,
) -> io::Result<()> {
    let (mut wire, delay) = (Wire::new(stream), host.map(|_| HOST_DELAY));
    let take = |request: Message<'_>| {
        let (mut tally, path) = (tally.lock(), &request.word[1..]);
        if ![HANG, ASIDE, SLOW].contains(&path) {
            // A delivery to a slow host counts when the host has finished with it.
            if let Err(fault) = tally.count(&request, host, Instant::now() + delay.unwrap_or_default()) {
                tally.fault = Some(fault);
            }
        } else if event::numbers(request.body).next().is_some_and(|number| number < event::FIRST_ASIDE) {
            tally.fault = Some(anyhow!("an event of the run came to /{path}"));
        }
        tally.aside += usize::from(path == ASIDE);
        tally.hanging += usize::from(path == HANG);
        (path == HANG, path == SLOW)
    };
    while let (false, is_slow) = wire.read(take).await? {
        if let Some(delay) = delay.or(is_slow.then_some(SLOW_DELAY)) {
            sleep(delay).await;
        }
        if is_slow {
            tally.lock().aside += 1;
        }
        wire.write(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
    }
    let closed = wire.read(|_| ()).await;
    tally.lock().hanging -= 1;
    closed
}
