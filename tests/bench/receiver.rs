//! The receiver: counts each event once for each endpoint, and notes when it came.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use hub_tests::Value;
use parking_lot::Mutex;
use reqwest::header::{HeaderMap, HeaderName};
use standardwebhooks::Webhook;
use tokio::{net::TcpSocket, task::JoinSet};

use crate::{
    event,
    wire::{Message, Wire},
};

/// One request in this many has its signature verified and its data compared.
const VERIFY_EVERY: usize = 500;

/// With no new delivery for this long, the rest are taken as lost.
const PATIENCE: Duration = Duration::from_secs(60);

/// Requests to this path are read and never answered.
pub const HANG: &str = "/hang";

/// What is expected at `/N`.
pub struct Endpoint {
    /// The floor's requests are not signed.
    pub secret: Option<String>,
    pub data: Value,
}

#[derive(Default)]
pub struct Tally {
    pub endpoints: Vec<Endpoint>,
    /// The events and endpoints of the run under way.
    events: Range<usize>,
    addressed: Range<usize>,
    /// By event, and then by endpoint.
    pub arrivals: Vec<Option<Instant>>,
    pub unique: usize,
    pub duplicates: usize,
    pub hanging: usize,
    fault: Option<anyhow::Error>,
}

impl Tally {
    pub fn expect(&mut self, events: Range<usize>, addressed: Range<usize>) {
        self.arrivals = vec![None; events.len() * addressed.len()];
        (self.events, self.addressed, self.unique, self.duplicates) = (events, addressed, 0, 0);
    }

    fn count(&mut self, request: &Message<'_>) -> Result<()> {
        let index: usize = request.word[1..].parse()?;
        let number = event::number(request.body).context("a request holds no event")?;
        ensure!(self.addressed.contains(&index) && number < self.events.end, "{number} is not for {index}");
        let endpoint = &self.endpoints[index];
        ensure!(endpoint.secret.is_none() || request.header("webhook-signature").is_some(), "not signed");
        if self.unique.is_multiple_of(VERIFY_EVERY) {
            endpoint.verify(request)?;
        }
        let row = number.checked_sub(self.events.start);
        match row.map(|row| &mut self.arrivals[row * self.addressed.len() + index - self.addressed.start]) {
            Some(arrival @ None) => (*arrival, self.unique) = (Some(Instant::now()), self.unique + 1),
            _ => self.duplicates += 1,
        }
        Ok(())
    }
}

impl Endpoint {
    fn verify(&self, request: &Message<'_>) -> Result<()> {
        if let Some(secret) = &self.secret {
            let mut headers = HeaderMap::new();
            for header in request.headers {
                headers.insert(HeaderName::try_from(header.name)?, header.value.try_into()?);
            }
            Webhook::new(secret)?.verify(request.body, &headers)?;
        }
        ensure!(serde_json::from_slice::<Value>(request.body)?["data"] == self.data, "the data is wrong");
        Ok(())
    }
}

pub struct Receiver {
    pub address: String,
    pub tally: Arc<Mutex<Tally>>,
    _listening: JoinSet<()>,
}

impl Receiver {
    pub fn start() -> Self {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
        let (listener, tally) = (socket.listen(4096).unwrap(), Arc::<Mutex<Tally>>::default());
        let (address, shared) = (listener.local_addr().unwrap().to_string(), tally.clone());
        let accept = async move {
            loop {
                tokio::spawn(answer(Wire::new(listener.accept().await.unwrap().0), shared.clone()));
            }
        };
        Self { address, tally, _listening: JoinSet::from_iter([accept]) }
    }

    /// Waits until the run has had this many unique deliveries.
    pub async fn reach(&self, deliveries: usize) {
        let mut progress = (0, Instant::now());
        loop {
            let unique = {
                let tally = self.tally.lock();
                assert!(tally.fault.is_none(), "the receiver refuses a request: {:?}", tally.fault);
                tally.unique
            };
            if unique >= deliveries {
                return;
            } else if unique > progress.0 {
                progress = (unique, Instant::now());
            }
            assert!(progress.1.elapsed() < PATIENCE, "only {unique} of {deliveries} deliveries came");
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }
}

/// Ends when the peer closes the connection.
async fn answer(mut wire: Wire, tally: Arc<Mutex<Tally>>) -> std::io::Result<()> {
    let take = |request: Message<'_>| {
        let (mut tally, hangs) = (tally.lock(), request.word == HANG);
        if hangs {
            tally.hanging += 1;
        } else if let Err(fault) = tally.count(&request) {
            tally.fault = Some(fault);
        }
        hangs
    };
    while !wire.read(take).await? {
        wire.write(b"HTTP/1.1 204 No Content\r\n\r\n").await?;
    }
    let closed = wire.read(|_| ()).await;
    tally.lock().hanging -= 1;
    closed
}
