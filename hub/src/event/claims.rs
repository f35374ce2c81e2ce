//! Reads what a body that is no valid event says of itself, so that an erasure can find it.

use std::fmt;

use serde::de::{Deserializer, MapAccess, Visitor};

use super::bounded::Members;

/// The members of each event in a batch, or of one event as far as its JSON is sound.
pub fn events_in(body: &[u8]) -> Vec<Members<'_>> {
    serde_json::from_slice(body).unwrap_or_else(|_| {
        let mut members = Members::new();
        let _ = serde_json::Deserializer::from_slice(body).deserialize_map(UntilFault(&mut members));
        vec![members]
    })
}

/// An attribute's text, if all the events have the same.
pub fn shared_by(events: &[Members], attribute: &str) -> Option<String> {
    let mut texts = events.iter().map(|members| {
        let (_, raw) = members.iter().find(|(name, _)| name.eq_ignore_ascii_case(attribute))?;
        serde_json::from_str::<String>(raw.get()).ok()
    });
    let first = texts.next()?;
    texts.all(|text| text == first).then_some(first)?
}

struct UntilFault<'m, 'a>(&'m mut Members<'a>);

impl<'a> Visitor<'a> for UntilFault<'_, 'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some((name, value)) = map.next_entry()? {
            self.0.insert(name, value);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_or_a_broken_event_still_names_its_subject() {
        for (body, expected) in [
            (r#"{"subject": "a", "data": {"cut": "#, Some("a")),
            (r#"[{"subject": "a"}, {"Subject": "a"}]"#, Some("a")),
            (r#"[{"subject": "a"}, {"subject": "b"}]"#, None),
            ("[]", None),
            ("subject", None),
        ] {
            assert_eq!(shared_by(&events_in(body.as_bytes()), "subject").as_deref(), expected, "{body}");
        }
    }
}
