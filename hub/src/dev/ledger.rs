//! Makes up a ledger's events and produces them as a Lerian service does.

use std::time::Duration;

use anyhow::Result;
use chrono::Utc;
use cloudevents::{EventBuilder, EventBuilderV10};
use rdkafka::{
    ClientConfig,
    message::{Header, OwnedHeaders},
    producer::{FutureProducer, FutureRecord},
};
use serde_json::{Value, json};
use uuid::Uuid;

use crate::tenant::TenantId;

pub const TOPIC: &str = "lerian.streaming.ledger";
pub const SOURCE: &str = "ledger";
const ACCOUNTS: [&str; 4] = ["@operations", "@fees", "@settlement", "@payroll"];

/// Its events are of version 2, and this makes version 1 of them.
pub const CONVERTER: &str = r#"export function transform(event) {
  const { money, ...rest } = event.data;
  event.data = { amount: money.value, assetCode: money.asset, ...rest };
  return event;
}
"#;

pub fn manifest() -> Value {
    let text = |description: &str| json!({"type": "string", "description": description});
    let accounts =
        |description: &str| json!({"type": "array", "items": {"type": "string"}, "description": description});
    let (value, asset) = (text("A decimal number, as text"), text("The currency, such as BRL"));
    let entry = |version: &str, description: &str, mut fields: Value, mut example: Value| {
        let required =
            Value::from_iter(fields.as_object().into_iter().flat_map(|fields| fields.keys().cloned()));
        for (name, field, value) in [
            ("id", text("The transaction's id"), json!("0193a7c2-5b1e-7c40-9d2f-6e8a41b07c55")),
            ("description", text("What the payer wrote"), json!("Rent for January")),
            ("source", accounts("The accounts that paid"), json!(["@operations"])),
            ("destination", accounts("The accounts that were paid"), json!(["@settlement"])),
        ] {
            (fields[name], example[name]) = (field, value);
        }
        json!({
            "resourceType": "transaction", "eventType": "posted", "schemaVersion": version, "description": description,
            "schema": {"type": "object", "properties": fields, "required": required}, "examples": [example],
        })
    };
    let money = json!({"type": "object", "properties": {"value": value, "asset": asset}, "description": "What was moved"});
    let events = [
        entry(
            "1.0.0",
            "A transaction was recorded",
            json!({"amount": value, "assetCode": asset}),
            json!({"amount": "1250.00", "assetCode": "BRL"}),
        ),
        entry(
            "2.0.0",
            "A transaction was recorded. Its amount and currency are in money",
            json!({"money": money}),
            json!({"money": {"value": "1250.00", "asset": "BRL"}}),
        ),
    ];
    json!({"version": "1.0.0", "publisher": {"source": SOURCE}, "topic": TOPIC, "events": events})
}

/// Posts a transaction every second, for ever. Every third is 1,000 or more.
pub async fn produce(brokers: &str, tenant: &TenantId, major: u32) -> Result<()> {
    let producer: FutureProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("compression.type", "lz4").create()?;
    for number in 0usize.. {
        let units =
            if number.is_multiple_of(3) { fastrand::u32(1000..20_000) } else { fastrand::u32(1..1000) };
        let id = Uuid::new_v4().to_string();
        let mut data = json!({
            "id": id,
            "description": format!("Transfer {}", number + 1),
            "source": [ACCOUNTS[number % 4]],
            "destination": [ACCOUNTS[(number + 1) % 4]],
        });
        let amount = format!("{units}.{:02}", fastrand::u8(..100));
        match major {
            1 => (data["amount"], data["assetCode"]) = (amount.into(), "BRL".into()),
            _ => data["money"] = json!({"value": amount, "asset": "BRL"}),
        }
        let event = EventBuilderV10::new()
            .id(Uuid::new_v4().to_string())
            .source(SOURCE)
            .ty("studio.lerian.ledger.transaction.posted")
            .subject(id)
            .time(Utc::now())
            .extension("resourcetype", "transaction")
            .extension("eventtype", "posted")
            .extension("number", (number + 1).to_string())
            .extension("schemaversion", format!("{major}.0.0"))
            .extension("tenantid", tenant.as_str())
            .data("application/json", data.clone())
            .build()?;
        let headers = event.iter().fold(OwnedHeaders::new(), |headers, (name, value)| {
            headers.insert(Header { key: &format!("ce-{name}"), value: Some(&value.to_string()) })
        });
        let payload = data.to_string();
        let record = FutureRecord::to(TOPIC).key(tenant.as_str()).headers(headers).payload(&payload);
        producer.send(record, Duration::from_secs(5)).await.map_err(|(error, _)| error)?;
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
    Ok(())
}
