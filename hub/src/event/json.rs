//! The JSON event format. Data passes through as raw bytes.

use std::borrow::Cow;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use serde_json::value::RawValue;

pub use super::content_type::{essence, is_event_format};
use super::{
    Draft, Event, EventError, MAX_ATTRIBUTE_BYTES,
    bounded::{self, Members},
    check_version,
    content_type::{DataForm, declared_form},
};

pub const STRUCTURED: &str = "application/cloudevents+json";
pub const BATCH: &str = "application/cloudevents-batch+json";

/// Some editors begin a UTF-8 file with a byte order mark.
pub fn without_bom(json: &[u8]) -> &[u8] {
    json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)
}

/// So many different names are more than an event's attributes may take.
const MOST_MEMBERS: usize = MAX_ATTRIBUTE_BYTES / 2;

/// `None` if there are more than an event can have.
fn members(body: &[u8]) -> serde_json::Result<Option<Members<'_>>> {
    bounded::members(without_bom(body), MOST_MEMBERS)
}

pub fn parse(body: &[u8]) -> Result<Draft, EventError> {
    let members =
        members(body).map_err(|error| malformed("a structured event must be one JSON object", &error))?;
    read(members.ok_or(EventError::TooLarge { what: "attributes", limit: MAX_ATTRIBUTE_BYTES })?, None)
}

/// For a body that is not labelled as an event: `None` unless it is a JSON object with a `specversion`.
/// `data_type` is the `datacontenttype` of an event that names none.
pub(super) fn parse_if_event(body: &[u8], data_type: Option<&str>) -> Option<Result<Draft, EventError>> {
    let members = members(body).ok()??;
    members.keys().any(|name| name.eq_ignore_ascii_case("specversion")).then(|| read(members, data_type))
}

fn read(mut members: Members, data_type: Option<&str>) -> Result<Draft, EventError> {
    let data = members.remove("data");
    let encoded = members.remove("data_base64").filter(|raw| raw.get() != "null");

    let mut draft = Draft::default();
    // Another version allows other members, so the version is the fault to name first.
    let faults = members.into_iter().filter_map(|(name, raw)| draft.attributes.set_json(&name, raw).err());
    if let Some(fault) = faults.reduce(|first, _| first) {
        if draft.attributes.get("specversion").is_some() {
            check_version(&draft.attributes)?;
        }
        return Err(fault);
    }
    if let Some(kind) = data_type.filter(|_| draft.attributes.get("datacontenttype").is_none()) {
        draft.attributes.set("datacontenttype", kind)?;
    }
    let is_json = declared_form(draft.attributes.get("datacontenttype")) == DataForm::Json;
    // In JSON data, and only there, `null` is a value.
    let data = data.filter(|raw| raw.get() != "null" || (is_json && encoded.is_none()));
    draft.data = match (data, encoded) {
        (None, None) => None,
        (Some(_), Some(_)) => return Err(EventError::invalid("data_base64", "cannot stand beside `data`")),
        (None, Some(raw)) => {
            let text = serde_json::from_str::<String>(raw.get()).ok();
            let bytes = text.and_then(|text| BASE64_STANDARD.decode(text.trim()).ok());
            Some(bytes.ok_or_else(|| EventError::invalid("data_base64", "must be a base64 string"))?.into())
        }
        (Some(raw), None) if !is_json && raw.get().starts_with('"') => {
            let text = serde_json::from_str::<String>(raw.get());
            Some(text.map_err(|_| EventError::invalid("data", "is not valid Unicode"))?.into())
        }
        (Some(raw), None) => {
            if is_json {
                draft.form = DataForm::Json.into();
            }
            Some(Bytes::copy_from_slice(raw.get().as_bytes()))
        }
    };
    Ok(draft)
}

/// Splits a batch into its events, still unparsed. `None` if it has more than `most`.
pub fn split_batch(body: &[u8], most: usize) -> Result<Option<Vec<&RawValue>>, EventError> {
    bounded::items(without_bom(body), most).map_err(|error| malformed("a batch must be a JSON array", &error))
}

fn malformed(expected: &str, error: &serde_json::Error) -> EventError {
    // A type error quotes the input, which may be long or confidential.
    EventError::Malformed(match error.is_data() {
        true => expected.to_owned(),
        false => format!("malformed JSON: {error}"),
    })
}

impl Draft {
    /// The JSON format loses the spaces around JSON data. This puts them back if nothing else differs.
    pub fn keep_spaces_of(&mut self, original: &Event) {
        if let (Some(new), Some(old)) = (&mut self.data, original.data())
            && original.data_form() == DataForm::Json
            && *new == old.trim_ascii()
        {
            *new = old.clone();
        }
    }
}

impl Event {
    pub fn data_form(&self) -> DataForm {
        *self.form.get_or_init(|| {
            let data = self.data.as_deref().unwrap_or_default();
            match declared_form(self.get("datacontenttype")) {
                DataForm::Json if serde_json::from_slice::<&RawValue>(data).is_ok() => DataForm::Json,
                DataForm::Text if str::from_utf8(data).is_ok() => DataForm::Text,
                _ => DataForm::Binary,
            }
        })
    }

    /// The data, unless it is absent, empty, or a JSON object or list. A JSON string is given as its text.
    pub fn unstructured_data(&self) -> Option<Cow<'_, [u8]>> {
        let data = self.data.as_deref().filter(|data| !data.is_empty())?;
        if self.data_form() != DataForm::Json {
            return Some(data.into());
        }
        match data.trim_ascii() {
            [b'{' | b'[', ..] => None,
            json => Some(
                serde_json::from_slice(json).map_or(json.into(), |text: String| text.into_bytes().into()),
            ),
        }
    }

    /// The structured event, to embed in other JSON.
    pub fn to_raw(&self) -> Box<RawValue> {
        serde_json::from_slice(&self.to_structured()).expect("a structured event is JSON")
    }

    /// The member `data` of its structured form. Binary data has none.
    pub fn data_as_json(&self) -> Option<Box<RawValue>> {
        serde_json::from_slice::<std::collections::BTreeMap<String, Box<RawValue>>>(&self.to_structured())
            .ok()?
            .remove("data")
    }

    /// The event as `application/cloudevents+json`.
    pub fn to_structured(&self) -> Vec<u8> {
        let mut body =
            Vec::with_capacity(self.attributes_json().len() + self.data.as_ref().map_or(0, Bytes::len) + 24);
        self.write_structured(&mut body);
        body
    }

    /// The length of [`Self::to_structured`]. For JSON data that needs no copy.
    pub fn structured_len(&self) -> usize {
        match (self.outgoing(), &self.data) {
            (Cow::Borrowed(_), Some(data)) if self.data_form() == DataForm::Json => {
                self.attributes_json().len() + r#","data":"#.len() + data.len()
            }
            _ => self.to_structured().len(),
        }
    }

    pub fn write_structured(&self, body: &mut Vec<u8>) {
        self.write_after(self.outgoing().json(), body);
    }

    /// As [`Self::to_structured`], without the repairs that are made for receivers. Scripts get this.
    /// Any data is its last member, and the number is where the comma before that is.
    pub fn to_structured_as_stored(&self) -> (Vec<u8>, Option<usize>) {
        let mut body = Vec::with_capacity(self.size() + 24);
        self.write_after(self.attributes_json(), &mut body);
        (body, self.data.as_ref().map(|_| self.attributes_json().len() - 1))
    }

    fn write_after(&self, head: &str, body: &mut Vec<u8>) {
        let Some(data) = &self.data else { return body.extend_from_slice(head.as_bytes()) };
        body.extend_from_slice(&head.as_bytes()[..head.len() - 1]);
        match self.data_form() {
            DataForm::Json => {
                body.extend_from_slice(b",\"data\":");
                body.extend_from_slice(data);
            }
            DataForm::Text => {
                body.extend_from_slice(b",\"data\":");
                serde_json::to_writer(&mut *body, &String::from_utf8_lossy(data))
                    .expect("a Vec takes any write");
            }
            DataForm::Binary => {
                body.extend_from_slice(b",\"data_base64\":\"");
                body.extend_from_slice(BASE64_STANDARD.encode(data).as_bytes());
                body.push(b'"');
            }
        }
        body.push(b'}');
    }
}
