//! An event as bytes, and the Kafka, HTTP and JSON bindings. No I/O.

mod attributes;
mod bounded;
mod claims;
mod conform;
mod content_type;
mod error;
pub mod http;
mod indent;
pub mod json;
pub mod kafka;
mod own;
mod packed;
#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, sync::OnceLock};

pub use attributes::{Attributes, MAX_ATTRIBUTE_BYTES, is_extension};
use bytes::Bytes;
use content_type::DataForm;
pub use error::EventError;
pub use indent::indent;
use packed::Packed;
use uuid::Uuid;

use crate::tenant::{TenantId, vault::hash_parts};

/// Types with this prefix come from the hub itself.
pub const RESERVED_PREFIX: &str = "hub.";

/// A Lerian event's type is this, then its source unless the producer is an older one, then its key.
pub const TYPE_PREFIX: &str = "studio.lerian.";
/// What every event has, beside `specversion`.
const REQUIRED: [&str; 3] = ["id", "source", "type"];

/// The attribute that marks an erased event. No producer can give an attribute this name.
pub const ERASED: &str = "-erased";

/// An event's identity and its kind.
const KEPT_BY_ERASURE: [&str; 10] = [
    "specversion",
    "id",
    "source",
    "tenantid",
    "time",
    "type",
    "resourcetype",
    "eventtype",
    "schemaversion",
    "systemevent",
];

/// Attributes and data as a binding parsed them. [`Draft::admit`] checks them and makes the [`Event`].
#[derive(Debug, Default)]
pub struct Draft {
    pub attributes: Attributes,
    pub data: Option<Bytes>,
    /// Set if parsing has already shown the data to be JSON, which saves parsing it again.
    form: OnceLock<DataForm>,
}

impl Draft {
    pub fn with_data(data: Option<Bytes>) -> Self {
        Self { data, ..Self::default() }
    }

    /// Checks an event from a producer. `fallback` owns it if it names no tenant.
    pub fn admit(self, fallback: Option<&TenantId>, max_data: usize) -> Result<Event, EventError> {
        if self.attributes.get("type").is_some_and(|kind| kind.starts_with(RESERVED_PREFIX)) {
            return Err(EventError::invalid("type", "may not begin with `hub.`, which is reserved"));
        }
        self.finish(fallback, max_data)
    }

    /// As [`Self::admit`], but it allows the types that are reserved for the hub.
    pub fn finish(mut self, fallback: Option<&TenantId>, max_data: usize) -> Result<Event, EventError> {
        let attributes = &mut self.attributes;
        check_version(attributes)?;
        if let Some(name) = REQUIRED.into_iter().find(|name| attributes.get(name).is_none()) {
            return Err(EventError::invalid(name, "is missing"));
        }
        if attributes.get("time").is_some_and(|time| chrono::DateTime::parse_from_rfc3339(time).is_err()) {
            return Err(EventError::invalid("time", "must be RFC 3339, like 2026-12-01T09:00:00Z"));
        }
        if self.data.as_ref().is_some_and(|data| data.len() > max_data) {
            return Err(EventError::TooLarge { what: "data", limit: max_data });
        }
        let tenant = match (attributes.get("tenantid"), fallback) {
            (Some(text), _) => text.parse().map_err(|why: String| EventError::invalid("tenantid", why))?,
            (None, _) if is_system(attributes.get("systemevent")) => TenantId::nobody(),
            (None, Some(tenant)) => {
                attributes.set("tenantid", tenant.as_str())?;
                tenant.clone()
            }
            (None, None) => return Err(EventError::invalid("tenantid", "is missing")),
        };
        Ok(Event {
            tenant,
            attributes: attributes.pack(),
            data: self.data,
            form: self.form,
            conforms: OnceLock::new(),
        })
    }
}

fn check_version(attributes: &Attributes) -> Result<(), EventError> {
    let problem = match attributes.get("specversion") {
        Some("1.0") => return Ok(()),
        Some("0.3") => "must be 1.0: CloudEvents 0.3 is not supported",
        Some(_) => "must be 1.0",
        None => "is missing: this is not a CloudEvent",
    };
    Err(EventError::invalid("specversion", problem))
}

fn is_system(flag: Option<&str>) -> bool {
    flag.is_some_and(|flag| flag.trim().eq_ignore_ascii_case("true"))
}

/// A usable event. Its data is never parsed into values, so it leaves as it came.
#[derive(Clone, Debug)]
pub struct Event {
    tenant: TenantId,
    attributes: Packed,
    data: Option<Bytes>,
    form: OnceLock<DataForm>,
    /// Set once the attributes are known to need no repair, so that each further delivery skips the check.
    conforms: OnceLock<()>,
}

impl Event {
    pub fn from_stored(tenant: TenantId, attributes: &str, data: Option<Bytes>) -> serde_json::Result<Self> {
        Ok(Self {
            tenant,
            attributes: Attributes::from_stored(attributes)?.pack(),
            data,
            form: OnceLock::new(),
            conforms: OnceLock::new(),
        })
    }

    pub fn tenant(&self) -> &TenantId {
        &self.tenant
    }

    pub fn attributes(&self) -> &Packed {
        &self.attributes
    }

    /// The same event, without these attributes.
    pub fn without(&self, names: &[impl AsRef<str>]) -> Cow<'_, Self> {
        if names.iter().all(|name| self.get(name.as_ref()).is_none()) {
            return Cow::Borrowed(self);
        }
        let mut attributes = Attributes::unpack(&self.attributes);
        names.iter().for_each(|name| attributes.remove(name.as_ref()));
        Cow::Owned(self.with_attributes(&attributes))
    }

    fn with_attributes(&self, attributes: &Attributes) -> Self {
        Self {
            tenant: self.tenant.clone(),
            attributes: attributes.pack(),
            data: self.data.clone(),
            form: self.form.clone(),
            conforms: OnceLock::new(),
        }
    }

    /// The attributes as receivers get them.
    fn outgoing(&self) -> Cow<'_, Packed> {
        if self.conforms.get().is_some() {
            return Cow::Borrowed(&self.attributes);
        }
        let outgoing = conform::outgoing(&self.attributes);
        if let Cow::Borrowed(_) = outgoing {
            let _ = self.conforms.set(());
        }
        outgoing
    }

    pub fn attributes_json(&self) -> &str {
        self.attributes.json()
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.attributes.get(name)
    }

    pub fn id(&self) -> &str {
        self.get("id").unwrap_or_default()
    }

    pub fn source(&self) -> &str {
        self.get("source").unwrap_or_default()
    }

    /// The `type` attribute.
    pub fn kind(&self) -> &str {
        self.get("type").unwrap_or_default()
    }

    /// Names it in a message, by what an erasure takes and keeps.
    pub fn label(&self) -> String {
        format!("the event `{:.200}` from `{:.200}`", self.id(), self.source())
    }

    pub fn data(&self) -> Option<&Bytes> {
        self.data.as_ref()
    }

    /// Lerian's short name for the type, `resourcetype.eventtype`. It has nothing to do with [`Self::key`].
    pub fn event_key(&self) -> Option<String> {
        Some([self.get("resourcetype")?, self.get("eventtype")?].join("."))
    }

    /// The keys that its entry may have in its source's manifest, the likeliest first.
    pub fn catalog_keys(&self) -> impl Iterator<Item = Cow<'_, str>> {
        let short = self.kind().strip_prefix(TYPE_PREFIX);
        let shorter = short.and_then(|rest| rest.strip_prefix(self.source())?.strip_prefix('.'));
        let types = [shorter, short, Some(self.kind())].into_iter().flatten().map(Cow::Borrowed);
        self.event_key().map(Cow::Owned).into_iter().chain(types)
    }

    /// The same event, with the attributes that name this version of its data.
    pub fn with_version(&self, schema_version: &str, data_schema: Option<&str>) -> Self {
        let mut attributes = Attributes::unpack(&self.attributes);
        attributes.set_unchecked("schemaversion", schema_version);
        attributes.remove("dataschema");
        data_schema.inspect(|uri| attributes.set_unchecked("dataschema", uri));
        self.with_attributes(&attributes)
    }

    /// The major version of the data's schema. `None` if `schemaversion` is not a version.
    pub fn major(&self) -> Option<u32> {
        self.get("schemaversion").map_or(Some(1), major_of)
    }

    /// A platform event: stored, never delivered.
    pub fn is_system(&self) -> bool {
        is_system(self.get("systemevent"))
    }

    /// Only its identity and its kind are left.
    pub fn is_erased(&self) -> bool {
        self.attributes.json().starts_with(r#"{"-erased""#)
    }

    /// What is left of it after an erasure, as attributes. `mark` is JSON.
    pub fn remains(&self, mark: &str) -> String {
        let mut kept = Attributes::unpack(&self.attributes);
        let others = self.attributes.iter().filter(|(name, _)| !KEPT_BY_ERASURE.contains(name));
        others.for_each(|(name, _)| kept.remove(name));
        format!(r#"{{"{ERASED}": {mark},{}"#, &kept.pack().json()[1..])
    }

    /// Its attributes as JSON and its data, which is what a tenant's usage counts.
    pub fn bytes(&self) -> usize {
        self.attributes.json().len() + self.data.as_ref().map_or(0, Bytes::len)
    }

    /// About how much memory it takes, for the byte budgets.
    pub fn size(&self) -> usize {
        // The first 512 bytes are for the event itself, and for what holds it on its way.
        512 + self.attributes.size() + self.data.as_ref().map_or(0, Bytes::len)
    }

    /// A hash of the tenant, source and id: two events with one key are duplicates.
    ///
    /// Its first bytes depend on the tenant and id alone, so the index that finds duplicates also finds
    /// an event by id: see [`key_range`].
    pub fn key(&self) -> Uuid {
        key_of(self.tenant.as_str(), self.source(), self.id())
    }

    /// Groups events for ordering by subject, once it is keyed. Two subjects that collide only wait for each other.
    pub fn subject_hash(&self) -> Option<i64> {
        self.get("subject").map(|subject| i128::from_be_bytes(hash(&[subject])) as i64)
    }
}

const ID_BYTES: usize = 6;

/// See [`Event::key`].
pub fn key_of(tenant: &str, source: &str, id: &str) -> Uuid {
    let mut key = hash(&[tenant, source, id]);
    key[..ID_BYTES].copy_from_slice(&hash(&[tenant, id])[..ID_BYTES]);
    Uuid::from_bytes(key)
}

/// The lowest and highest key that a tenant's events with this id can have.
pub fn key_range(tenant: &TenantId, id: &str) -> (Uuid, Uuid) {
    let (mut low, mut high) = (hash(&[tenant.as_str(), id]), [0xff; 16]);
    low[ID_BYTES..].fill(0);
    high[..ID_BYTES].copy_from_slice(&low[..ID_BYTES]);
    (Uuid::from_bytes(low), Uuid::from_bytes(high))
}

fn hash(parts: &[&str]) -> [u8; 16] {
    *hash_parts(parts.iter().map(|part| part.as_bytes())).first_chunk().expect("SHA-256 has 32 bytes")
}

/// The major of `1`, `v1`, `1.0.0` or `v1.0.0`. An empty version is 1.0.0.
pub fn major_of(version: &str) -> Option<u32> {
    match version.trim() {
        "" => Some(1),
        version => version.trim_start_matches(['v', 'V']).split(['.', '-', '+']).next()?.parse().ok(),
    }
}
