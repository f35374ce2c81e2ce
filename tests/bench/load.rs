//! The load generator: one structured event a request, over connections that are kept alive.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{sleep, sleep_until, timeout},
};

use crate::{
    event::{self, Audience, Sample},
    wire::{Message, Wire},
};

/// How far a hub may fall behind before its run is cut off.
pub const GRACE: Duration = Duration::from_secs(15);

const RESEND_AFTER: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Load {
    pub sample: Sample,
    pub audience: Audience,
    /// The events take turns among this many subjects. The sample must have a recipient's name as its own.
    pub subjects: Option<usize>,
    pub events: usize,
    pub connections: usize,
    /// The time between events. With none, each connection sends as soon as it has its answer.
    pub pace: Option<Duration>,
}

impl Load {
    /// The longest that a run may take. With no pace, it allows a millisecond for each KiB that is delivered.
    pub fn limit(&self) -> Duration {
        let kibibytes = self.audience.width() * self.sample.bytes.div_ceil(1024);
        GRACE + self.pace.unwrap_or(Duration::from_millis(kibibytes as u64)) * self.events as u32
    }

    /// Waits for an event's turn, and returns the time that it counts from. One that is late counts from
    /// when it was due, or a hub that stalls the generator would hide the stall.
    pub async fn turn(&self, start: Instant, index: usize) -> Instant {
        match self.pace.map(|pace| start + pace * index as u32) {
            Some(due) if due < Instant::now() => return due,
            Some(due) => sleep_until(due.into()).await,
            None => {}
        }
        Instant::now()
    }

    /// Posts the events numbered from `first`, and returns when each was published. It stops at the limit.
    pub async fn post(&self, url: &str, key: &str, first: usize) -> Vec<Instant> {
        let (address, path) = url.trim_start_matches("http://").split_once('/').unwrap();
        let body = self.sample.structured();
        let request = format!(
            "POST /{path} HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {key}\r\n\
             content-type: application/cloudevents+json\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        let mut wires = Vec::new();
        for _ in 0..self.connections {
            wires.push(connect(address).await);
        }
        let posting = Arc::new(Posting {
            load: self.clone(),
            address: address.into(),
            first,
            start: Instant::now(),
            published: Mutex::default(),
        });
        let senders: JoinSet<_> =
            wires.into_iter().map(|wire| posting.clone().send(wire, request.clone().into())).collect();
        let _ = timeout(self.limit(), senders.join_all()).await;
        posting.published.lock().clone()
    }
}

/// What the connections of one run share.
struct Posting {
    load: Load,
    address: String,
    first: usize,
    start: Instant,
    /// One entry for each event that a connection has taken.
    published: Mutex<Vec<Instant>>,
}

impl Posting {
    fn take(&self) -> Option<usize> {
        let mut published = self.published.lock();
        let index = published.len();
        if index == self.load.events {
            return None;
        }
        published.push(self.start);
        Some(index)
    }

    async fn send(self: Arc<Self>, mut wire: Wire, mut request: Vec<u8>) {
        let id = event::place_of_id(&request).unwrap();
        let subject = event::place_of_own_subject(&request);
        let names = match self.load.audience {
            Audience::OneOf(count) => Some(count),
            Audience::Each(_) => self.load.subjects,
        };
        let recipient = names.map(|count| (event::place_of_recipient(&request).unwrap(), count));
        while let Some(index) = self.take() {
            let (number, at) = (self.first + index, self.load.turn(self.start, index).await);
            self.published.lock()[index] = at;
            request[id.clone()].copy_from_slice(event::id(number).as_bytes());
            subject.iter().for_each(|place| request.copy_within(id.clone(), place.start));
            if let Some((place, count)) = recipient.clone() {
                request[place]
                    .copy_from_slice(event::recipient_name(event::recipient(number, count)).as_bytes());
            }
            // As a producer does, it sends the event again after a 503 or a broken connection.
            while !is_accepted(&mut wire, &request).await.unwrap_or(false) {
                sleep(RESEND_AFTER).await;
                wire = connect(&self.address).await;
            }
        }
    }
}

async fn connect(address: &str) -> Wire {
    let stream = TcpStream::connect(address).await.expect("the generator can connect");
    stream.set_nodelay(true).unwrap();
    Wire::new(stream)
}

async fn is_accepted(wire: &mut Wire, request: &[u8]) -> io::Result<bool> {
    wire.write(request).await?;
    let judge = |answer: Message<'_>| {
        let is_accepted = answer.word.starts_with('2');
        assert!(is_accepted || answer.word == "503", "{} {}", answer.word, answer.body.escape_ascii());
        is_accepted
    };
    wire.read(judge).await
}
