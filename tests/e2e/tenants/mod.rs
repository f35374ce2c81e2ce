//! A platform's customers: their rules, keys, events and erasure.

mod audit;
mod confinement;
mod converters;
mod erasure;
mod evidence;
mod keys;
mod lifecycle;
mod limits;
mod plugin_secrets;
mod retention;
mod rules;
mod sealed;
mod search;
mod usage;
mod withholding;

use hub_tests::*;

/// A hub for many tenants, and the platform's own client.
pub struct Platform {
    pub hub: Hub,
    pub manage: Client,
}

impl Platform {
    pub async fn start() -> Self {
        Self::on(Setup::new().await).await
    }

    pub async fn on(setup: Setup) -> Self {
        let hub = setup.multi_tenant().start().await;
        Self { manage: hub.with_key(&hub.setup.key(&["--scope", "manage"]).await), hub }
    }

    pub async fn key(&self, tenant: &str, scopes: &[&str]) -> Client {
        let created =
            self.manage.post("/admin/keys", json!({"tenant": tenant, "scopes": scopes})).await.expect(201);
        self.hub.with_key(created["key"].as_str().unwrap())
    }

    /// Gives the tenant this document, and returns a client that can subscribe and publish.
    pub async fn onboard(&self, tenant: &str, document: Value) -> Client {
        self.put(tenant, document).await;
        self.key(tenant, &["tenant", "producer"]).await
    }

    pub async fn put(&self, tenant: &str, document: Value) -> Value {
        self.manage.put(&format!("/admin/tenants/{tenant}"), &document).await.expect(200)
    }

    pub async fn tenant(&self, tenant: &str) -> Value {
        self.manage.get(&format!("/admin/tenants/{tenant}")).await.expect(200)
    }

    /// Returns how many events it erased.
    pub async fn erase(&self, tenant: &str, what: Value) -> i64 {
        let started = self.manage.post(&format!("/admin/tenants/{tenant}/erasures"), what).await.expect(202);
        self.erased(tenant, &started).await
    }

    pub async fn erased(&self, tenant: &str, started: &Value) -> i64 {
        let path = format!("/admin/tenants/{tenant}/erasures/{}", started["id"].as_str().unwrap());
        eventually("the erasure is done", async || {
            let erasure = self.manage.get(&path).await.expect(200);
            erasure["erased"].as_i64().filter(|_| erasure["status"] == "done")
        })
        .await
    }
}

pub fn with(mut event: Value, members: Value) -> Value {
    event.as_object_mut().unwrap().extend(members.as_object().unwrap().clone());
    event
}

/// The rows of every table, with the text in binary columns made readable.
pub async fn dump(database: &Database) -> String {
    let mut command = postgres_tool("pg_dump");
    command.args(["--data-only", "--dbname", &database.dsn]);
    let dump = run(command).await.unwrap();
    let binary = dump.split("\\\\x").skip(1).map(|rest| {
        let digits = &rest[..rest.find(|c: char| !c.is_ascii_hexdigit()).unwrap_or(rest.len())];
        String::from_utf8_lossy(&hex::decode(digits).unwrap_or_default()).into_owned()
    });
    format!("{dump}{}", String::from_iter(binary))
}

#[track_caller]
pub fn assert_lacks(text: &str, part: &str, place: &str) {
    let line = text.lines().find(|line| line.contains(part));
    assert!(line.is_none(), "`{part}` is in {place}: {:.2000}", line.unwrap_or_default());
}
