//! The load generator: one structured event a request, over connections that are kept alive.

use std::{
    ops::Range,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{net::TcpStream, task::JoinSet, time::timeout};

use crate::{
    event::{self, Sample},
    wire::Wire,
};

/// Publishing that takes longer than this has stalled.
const LONGEST: Duration = Duration::from_secs(900);

#[derive(Clone)]
pub struct Load {
    pub sample: Sample,
    pub events: usize,
    pub connections: usize,
    /// The time between events. With none, each connection sends as soon as it has its answer.
    pub pace: Option<Duration>,
}

impl Load {
    /// Posts the events numbered from `first`, and returns when each was published.
    pub async fn post(&self, address: &str, path: &str, key: &str, first: usize) -> Vec<Instant> {
        let body = self.sample.structured();
        let request = format!(
            "POST {path} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\n\
             content-type: application/cloudevents+json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut wires = Vec::new();
        for _ in 0..self.connections {
            wires.push(Wire::new(TcpStream::connect(address).await.unwrap()));
        }
        let unsent = Mutex::new(0..self.events);
        let schedule = Arc::new(Schedule { unsent, first, start: Instant::now(), pace: self.pace });
        let senders: JoinSet<_> =
            wires.into_iter().map(|wire| send(wire, request.clone().into(), schedule.clone())).collect();
        let mut published = timeout(LONGEST, senders.join_all()).await.expect("publishing stalled").concat();
        published.sort_unstable();
        published.into_iter().map(|(_, at)| at).collect()
    }
}

struct Schedule {
    unsent: Mutex<Range<usize>>,
    first: usize,
    start: Instant,
    pace: Option<Duration>,
}

impl Schedule {
    /// Waits for the next event's turn. One that found no connection free counts from when it was due.
    async fn next(&self) -> Option<(usize, Instant)> {
        let index = self.unsent.lock().next()?;
        match self.pace.map(|pace| self.start + pace * index as u32) {
            Some(due) if due < Instant::now() => return Some((index, due)),
            Some(due) => tokio::time::sleep_until(due.into()).await,
            None => {}
        }
        Some((index, Instant::now()))
    }
}

async fn send(mut wire: Wire, mut request: Vec<u8>, schedule: Arc<Schedule>) -> Vec<(usize, Instant)> {
    let (digits, mut published) = (event::digits(&request).unwrap(), Vec::new());
    while let Some((index, at)) = schedule.next().await {
        published.push((index, at));
        let id = event::id(schedule.first + index);
        request[digits.clone()].copy_from_slice(&id.as_bytes()[id.len() - digits.len()..]);
        wire.write(&request).await.unwrap();
        let answered = wire.read(|answer| {
            assert!(answer.word.starts_with('2'), "{} {}", answer.word, answer.body.escape_ascii());
        });
        answered.await.unwrap();
    }
    published
}
