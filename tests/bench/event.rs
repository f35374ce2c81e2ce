//! The events that are published. Their `id` holds a number, which also says who should receive them.

use std::ops::Range;

use hub_tests::{Value, json};

pub const DATA_BYTES: usize = 1024;

/// Events that only put a strain on the hub are numbered from here, so that none passes for a measured one.
pub const FIRST_ASIDE: usize = 5_000_000_000;

const ID_DIGITS: usize = 10;
const ID_BYTES: usize = "evt-0123456789abcdef-".len() + ID_DIGITS;

/// The endpoints that should receive a load.
#[derive(Clone)]
pub enum Audience {
    /// Each of these gets every event.
    Each(Range<usize>),
    /// Of this many, only an event's [`recipient`] gets it.
    OneOf(usize),
}

impl Default for Audience {
    fn default() -> Self {
        Self::Each(0..1)
    }
}

impl Audience {
    /// The deliveries of one event.
    pub fn width(&self) -> usize {
        match self {
            Self::Each(endpoints) => endpoints.len(),
            Self::OneOf(_) => 1,
        }
    }

    /// Which of an event's deliveries this is, or `None` if the endpoint should not get the event.
    pub fn place(&self, number: usize, endpoint: usize) -> Option<usize> {
        match self {
            Self::Each(endpoints) => endpoints.contains(&endpoint).then(|| endpoint - endpoints.start),
            Self::OneOf(count) => (recipient(number, *count) == endpoint).then_some(0),
        }
    }
}

#[derive(Clone)]
pub struct Sample {
    pub attributes: Value,
    pub data: Value,
    /// Of the data.
    pub bytes: usize,
}

impl Sample {
    /// A ledger's transaction, whose description pads the data to exactly `bytes`.
    pub fn of_size(bytes: usize) -> Self {
        let operation = |kind, alias, after| {
            json!({
                "id": "7ebff206-8673-4721-8cdd-2055930d6eaf", "type": kind, "assetCode": "BRL",
                "amount": {"value": "1250.75"}, "accountAlias": alias,
                "balance": {"available": "500000.00", "onHold": "0", "version": 41},
                "balanceAfter": {"available": after, "onHold": "0", "version": 42},
            })
        };
        let mut data = json!({
            "id": "3e7d1bfb-c7a2-4a20-b2f1-4c942e05319a", "ledgerId": "d23f0824-128b-4f33-8c5c-7fd0a6a3a450",
            "organizationId": "6513270e-269e-4d37-b2a7-4de452e6b438", "status": {"code": "APPROVED"},
            "amount": "1250.75", "assetCode": "BRL", "description": "",
            "operations": [operation("DEBIT", "@settlement", "498749.25"), operation("CREDIT", "@operating", "501250.75")],
            "metadata": {"payerDocument": "000.000.000-00", "payerEmail": "payer@example.com"},
            "createdAt": "2026-12-01T09:00:02.450269Z", "updatedAt": "2026-12-01T09:00:02.450269Z",
        });
        // Random, so that Postgres cannot compress a large event away.
        let mut random = fastrand::Rng::with_seed(1);
        let padding: String = (data.to_string().len()..bytes).map(|_| random.alphanumeric()).collect();
        data["description"] = padding.into();
        assert_eq!(data.to_string().len(), bytes);

        let attributes = json!({
            "specversion": "1.0", "id": id(0), "source": "ledger", "type": "studio.lerian.ledger.transaction.posted",
            "time": "2026-12-01T09:00:03.154675Z", "subject": data["id"], "datacontenttype": "application/json",
            "schemaversion": "1.0.0", "resourcetype": "transaction", "eventtype": "posted", "tenantid": "default",
        });
        Self { attributes, data, bytes }
    }

    /// A transaction with as many operations as fit in `bytes`.
    pub fn of_records(bytes: usize) -> Self {
        let mut sample = Self::of_size(DATA_BYTES);
        let operation = sample.data["operations"][0].clone();
        let count = (bytes - DATA_BYTES) / (operation.to_string().len() + 1);
        sample.data["operations"] = vec![operation; count].into();
        sample.bytes = sample.data.to_string().len();
        sample
    }

    pub fn with(mut self, attribute: &str, value: impl ToString) -> Self {
        self.attributes[attribute] = value.to_string().into();
        self
    }

    /// With a type that the usual subscriptions do not select.
    pub fn of_type(self, name: &str) -> Self {
        self.with("type", name).with("eventtype", name)
    }

    /// The whole event, with the id of this number.
    pub fn numbered(&self, number: usize) -> Value {
        let mut event = self.attributes.clone();
        event["id"] = id(number).into();
        event["data"] = self.data.clone();
        event
    }

    /// With the data last, as the hub sends it.
    pub fn structured(&self) -> String {
        let attributes = self.attributes.to_string();
        format!(r#"{},"data":{}}}"#, &attributes[..attributes.len() - 1], self.data)
    }
}

/// It begins at random, as a producer's would, so that the hub gains nothing from the order of ids.
pub fn id(number: usize) -> String {
    format!("evt-{:016x}-{number:0ID_DIGITS$}", fastrand::Rng::with_seed(number as u64).u64(..))
}

/// A step that is prime visits every endpoint once in `count` events, and not in the order of their creation.
pub fn recipient(number: usize, count: usize) -> usize {
    number * 7919 % count
}

/// What an event has in its type or subject to be selected by this endpoint's subscription.
pub fn recipient_name(endpoint: usize) -> String {
    format!("to-{endpoint:07}")
}

fn find(message: &[u8], part: &[u8]) -> Option<usize> {
    message.windows(part.len()).position(|window| window[0] == part[0] && window == part)
}

/// Where the first event's id is in a message.
pub fn place_of_id(message: &[u8]) -> Option<Range<usize>> {
    let start = find(message, br#""id":"evt-"#)? + r#""id":""#.len();
    Some(start..start + ID_BYTES)
}

/// Where its subject is, if that is its id.
pub fn place_of_own_subject(message: &[u8]) -> Option<Range<usize>> {
    let start = find(message, br#""subject":"evt-"#)? + r#""subject":""#.len();
    Some(start..start + ID_BYTES)
}

/// Where a sample names its recipient, if it does.
pub fn place_of_recipient(message: &[u8]) -> Option<Range<usize>> {
    let name = recipient_name(0);
    find(message, name.as_bytes()).map(|start| start..start + name.len())
}

/// The number of each event in a message.
pub fn numbers(mut message: &[u8]) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let (read, rest) = message.split_at_checked(place_of_id(message)?.end)?;
        message = rest;
        str::from_utf8(&read[read.len() - ID_DIGITS..]).ok()?.parse().ok()
    })
}
