use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::watch,
};

use crate::Setup;

#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    Open,
    /// Everything takes this long, each way.
    Slow(Duration),
    /// Connections stay open, and nothing passes.
    Frozen,
    /// Every connection is closed at once.
    Cut,
}

/// The network in front of a local server.
pub struct Relay {
    pub address: String,
    link: watch::Sender<Link>,
    connections: Arc<AtomicUsize>,
}

impl Relay {
    pub async fn to(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, upstream) = (listener.local_addr().unwrap().to_string(), upstream.to_owned());
        let relay = Self { address, link: watch::Sender::new(Link::Open), connections: Arc::default() };
        let (link, connections) = (relay.link.clone(), relay.connections.clone());
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                connections.fetch_add(1, SeqCst);
                tokio::spawn(join(client, upstream.clone(), link.subscribe()));
            }
        });
        relay
    }

    /// Puts one between the hub and its database. The test's own queries go around it.
    pub async fn before_postgres(setup: Setup) -> (Self, Setup) {
        let direct = format!("127.0.0.1:{}", setup.database.port);
        let relay = Self::to(&direct).await;
        let dsn = setup.database.dsn.replace(&direct, &relay.address);
        (relay, setup.with("POSTGRES_DSN", dsn))
    }

    pub fn set(&self, link: Link) {
        self.link.send_replace(link);
    }

    /// How many it has ever accepted.
    pub fn connections(&self) -> usize {
        self.connections.load(SeqCst)
    }
}

async fn join(mut client: TcpStream, upstream: String, mut link: watch::Receiver<Link>) -> io::Result<()> {
    let mut server = TcpStream::connect(upstream).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    let (up, down) = (pass(from_client, to_server, link.clone()), pass(from_server, to_client, link.clone()));
    tokio::select! {
        biased;
        _ = link.wait_for(|link| *link == Link::Cut) => Ok(()),
        ended = up => ended,
        ended = down => ended,
    }
}

async fn pass(
    mut from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    mut link: watch::Receiver<Link>,
) -> io::Result<()> {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let read = from.read(&mut buffer).await?;
        let state = *link.wait_for(|link| *link != Link::Frozen).await.map_err(io::Error::other)?;
        match state {
            _ if read == 0 => return Ok(()),
            Link::Slow(delay) => tokio::time::sleep(delay).await,
            _ => {}
        }
        to.write_all(&buffer[..read]).await?;
    }
}
