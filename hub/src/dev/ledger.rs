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
use serde_json::json;
use uuid::Uuid;

use crate::tenant::TenantId;

pub const TOPIC: &str = "lerian.streaming.ledger";
pub const SOURCE: &str = "ledger";
const ACCOUNTS: [&str; 4] = ["@operations", "@fees", "@settlement", "@payroll"];

pub fn manifest() -> serde_json::Value {
    let posted = json!({"resourceType": "transaction", "eventType": "posted", "description": "A transaction was recorded"});
    json!({"version": "1.0.0", "publisher": {"source": SOURCE}, "topic": TOPIC, "events": [posted]})
}

/// Posts a transaction every second, for ever. Every third is 1,000 or more.
pub async fn produce(brokers: &str, tenant: &TenantId) -> Result<()> {
    let producer: FutureProducer =
        ClientConfig::new().set("bootstrap.servers", brokers).set("compression.type", "lz4").create()?;
    for number in 0usize.. {
        let units =
            if number.is_multiple_of(3) { fastrand::u32(1000..20_000) } else { fastrand::u32(1..1000) };
        let id = Uuid::new_v4().to_string();
        let data = json!({
            "id": id,
            "amount": format!("{units}.{:02}", fastrand::u8(..100)),
            "assetCode": "BRL",
            "description": format!("Transfer {}", number + 1),
            "source": [ACCOUNTS[number % 4]],
            "destination": [ACCOUNTS[(number + 1) % 4]],
        });
        let event = EventBuilderV10::new()
            .id(Uuid::new_v4().to_string())
            .source(SOURCE)
            .ty("studio.lerian.ledger.transaction.posted")
            .subject(id)
            .time(Utc::now())
            .extension("resourcetype", "transaction")
            .extension("eventtype", "posted")
            .extension("number", (number + 1).to_string())
            .extension("schemaversion", "1.0.0")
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
