use proptest::{collection, option, prelude::*};

use super::{kafka::Record, *};
use crate::event::testing::{event, seeded};

fn structured(members: &str) -> Result<Event, EventError> {
    let body =
        format!(r#"{{"specversion":"1.0","id":"1","source":"s","type":"t","tenantid":"a",{members}}}"#);
    json::parse(body.as_bytes())?.admit(None, 64)
}

#[test]
fn json_data_and_typed_extensions_leave_as_they_came() {
    let event = structured(r#""Count":5,"ok":true,"data":{"z": 73786976294838206465,"a":2.50}"#).unwrap();
    let body = String::from_utf8(event.to_structured()).unwrap();
    assert!(body.ends_with(r#""data":{"z": 73786976294838206465,"a":2.50}}"#), "{body}");
    assert!(body.contains(r#""count":5"#) && body.contains(r#""ok":true"#), "{body}");
}

#[test]
fn errors_name_the_attribute() {
    for (members, expected) in [
        (r#""time":"yesterday""#, "`time` must be RFC 3339"),
        (r#""subject":5"#, "`subject` must be a string"),
        (r#""my-ext":"x""#, "`my-ext` is not an attribute name"),
        (r#""ext":{}"#, "`ext` must be a string, a number or a boolean"),
        (r#""subject":"a\nb""#, "`subject` contains a control character"),
        (r#""specversion":"0.3","ext":{}"#, "`specversion` must be 1.0: CloudEvents 0.3 is not supported"),
        (r#""specversion":1.0"#, "`specversion` must be a string"),
        (r#""id":"""#, "`id` is missing"),
        (r#""type":"hub.x""#, "reserved"),
        (r#""data":1,"data_base64":"AA==""#, "cannot stand beside"),
        (r#""data_base64":"!""#, "must be a base64 string"),
        (&format!(r#""data":"{}""#, "x".repeat(63)), "data may be 64 bytes"),
        (&format!(r#""ext":"{}""#, "x".repeat(65_536)), "attributes may be 65536 bytes"),
    ] {
        let error = structured(members).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn versions_have_a_major() {
    for (version, major) in
        [("1", Some(1)), ("v2", Some(2)), ("V3.1.0 ", Some(3)), ("", Some(1)), ("x", None)]
    {
        assert_eq!(major_of(version), major, "{version}");
    }
}

#[test]
fn the_key_separates_its_parts_and_stays_what_stored_events_have() {
    let key = |tenant, source, id| event(&[("tenantid", tenant), ("source", source), ("id", id)]).key();
    assert_ne!(key("a", "bc", "d"), key("a", "b", "cd"));
    assert_ne!(key("a", "b", "c"), key("A", "b", "c"));
    assert_eq!(key("default", "ledger", "1").to_string(), "26bc4856-1525-8364-b0ca-281d5e470ff5");
    let (low, high) = key_range(&TenantId::stored("a"), "c");
    assert!((low..=high).contains(&key("a", "any source", "c")));
    assert!(!(low..=high).contains(&key("b", "any source", "c")));
}

#[test]
fn the_last_of_a_repeated_kafka_header_wins() {
    let headers =
        [("ce-id", Some("1")), ("CE_ID", Some("2")), ("ce-subject", Some("x")), ("ce-subject", None)];
    let headers = headers.map(|(name, value)| (name.to_owned(), value.map(Vec::from))).to_vec();
    let draft = Record { headers, ..Record::default() }.parse().unwrap();
    assert_eq!(draft.attributes.pack().iter().collect::<Vec<_>>(), [("id", "2")]);
}

#[test]
fn a_header_is_unquoted_and_then_percent_decoded_once() {
    let read = |name: &'static str, value: &[u8]| {
        let header = (::http::HeaderName::from_static(name), value.try_into().unwrap());
        let draft = http::parse_binary(&[header].into_iter().collect(), Bytes::new());
        draft.map(|draft| draft.attributes.get(&name[3..]).map(str::to_owned))
    };
    for (typed, expected) in [
        (r#""a b""#, "a b"),
        (r#""a \"b\" \\ %C3%a9""#, r#"a "b" \ é"#),
        ("%22a%22%2541", r#""a"%41"#),
        (r#""a" or "b""#, r#""a" or "b""#),
        (r#""a\""#, r#""a\""#),
        ("100% é", "100% é"),
    ] {
        assert_eq!(read("ce-subject", typed.as_bytes()).unwrap().as_deref(), Some(expected));
    }
    assert_eq!(read("ce-subject", b"\"\"").unwrap(), None);
    assert_eq!(read("ce-id", b"\"\"").unwrap().as_deref(), Some("\"\""));
    for (typed, expected) in [
        (&b"50%de"[..], "is not UTF-8 once its header is percent-decoded: write `%` as `%25`"),
        (b"10%10", "control character once its header is percent-decoded"),
        (b"caf\xe9", "is not UTF-8: percent-encode"),
    ] {
        let error = read("ce-subject", typed).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_kafka_value_is_a_structured_event_only_if_no_header_holds_an_attribute() {
    let whole = r#"{"specversion":"1.0","id":"1","source":"s","type":"t","tenantid":"a","data":"<a/>"}"#;
    let read = |headers: &[(&str, &str)], value: &str| {
        let headers = headers.iter().map(|(name, value)| (name.to_string(), Some(Vec::from(*value))));
        let value = Some(value.to_owned().into());
        Record { headers: headers.collect(), value, ..Record::default() }.parse()?.admit(None, 1024)
    };
    for (kind, data) in
        [(None, r#""<a/>""#), (Some("application/json"), r#""<a/>""#), (Some("text/xml"), "<a/>")]
    {
        let event = read(kind.map(|kind| ("content-type", kind)).as_slice(), whole).unwrap();
        assert_eq!((event.get("datacontenttype"), &event.data().unwrap()[..]), (kind, data.as_bytes()));
    }
    let typed = whole.replace(r#""data""#, r#""datacontenttype":"text/xml","data""#);
    let event = read(&[("content-type", "application/json")], &typed).unwrap();
    assert_eq!(event.get("datacontenttype"), Some("text/xml"));

    for (headers, value, expected) in [
        (&[("ce_tenantid", "b")][..], whole, "`specversion` is missing"),
        (&[], r#"{"order_id": {}}"#, "`specversion` is missing"),
        (&[], "plain", "`specversion` is missing"),
        (&[], r#"{"specversion": "1.0"}"#, "`id` is missing"),
        (&[("content-type", json::BATCH)], "[]", "a record holds one event"),
    ] {
        let error = read(headers, value).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

proptest! {
    #![proptest_config(seeded(512))]

    #[test]
    fn every_binding_returns_the_bytes_it_was_given(
        data in prop_oneof![collection::vec(any::<u8>(), 1..40), r#"\{"a":[0-9]{1,30}\}|\PC+"#.prop_map(Vec::from)],
        kind in option::of("application/json|Text/Plain; charset=utf-8|image/png|application/x\\+json"),
        subject in r"\PC{1,20}",
    ) {
        let mut draft = Draft { attributes: Attributes::unpack(event(&[("subject", &subject)]).attributes()), ..Draft::with_data(Some(data.into())) };
        if let Some(kind) = kind {
            draft.attributes.set("datacontenttype", kind).unwrap();
        }
        let sent = draft.admit(None, 1024).unwrap();
        let mut headers = ::http::HeaderMap::new();
        sent.write_binary_headers(&mut headers).unwrap();
        let binary = http::parse_binary(&headers, sent.data.clone().unwrap()).unwrap();
        let structured = json::parse(&sent.to_structured()).unwrap();
        for back in [binary, structured] {
            prop_assert_eq!(back.data.as_ref(), sent.data());
            prop_assert_eq!(back.attributes.get("subject"), Some(subject.as_str()));
        }
        let stored = Event::from_stored(sent.tenant.clone(), sent.attributes_json(), sent.data.clone()).unwrap();
        prop_assert_eq!(stored.to_structured(), sent.to_structured());
    }

    #[test]
    fn a_refusal_is_text_that_postgres_can_store(
        headers in collection::vec(("ce[-_](id|type|\\x00|.{0,4})", option::of(collection::vec(any::<u8>(), 0..6))), 0..6),
    ) {
        let error = Record { headers, ..Record::default() }.parse().and_then(|draft| draft.admit(None, 64));
        prop_assert!(!error.unwrap_err().to_string().contains('\0'));
    }
}

#[test]
fn many_short_attributes_take_about_what_they_took_on_the_wire() {
    let names = Vec::from_iter((0..5000).map(|number| format!("a{number}")));
    let event = super::testing::event(&Vec::from_iter(names.iter().map(|name| (&name[..], "x"))));
    let wire = event.to_structured().len();
    assert!((wire + 4 * names.len()..wire * 3 / 2).contains(&event.size()), "{} for {wire}", event.size());
}

#[test]
fn too_many_parts_are_refused_and_a_fault_after_them_is_still_named() {
    let batch = format!("[{}]", ["{}"; 1001].join(","));
    assert_eq!(json::split_batch(batch.as_bytes(), 1001).unwrap().unwrap().len(), 1001);
    assert!(json::split_batch(batch.as_bytes(), 1000).unwrap().is_none());
    assert!(json::split_batch(&batch.as_bytes()[..batch.len() - 1], 10).is_err());

    let nulls = Vec::from_iter((0..40_000).map(|number| format!(r#""a{number}":null"#))).join(",");
    let refusal = json::parse(format!("{{{nulls}}}").as_bytes()).unwrap_err();
    assert!(matches!(refusal, EventError::TooLarge { what: "attributes", .. }));
}
