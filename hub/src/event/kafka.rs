//! The Kafka binding: both standard modes, and Lerian's `ce-` spelling of binary mode.

use bytes::Bytes;
use serde_json::value::RawValue;

use super::{
    Draft, Event, EventError, TenantId, claims,
    content_type::{DataForm, declared_form},
    json,
};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Partition {
    pub topic: String,
    pub number: i32,
}

impl std::fmt::Display for Partition {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} [{}]", self.topic, self.number)
    }
}

/// A Kafka record as it came.
#[derive(Clone, Debug, Default)]
pub struct Record {
    pub topic: String,
    pub partition: i32,
    pub offset: i64,
    pub key: Option<Bytes>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
    pub value: Option<Bytes>,
}

/// What a record says of its event, even if it is no usable one.
pub struct Claims {
    tenant: Option<String>,
    pub source: Option<String>,
    pub id: Option<String>,
    pub subject: Option<String>,
}

impl Claims {
    /// Empty if it names no tenant, and `None` if what it names cannot be one.
    pub fn owner(&self) -> Option<TenantId> {
        self.tenant(Some(&TenantId::nobody()))
    }

    pub fn tenant(&self, fallback: Option<&TenantId>) -> Option<TenantId> {
        match self.tenant.as_deref().filter(|text| !text.is_empty()) {
            Some(text) => text.parse().ok(),
            None => fallback.cloned(),
        }
    }
}

impl Record {
    /// Stands for an event that came over HTTP, among the rejected records. No topic can have its topic's name.
    pub fn of_published(event: &Event) -> Self {
        Self {
            topic: "POST /v1/events".into(),
            partition: -1,
            offset: -1,
            key: None,
            headers: vec![("content-type".into(), Some(json::STRUCTURED.into()))],
            value: Some(event.to_structured().into()),
        }
    }

    pub fn claims(&self) -> Claims {
        let is_structured = self.attribute_headers().next().is_none()
            || self
                .header("content-type")
                .is_some_and(|kind| json::is_event_format(&String::from_utf8_lossy(kind)));
        let body = self.unframed_value().filter(|_| is_structured).unwrap_or_default();
        let events = claims::events_in(json::without_bom(&body));
        let [tenant, source, id, subject] = ["tenantid", "source", "id", "subject"].map(|wanted| {
            let header =
                self.attribute_headers().filter(|(name, _)| name.eq_ignore_ascii_case(wanted)).last();
            let member = claims::shared_by(&events, wanted);
            member.or_else(|| Some(String::from_utf8_lossy(header?.1?).into_owned()))
        });
        Claims { tenant, source, id, subject }
    }

    pub fn topic_partition(&self) -> Partition {
        Partition { topic: self.topic.clone(), number: self.partition }
    }

    pub fn shares_partition(&self, other: &Self) -> bool {
        self.partition == other.partition && self.topic == other.topic
    }

    /// Where a header repeats, the last wins.
    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.headers.iter().rev().find(|(key, _)| key.eq_ignore_ascii_case(name))?.1.as_deref()
    }

    pub fn size(&self) -> usize {
        let headers =
            self.headers.iter().map(|(name, value)| name.len() + value.as_ref().map_or(0, Vec::len));
        headers.sum::<usize>() + [&self.key, &self.value].into_iter().flatten().map(Bytes::len).sum::<usize>()
    }

    pub fn parse(&self) -> Result<Draft, EventError> {
        let content_type =
            self.header("content-type").map(|value| text("content-type", value)).transpose()?;
        let data = self.unframed_value();
        let value = data.as_deref().unwrap_or_default();
        let mut draft = match content_type {
            Some(kind) if json::essence(kind) == json::STRUCTURED => json::parse(value)?,
            _ if self.attribute_headers().next().is_some() => {
                self.parse_binary(content_type, data.clone())?
            }
            Some(kind) if json::is_event_format(kind) => {
                let problem = format!("must be {}: a record holds one event, in JSON", json::STRUCTURED);
                return Err(EventError::invalid("content-type", problem));
            }
            // Python's SDK writes a structured event with the type of its data as the `content-type`.
            _ => json::parse_if_event(value, content_type)
                .unwrap_or_else(|| self.parse_binary(content_type, data.clone()))?,
        };
        super::http::adopt_trace(&mut draft, |name| self.header(name));
        Ok(draft)
    }

    /// A Schema Registry's serializer puts a zero and a schema's id before the value. Those five bytes are dropped if
    /// JSON follows them. Avro or Protobuf could look like a JSON number, so that counts only if its type says JSON.
    fn unframed_value(&self) -> Option<Bytes> {
        let value = self.value.as_ref()?;
        let [0, _, _, _, _, rest @ ..] = &value[..] else { return Some(value.clone()) };
        let own_type =
            self.attribute_headers().filter(|(name, _)| name.eq_ignore_ascii_case("datacontenttype")).last();
        let declared =
            own_type.and_then(|(_, kind)| kind).or(self.header("content-type")).map(String::from_utf8_lossy);
        let may_be_json = match declared {
            Some(kind) => declared_form(Some(&kind)) == DataForm::Json,
            None => matches!(rest.trim_ascii_start().first(), Some(b'{' | b'[')),
        };
        let is_json = may_be_json && serde_json::from_slice::<&RawValue>(rest).is_ok();
        Some(if is_json { value.slice_ref(rest) } else { value.clone() })
    }

    fn parse_binary(&self, content_type: Option<&str>, data: Option<Bytes>) -> Result<Draft, EventError> {
        let mut draft = Draft::with_data(data);
        if let Some(kind) = content_type {
            draft.attributes.set("datacontenttype", kind)?;
        }
        for (name, value) in self.attribute_headers() {
            match value {
                Some(value) => draft.attributes.set(name, text(name, value)?)?,
                None => draft.attributes.remove(&name.to_ascii_lowercase()),
            }
        }
        Ok(draft)
    }

    /// The headers of binary mode, without their prefix.
    fn attribute_headers(&self) -> impl Iterator<Item = (&str, Option<&[u8]>)> {
        self.headers.iter().filter_map(|(header, value)| {
            let (prefix, name) = header.split_at_checked(3)?;
            let is_attribute = prefix.eq_ignore_ascii_case("ce-") || prefix.eq_ignore_ascii_case("ce_");
            is_attribute.then_some((name, value.as_deref()))
        })
    }
}

impl Event {
    /// The headers and the value of a record, in binary mode unless the data's type rules that out.
    pub fn to_record(&self) -> (Vec<(String, String)>, Option<Bytes>) {
        if !self.fits_binary_mode() {
            return (
                vec![("content-type".into(), json::STRUCTURED.into())],
                Some(self.to_structured().into()),
            );
        }
        let attributes = self.outgoing();
        let attributes = attributes.iter().filter(|(name, _)| *name != "datacontenttype");
        let headers = attributes.map(|(name, value)| (format!("ce_{name}"), value.to_owned()));
        (
            headers.chain(self.content_type().map(|kind| ("content-type".into(), kind))).collect(),
            self.data.clone(),
        )
    }
}

fn text<'a>(name: &str, value: &'a [u8]) -> Result<&'a str, EventError> {
    str::from_utf8(value).map_err(|_| EventError::invalid(name, "is not UTF-8"))
}
