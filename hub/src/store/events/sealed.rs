//! An event as a row of `event_inbox`.
//!
//! A row's *head* is its attributes, with its data if that is small. Searches and comparisons open only the head.
//! A row that an earlier release stored, or that has been erased, is not sealed.

use std::sync::Arc;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use bytes::Bytes;
use ring::digest::{SHA256, digest};
use uuid::Uuid;

use crate::{
    event::{ERASED, Event},
    store::{Error, Result},
    tenant::{TenantId, vault::Vault},
};

/// Data up to this size is compressed together with the attributes.
const DATA_IN_HEAD: usize = 4096;

/// In a head, the attributes are followed by nothing, by this and the data,
const WITH_DATA: u8 = b'\n';
/// or by this, the data's length in four bytes, and its SHA-256. JSON text has neither byte.
const DATA_APART: u8 = 0;

/// The attributes that say what an event means. Others, such as `time`, may change when it is sent again.
const COMPARED: [&str; 3] = ["type", "subject", "schemaversion"];

/// The columns of a new row.
pub struct SealedEvent {
    pub label: String,
    pub head: Vec<u8>,
    pub data: Option<Vec<u8>>,
}

impl SealedEvent {
    pub fn new(vault: &Vault, event: &Event, key: Uuid) -> Self {
        let (attributes, mut apart) = (event.attributes_json().as_bytes(), None);
        let (tenant, key) = (event.tenant(), key.simple().to_string());
        let head = match event.data() {
            None => attributes.to_vec(),
            Some(data) if data.len() <= DATA_IN_HEAD => [attributes, &[WITH_DATA], data].concat(),
            Some(data) => {
                apart = Some(vault.seal_content(&["data", tenant.as_str(), &key], data));
                let length = (data.len() as u32).to_be_bytes();
                [attributes, &[DATA_APART], &length, digest(&SHA256, data).as_ref()].concat()
            }
        };

        Self {
            label: event.get("subject").map(|subject| label_of(vault, tenant, subject)).unwrap_or_default(),
            head: vault.seal_content(&["head", tenant.as_str(), &key], &head),
            data: apart,
        }
    }

    pub fn size(&self) -> usize {
        self.head.len() + self.data.as_ref().map_or(0, Vec::len)
    }

    #[cfg(test)]
    pub(in crate::store) fn to_row(&self) -> EventRow {
        let (attributes, sealed, data) = (self.label.clone(), Some(self.head.clone()), self.data.clone());
        EventRow { attributes, sealed, data, data_bytes: None, data_sha256: None }
    }
}

/// Stands for a subject in the index. It is long enough that no two of a tenant's subjects have the same.
fn label_of(vault: &Vault, tenant: &TenantId, subject: &str) -> String {
    format!("\x01{}", BASE64_URL_SAFE_NO_PAD.encode(vault.digest::<12>(&["label", tenant.as_str(), subject])))
}

/// What the SQL function `subject_or_label` gives for the events that have this subject.
pub(in crate::store) fn subject_and_label(vault: &Vault, tenant: &TenantId, subject: &str) -> [String; 2] {
    [subject.to_owned(), label_of(vault, tenant, subject)]
}

/// What the jobs of one subject have in common. `unkeyed` is from [`Event::subject_hash`].
pub(in crate::store) fn keyed_subject(vault: &Vault, unkeyed: i64) -> i64 {
    vault.hash(&["queue", &unkeyed.to_string()])
}

/// A row, with or without its `data`. The last two columns are for a row that is not sealed, if its data is not read.
#[derive(sqlx::FromRow)]
pub(in crate::store) struct EventRow {
    attributes: String,
    sealed: Option<Vec<u8>>,
    #[sqlx(default)]
    data: Option<Vec<u8>>,
    #[sqlx(default)]
    data_bytes: Option<i32>,
    #[sqlx(default)]
    data_sha256: Option<Vec<u8>>,
}

/// A stored event without its data.
pub(in crate::store) struct Head {
    pub event: Event,
    pub data_bytes: usize,
    data: HeadData,
}

enum HeadData {
    Whole(Bytes),
    Sha256(Vec<u8>),
}

fn corrupt() -> Error {
    Error::Corrupt("an event".into())
}

impl EventRow {
    /// The tag that authenticates its head, which no other sealing gives.
    pub fn seal(&self) -> Option<[u8; 16]> {
        self.sealed.as_ref()?.last_chunk().copied()
    }

    pub fn open(self, vault: &Vault, tenant: &TenantId, key: Uuid) -> Result<Arc<Event>> {
        let Some(sealed) = &self.sealed else {
            return parse(tenant, self.attributes.as_bytes(), self.data.map(Into::into)).map(Arc::new);
        };

        let (attributes, rest) = split_head(vault, tenant, key, sealed)?;
        let data = match rest.first() {
            None => None,
            Some(&WITH_DATA) => Some(rest.slice(1..)),
            Some(_) => {
                let owner = ["data", tenant.as_str(), &key.simple().to_string()];
                let data = self.data.and_then(|sealed| vault.open_content(&owner, &sealed));
                Some(data.ok_or_else(corrupt)?.into())
            }
        };
        parse(tenant, &attributes, data).map(Arc::new)
    }

    pub fn open_head(self, vault: &Vault, tenant: &TenantId, key: Uuid) -> Result<Head> {
        let Some(sealed) = &self.sealed else {
            return Ok(Head {
                event: parse(tenant, self.attributes.as_bytes(), None)?,
                data_bytes: self.data_bytes.unwrap_or(0) as usize,
                data: self.data_sha256.map_or(HeadData::Whole(Bytes::new()), HeadData::Sha256),
            });
        };

        let (attributes, rest) = split_head(vault, tenant, key, sealed)?;
        let (data_bytes, data) = match rest.split_first() {
            None => (0, HeadData::Whole(rest)),
            Some((&WITH_DATA, data)) => (data.len(), HeadData::Whole(rest.slice(1..))),
            Some((_, apart)) => {
                let (length, sha256) = apart.split_first_chunk().ok_or_else(corrupt)?;
                (u32::from_be_bytes(*length) as usize, HeadData::Sha256(sha256.to_vec()))
            }
        };
        Ok(Head { event: parse(tenant, &attributes, None)?, data_bytes, data })
    }
}

/// The attributes, and what follows them.
fn split_head(vault: &Vault, tenant: &TenantId, key: Uuid, sealed: &[u8]) -> Result<(Bytes, Bytes)> {
    let head = vault.open_content(&["head", tenant.as_str(), &key.simple().to_string()], sealed);
    let mut rest = Bytes::from(head.ok_or_else(corrupt)?);
    let end = rest.iter().position(|byte| [WITH_DATA, DATA_APART].contains(byte)).unwrap_or(rest.len());
    Ok((rest.split_to(end), rest))
}

fn parse(tenant: &TenantId, attributes: &[u8], data: Option<Bytes>) -> Result<Event> {
    let attributes = str::from_utf8(attributes).map_err(|_| corrupt())?;
    let event = Event::from_stored(tenant.clone(), attributes, data);
    event.map_err(|error| Error::Corrupt(format!("an event's attributes: {error}")))
}

impl Head {
    /// Two events with one key conflict if this differs. `None` after an erasure that was asked for.
    pub fn meaning(&self, vault: &Vault) -> Option<String> {
        match (self.event.get(ERASED), &self.data) {
            (Some("true"), _) => None,
            (Some(kept), _) => Some(kept.to_owned()),
            (None, HeadData::Whole(data)) => {
                Some(meaning(vault, &self.event, digest(&SHA256, data).as_ref()))
            }
            (None, HeadData::Sha256(sha256)) => Some(meaning(vault, &self.event, sha256)),
        }
    }
}

/// As [`Head::meaning`], for an event that has its data.
pub(in crate::store) fn meaning_of(vault: &Vault, event: &Event) -> String {
    meaning(vault, event, digest(&SHA256, event.data().map_or(&[], |data| data)).as_ref())
}

fn meaning(vault: &Vault, event: &Event, data_sha256: &[u8]) -> String {
    let compared = serde_json::json!(COMPARED.map(|name| event.get(name))).to_string();
    hex::encode(vault.digest::<12>(&[
        "meaning",
        &event.key().to_string(),
        &compared,
        &hex::encode(data_sha256),
    ]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_opens_whole_and_only_under_its_own_tenant_and_key() {
        let vault = Vault::new(&[(1, vec![7; 32])].into()).unwrap();
        let (tenant, mut random) = (TenantId::stored("a"), fastrand::Rng::with_seed(1));
        for length in [None, Some(0), Some(1), Some(DATA_IN_HEAD), Some(DATA_IN_HEAD + 1), Some(100_000)] {
            let data = length.map(|length| Bytes::from_iter((0..length).map(|_| random.u8(..16))));
            let attributes = r#"{"id":"1","source":"s","subject":"a \"b\"","type":"t"}"#;
            let event = Event::from_stored(tenant.clone(), attributes, data).unwrap();
            let row = || SealedEvent::new(&vault, &event, event.key()).to_row();

            let opened = row().open(&vault, &tenant, event.key()).unwrap();
            assert_eq!((opened.attributes_json(), opened.data()), (attributes, event.data()));
            let head = row().open_head(&vault, &tenant, event.key()).unwrap();
            assert_eq!(head.data_bytes, length.unwrap_or(0));
            assert_eq!(head.meaning(&vault), Some(meaning_of(&vault, &event)));

            assert!(row().open(&vault, &TenantId::stored("b"), event.key()).is_err());
            assert!(row().open(&vault, &tenant, Uuid::nil()).is_err());
        }
    }
}
