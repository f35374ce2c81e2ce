//! The network in front of a local server. Its bytes pass on threads, whose sleep is finer than tokio's timers.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    sync::{Arc, Weak, mpsc},
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use tokio::net::TcpListener;

use crate::Setup;

/// A lost connection is closed after this long, as the server's keepalives would close it.
const LOST_FOR: Duration = Duration::from_secs(30);

/// The chunks that may be on their way in one direction.
const CHUNKS: usize = 64;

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

struct State {
    link: Link,
    /// The two sockets of each connection, in the order in which they were accepted.
    connections: Vec<Weak<[TcpStream; 2]>>,
    /// Nothing passes any more on the first so many.
    lost: usize,
}

struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Relay {
    pub address: String,
    shared: Arc<Shared>,
}

impl Relay {
    pub async fn to(upstream: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, upstream) = (listener.local_addr().unwrap().to_string(), upstream.to_owned());
        let state = Mutex::new(State { link: Link::Open, connections: Vec::new(), lost: 0 });
        let relay = Self { address, shared: Arc::new(Shared { state, changed: Condvar::new() }) };
        let shared = relay.shared.clone();
        tokio::spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                let _ = client.into_std().and_then(|client| join(&shared, client, &upstream));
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
        let mut state = self.shared.state.lock();
        state.link = link;
        if link == Link::Cut {
            close(&state.connections);
        }
        self.shared.changed.notify_all();
    }

    /// The connections that are open now stay open, and pass nothing ever again. New ones work.
    pub fn lose_connections(&self) {
        let mut state = self.shared.state.lock();
        state.lost = state.connections.len();
        let lost = state.connections.clone();
        thread::spawn(move || {
            thread::sleep(LOST_FOR);
            close(&lost);
        });
    }

    /// How many it has ever accepted.
    pub fn connections(&self) -> usize {
        self.shared.state.lock().connections.len()
    }
}

fn close(connections: &[Weak<[TcpStream; 2]>]) {
    for sockets in connections.iter().filter_map(Weak::upgrade) {
        sockets.iter().for_each(|socket| _ = socket.shutdown(Shutdown::Both));
    }
}

fn join(shared: &Arc<Shared>, client: TcpStream, upstream: &str) -> io::Result<()> {
    let mut state = shared.state.lock();
    let number = state.connections.len();
    state.connections.push(Weak::new());
    if state.link == Link::Cut {
        return Ok(());
    }

    client.set_nonblocking(false)?;
    let sockets = Arc::new([client, TcpStream::connect(upstream)?]);
    state.connections[number] = Arc::downgrade(&sockets);
    for from in 0..2 {
        sockets[from].set_nodelay(true)?;
        let (sender, chunks) = mpsc::sync_channel(CHUNKS);
        let (reading, writing, shared) = (sockets.clone(), sockets.clone(), shared.clone());
        thread::spawn(move || read(&reading[from], &sender));
        thread::spawn(move || {
            let _ = write(&shared, number, &chunks, &writing[1 - from]);
            close(&[Arc::downgrade(&writing)]);
        });
    }
    Ok(())
}

/// Each chunk goes with the time when it came. An empty one is the end.
fn read(mut socket: &TcpStream, chunks: &mpsc::SyncSender<(Instant, Vec<u8>)>) {
    let mut buffer = vec![0; 64 * 1024];
    loop {
        let length = socket.read(&mut buffer).unwrap_or(0);
        if chunks.send((Instant::now(), buffer[..length].to_vec())).is_err() || length == 0 {
            return;
        }
    }
}

fn write(
    shared: &Shared,
    number: usize,
    chunks: &mpsc::Receiver<(Instant, Vec<u8>)>,
    mut socket: &TcpStream,
) -> io::Result<()> {
    for (came, chunk) in chunks {
        let mut state = shared.state.lock();
        shared.changed.wait_while(&mut state, |state| state.link == Link::Frozen);
        let (link, is_lost) = (state.link, number < state.lost);
        drop(state);

        if let Link::Slow(delay) = link {
            thread::sleep(delay.saturating_sub(came.elapsed()));
        }
        if !is_lost {
            socket.write_all(&chunk)?;
        }
    }
    Ok(())
}
