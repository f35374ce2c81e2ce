//! The events that are published. They differ only in their `id`, which holds a number.

use hub_tests::{Value, json};

pub const DATA_BYTES: usize = 1024;

const ID_DIGITS: usize = 10;

#[derive(Clone)]
pub struct Sample {
    pub attributes: Value,
    pub data: Value,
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
        Self { attributes, data }
    }

    /// With the data last, as the hub sends it.
    pub fn structured(&self) -> String {
        let attributes = self.attributes.to_string();
        format!(r#"{},"data":{}}}"#, &attributes[..attributes.len() - 1], self.data)
    }
}

pub fn id(number: usize) -> String {
    format!("evt-{number:0ID_DIGITS$}")
}

/// Where the event's number is in a message.
pub fn digits(message: &[u8]) -> Option<std::ops::Range<usize>> {
    const BEFORE: &[u8] = br#""id":"evt-"#;
    let start = message.windows(BEFORE.len()).position(|window| window == BEFORE)? + BEFORE.len();
    Some(start..start + ID_DIGITS)
}

pub fn number(message: &[u8]) -> Option<usize> {
    str::from_utf8(message.get(digits(message)?)?).ok()?.parse().ok()
}
