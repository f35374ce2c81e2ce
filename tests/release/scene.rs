//! Has a release fill every table and leave jobs in every state, by using it as its users do.

use std::path::{Path, PathBuf};

use axum::{Json, response::IntoResponse};
use hub_tests::*;
use nix::sys::signal::Signal;

use super::{
    fixture::text,
    observe::{send, setup},
};

/// By the database's clock. The first is past the retention horizon at the second.
const WEEKS: [&str; 3] = ["2026-01-07 12:00Z", "2026-01-28 12:00Z", "2026-02-04 12:00Z"];
const DEAD_LETTERS: [&str; 2] = ["lerian.streaming.ledger.dlq", "lerian.streaming.cards.dlq"];

pub struct Scene {
    /// Its client is an admin.
    hub: Hub,
    program: PathBuf,
    north: Client,
    receiver: Receiver,
    /// `scene.json`: what a later reader of the database needs to know.
    notes: Value,
}

/// An event that only the subscription `name` takes. Its id tells the receiver how to answer.
fn of(name: &str, id: &str) -> Value {
    let mut event = about(id);
    event["type"] = name.into();
    event
}

fn answer(got: &Received) -> Answer {
    match got.id().split('-').next().unwrap() {
        "bad" => Answer::Response((axum::http::StatusCode::BAD_GATEWAY, "try later").into_response()),
        "gone" => Answer::Status(410),
        "held" => Answer::Hold,
        _ => Answer::Status(204),
    }
}

async fn key(setup: &Setup, program: &Path, options: &str) -> String {
    let arguments: Vec<_> = ["keys", "create", "--scope"].into_iter().chain(options.split(' ')).collect();
    run(setup.command_of(program, &arguments)).await.unwrap().trim().to_owned()
}

impl Scene {
    /// `plugins` is the folder of the release's bundled plugins. Returns its database, and the notes.
    pub async fn play(program: &Path, plugins: &Path) -> (Database, Value) {
        let serving = |body: Value| move |_: &Received| Answer::Response(Json(body.clone()).into_response());
        let tenants = ["north", "south"].map(|id| json!({"id": id, "name": id, "status": "active"}));
        let manager = Receiver::that(serving(json!(tenants))).await;
        let cards = Receiver::that(serving(sample_manifest("legacy"))).await;
        let kafka = Kafka::start(&[&[TOPIC, "lerian.streaming.cards"], &DEAD_LETTERS[..]].concat());
        let receiver = Receiver::that(answer).await;
        let setup = setup(Database::new().await, &receiver)
            .with_kafka(&kafka)
            .with("MANIFEST_SOURCES", &cards.url)
            .with_plain("MULTI_TENANT_URL", &manager.url);
        run(setup.command_of(program, &["migrate"])).await.unwrap();
        setup.database.set_clock(WEEKS[0]).await;

        let hub = setup.start_program(program, &key(&setup, program, "admin --tenant north").await).await;
        let north = hub.with_key(&key(&setup, program, "tenant,producer --tenant north").await);
        let notes = json!({"receiver": receiver.url, "tenants": {"north": north.key}});
        let mut scene = Self { hub, program: program.to_owned(), north, receiver, notes };
        scene.backlog_of_weeks(&kafka).await;
        scene.failures().await;
        scene.plugins(plugins).await;
        scene.queues().await;
        scene.producer(plugins, &kafka).await;
        scene.second_tenant().await;
        scene.credentials().await;
        scene.tenant_rules().await;
        scene.accounts().await;
        scene.crash().await;
        (setup.database, scene.notes)
    }

    async fn key(&self, options: &str) -> String {
        key(&self.hub.setup, &self.program, options).await
    }

    /// A tenant with rules that have changed, a retention, an erasure and a recovery, and a portal.
    async fn tenant_rules(&mut self) {
        let manage = self.hub.with_key(&self.key("manage").await);
        manage.put("/admin/tenants/west", &json!({"types": ["b.*"]})).await.expect(200);
        let transform = json!([{"plugin": "redact", "config": {"remove": ["/a"]}}]);
        let rules = json!({"types": ["a.*"], "transform": transform, "retention": "1h"});
        manage.put("/admin/tenants/west", &rules).await.expect(200);
        let (west, database) =
            (self.hub.with_key(&self.key("producer --tenant west").await), &self.hub.setup.database);
        west.publish([about("outlived")]).await;
        database.set_clock(&database.text("SELECT hub_now() + interval '2 hours'").await).await;
        until("its retention has come", async || database.count("retention_progress").await == 1).await;
        west.publish([about("erased")]).await;
        manage.post("/admin/tenants/west/erasures", json!({"subject": "erased"})).await.expect(202);
        let erasures = "/admin/tenants/west/erasures?";
        until("the erasure is done", async || manage.list(erasures).await[0]["status"] == "done").await;
        let recovery = json!({"since": "2026-01-01", "tenant": "west"});
        let recovery = manage.post("/admin/recover", recovery).await.expect(202);
        let recovery = format!("/admin/recover/{}", text(&recovery["id"]));
        until("the recovery is done", async || manage.get(&recovery).await.body["status"] == "done").await;
        self.ask("recovery", &manage.key, &recovery);
        manage.post("/admin/tenants/north/portal", json!({})).await.expect(201);
        self.ask("tenant", &manage.key, "/admin/tenants/west");
        self.ask("erasures", &manage.key, erasures);
    }

    /// A delivery whose script and edition are gone, a filter that failed, and the counts and the trail.
    async fn accounts(&mut self) {
        let north = self.north.clone();
        let script = "export const transform = (event) => ({ ...event, data: Date.now() });";
        north.put_script("/v1/plugins/mark", script).await.expect(200);
        let marking = json!({"transform": [{"plugin": "mark"}], "filters": [{"sql": "ABS(rank) > 1"}]});
        let marked = self.subscribe("marked", marking).await;
        let ranked = |rank: &str| {
            let mut event = of("marked", &format!("ranked-{rank}"));
            event["rank"] = rank.into();
            event
        };
        north.publish(["2", "high"].map(ranked)).await;
        north.settled(&marked, "delivered", 1).await;
        north.patch(&marked.path, json!({"transform": []})).await.expect(200);
        north.delete("/v1/plugins/mark").await.expect(204);
        self.ask("marked/sent", &north.key, &format!("{}/deliveries/1/sent", marked.path));
        self.ask("usage", &north.key, "/v1/usage?since=2026-01-01");
        self.ask("audit", &north.key, "/v1/audit?since=2026-01-01");
    }

    /// Notes a request for later readers to make.
    fn ask(&mut self, name: &str, key: &str, path: &str) {
        self.notes["requests"][name] = json!({"key": key, "path": path});
    }

    /// A webhook of north's for the type `name`, with `more` over that.
    async fn subscribe(&mut self, name: &str, more: Value) -> Subscription {
        let sink = match more.pointer("/sink/kind") {
            Some(_) => json!({}),
            None => json!({"kind": "webhook", "url": format!("{}/{name}", self.receiver.url)}),
        };
        let mut document = json!({"name": name, "types": [name]});
        document.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let subscription = self.north.subscribe_sink(sink, document).await;
        self.notes["secrets"][format!("/{name}")] = json!([{"secret": subscription.secret}]);
        for part in ["", "/health", "/deliveries"] {
            self.ask(
                &format!("{name}{part}"),
                &self.north.key.clone(),
                &format!("{}{part}", subscription.path),
            );
        }
        subscription
    }

    async fn paused(&mut self, name: &str, more: Value) -> Subscription {
        let subscription = self.subscribe(name, more).await;
        self.north.act(&subscription, "pause").await;
        subscription
    }

    /// Jobs that expired, and jobs of two weeks with every kind of data, for a webhook, a reader and a replay.
    async fn backlog_of_weeks(&mut self, kafka: &Kafka) {
        let (north, database) = (self.north.clone(), self.hub.setup.database.clone());
        let (types, in_order) = (json!(["transaction.*"]), json!({"ordering": "all", "rate_limit": 5}));
        let sink = json!({"headers": {"X-Token": "a sealed header"}});
        let paused = self.paused("paused", json!({"types": types, "sink": sink, "delivery": in_order})).await;
        let pull = self.subscribe("pull", json!({"types": types, "sink": {"kind": "pull"}})).await;
        north.publish([event("expired")]).await;
        database.set_clock(WEEKS[1]).await;
        north.settled(&pull, "expired", 1).await;
        until("the week is dropped", async || database.count("event_inbox").await == 0).await;
        north.publish(["last-week-1", "last-week-2"].map(event)).await;

        database.set_clock(WEEKS[2]).await;
        let events = [
            r#""id": "exact", "data": {"z": 12345678901234567890.10, "a": "ação"}, "region": "sul", "priority": 3"#,
            r#""id": "text", "datacontenttype": "text/plain", "data": "line\n", "time": "2026-02-04T09:00:00.123-03:00""#,
            r#""id": "bytes", "datacontenttype": "application/octet-stream", "data_base64": "AP8Q""#,
            r#""id": "no-data""#,
        ];
        let whole = |rest| {
            format!(r#"{{"specversion": "1.0", "source": "ledger", "type": "transaction.posted", {rest}}}"#)
        };
        let batch = json!({
            "key": north.key, "method": "POST", "path": "/v1/events", "body": format!("[{}]", events.map(whole).join(",")),
            "headers": {"content-type": "application/cloudevents-batch+json"},
        });
        send(&north, &batch).await.expect(202);
        self.notes["requests"]["duplicates"] = batch;
        kafka.produce([Record::ledger("from-kafka").with("ce-tenantid", "north")]).await;
        north.settled(&paused, "pending", 7).await;

        north.pull(&pull, "").await.expect(200);
        north.post(&format!("{}/ack", pull.path), json!({"sequence": 2})).await.expect(200);
        let id = pull.path.rsplit('/').next().unwrap();
        self.ask("pull/events", &north.key, &format!("/v1/events?subscription={id}"));

        let rotated = north.post(&format!("{}/rotate-secret", paused.path), json!({"overlap": "720h"})).await;
        let rotated = rotated.expect(200);
        let earlier = json!({"secret": paused.secret, "until": rotated["previous_secret_expires_at"]});
        self.notes["secrets"]["/paused"] = json!([{"secret": rotated["secret"]}, earlier]);

        let sink = json!({"format": "binary"});
        let more = json!({"types": types, "sink": sink, "delivery": in_order});
        let replaying = self.paused("replaying", more).await;
        north.post(&format!("{}/replay", replaying.path), json!({"since": "2026-01-01"})).await.expect(202);
    }

    /// Jobs that are retrying, parked behind those and given up, an open breaker, and notices of all that.
    async fn failures(&mut self) {
        let north = self.north.clone();
        let types = ["hub.subscription.failing", "hub.subscription.disabled"];
        let notices = self.paused("notices", json!({"types": types})).await;

        // Its URL is sealed, so a later reader cannot point it at its own receiver. It is sent nothing.
        self.subscribe("query", json!({"sink": {"url": format!("{}/?token=model-made", refusing())}})).await;

        let sink = json!({"format": "binary", "signature": "lerian"});
        let delivery = json!({"ordering": "subject", "retry_schedule": ["24h"]});
        let ordered = self.subscribe("ordered", json!({"sink": sink, "delivery": delivery})).await;
        let stuck = ["bad-first", "parked-second", "parked-third"].map(|id| {
            let mut event = of("ordered", id);
            event["subject"] = "one-account".into();
            event
        });
        north.publish(stuck.into_iter().chain([of("ordered", "another-account")])).await;
        north.settled(&ordered, "retrying", 1).await;
        north.settled(&ordered, "delivered", 1).await;

        let gave_up = self.subscribe("gave-up", json!({"delivery": {"retry_schedule": ["10ms"]}})).await;
        north.publish([of("gave-up", "bad-twice")]).await;
        north.settled(&gave_up, "failed", 1).await;

        let schedule = ["50ms", "50ms", "50ms", "50ms", "24h"];
        let broken = self.subscribe("broken", json!({"delivery": {"retry_schedule": schedule}})).await;
        north.publish((1..=6).map(|n| of("broken", &format!("bad-{n}")))).await;
        until("the breaker opens", async || north.health(&broken).await["breaker"] == "open").await;
        north.settled(&notices, "pending", 2).await;

        let deleted = self.subscribe("deleted", json!({})).await;
        north.delete(&deleted.path).await.expect(204);
    }

    /// A subscription whose plugins are the operator's, and an upload that its name no longer stands for.
    async fn plugins(&mut self, dir: &Path) {
        let (north, admin) = (self.north.clone(), self.hub.client.clone());
        for name in ["redact", "template"] {
            admin
                .put_wasm(&format!("/admin/plugins/{name}"), &dir.join(format!("{name}.wasm")))
                .await
                .expect(200);
        }
        north.upload("mine", &dir.join("json-filter.wasm")).await;
        let document = json!({
            "source": "ledger",
            "filters": [{"any": [{"prefix": {"subject": "br-"}}, {"sql": "EXISTS region AND region <> 'test'"}]}],
            "match": [{"plugin": "mine", "config": {"pointer": "/amount", "gte": "1000.00"}}],
            "transform": [
                {"plugin": "redact", "config": {"mask": ["/payer"]}},
                {"plugin": "template", "config": {"json": {"text": "{{/amount}} from {{/payer}}"}}},
            ],
        });
        let subscription = self.subscribe("plugins", document).await;
        let small_and_large = |round| {
            ["999.99", "1000.00"].map(|amount| {
                let mut event = of("plugins", &format!("br-{round}-{amount}"));
                event["data"] = json!({"amount": amount, "payer": "Ana"});
                event
            })
        };
        north.publish(small_and_large(1)).await;
        north.settled(&subscription, "skipped", 1).await;
        north.settled(&subscription, "delivered", 1).await;
        north.act(&subscription, "pause").await;
        north.publish(small_and_large(2)).await;
        north.upload("mine", &dir.join("redact.wasm")).await;
        self.ask("own plugins", &north.key, "/v1/plugins");
        self.ask("own plugin", &north.key, "/v1/plugins/mine");
        self.ask("operator's plugins", &admin.key, "/admin/plugins");
    }

    /// Each kind of queue. All credentials are dummies, and only SQS is owed anything.
    async fn queues(&mut self) {
        let sqs = json!({
            "kind": "sqs", "region": "sa-east-1", "access_key_id": "AKIADUMMYOFTHETENANT", "secret_access_key": "dummy",
            "queue_url": "https://sqs.sa-east-1.amazonaws.com/222222222222/events.fifo",
        });
        self.paused("sqs", json!({"sink": sqs, "delivery": {"ordering": "all"}})).await;
        self.north.publish([of("sqs", "queued-1"), of("sqs", "queued-2")]).await;
        let role = "arn:aws:iam::222222222222:role/events";
        let bus =
            json!({"kind": "eventbridge", "event_bus": "default", "region": "sa-east-1", "role_arn": role});
        self.subscribe("eventbridge", json!({"sink": bus})).await;
        self.ask("aws-trust", &self.north.key.clone(), "/v1/aws-trust");
        let url = refusing().replace("http://", "amqp://hub:dummy@");
        self.subscribe("rabbitmq", json!({"sink": {"kind": "rabbitmq", "url": url, "exchange": "ledger"}}))
            .await;
    }

    /// A pushed manifest with its validators and a converter, a polled one, a rejected record and dead letters.
    async fn producer(&mut self, plugins: &Path, kafka: &Kafka) {
        let ledger = self.hub.with_key(&self.key("producer --tenant north --source ledger").await);
        let (validator, manifest) = ("/v1/producers/ledger/validator", "/v1/producers/ledger/manifest");
        ledger.put_wasm(validator, &plugins.join("compatibility.wasm")).await.expect(200);
        let validators = "/v1/producers/ledger/validators";
        let second = format!("{validators}/second");
        ledger.put_wasm(&second, &plugins.join("compatibility.wasm")).await.expect(200);
        self.ask("validators", &ledger.key, validators);
        let mut document = sample_manifest("current");
        ledger.put(manifest, &document).await.expect(200);
        let converters = "/v1/producers/ledger/converters";
        let converter = "export const transform = (event) => event;";
        ledger.put_script(&format!("{converters}/transaction.posted/2"), converter).await.expect(200);
        self.ask("converters", &ledger.key, converters);
        self.ask("validator", &ledger.key, validator);
        self.ask("manifest", &ledger.key, manifest);
        for name in ["a manifest that its validator takes", "a manifest that its validator refuses"] {
            self.notes["requests"][name] = json!({
                "key": ledger.key, "method": "PUT", "path": format!("{manifest}?dry_run=true"),
                "headers": {"content-type": "application/json"}, "body": document.to_string(),
            });
            document["events"].as_array_mut().unwrap().remove(0);
        }

        let dead_letters = samples("dead-letters.jsonl");
        let expected =
            [("dead_letters", dead_letters.len() as i64), ("rejected_records", 1), ("manifests", 2)];
        kafka
            .produce(dead_letters.into_iter().chain([Record::ledger("no-type").with("ce-type", Value::Null)]))
            .await;
        for (table, rows) in expected {
            until(&format!("{table} is filled"), async || self.hub.setup.database.count(table).await == rows)
                .await;
        }
        for path in ["/admin/rejected", "/admin/dlq", "/admin/producers"] {
            self.ask(path, &self.hub.key.clone(), path);
        }
        for path in ["/v1/catalog", "/v1/subscriptions"] {
            self.ask(path, &self.north.key.clone(), path);
        }
    }

    /// Its subscription takes every type, and is made with an idempotency key.
    async fn second_tenant(&mut self) {
        let south = self.hub.with_key(&self.key("tenant,producer --tenant south").await);
        let document = json!({"types": ["*"], "sink": {"kind": "webhook", "url": format!("{}/south", self.receiver.url)}});
        let request = json!({
            "key": south.key, "method": "POST", "path": "/v1/subscriptions", "body": document.to_string(),
            "headers": {"content-type": "application/json", "idempotency-key": "once"},
        });
        let created = send(&south, &request).await.expect(201);
        south.post(&format!("/v1/subscriptions/{}/pause", text(&created["id"])), json!({})).await.expect(200);
        south.publish([event("of-the-south")]).await;
        self.notes["requests"]["an idempotent repeat"] = request;
        self.notes["secrets"]["/south"] = json!([{"secret": created["secret"]}]);
        self.notes["tenants"]["south"] = south.key.clone().into();
        self.ask("south's subscriptions", &south.key, "/v1/subscriptions");
    }

    /// A revoked key and a sign-in to the console.
    async fn credentials(&mut self) {
        let revoked = self.key("tenant --tenant north").await;
        let revoke = ["keys", "revoke", revoked.split('_').nth(1).unwrap()];
        run(self.hub.setup.command_of(&self.program, &revoke)).await.unwrap();
        self.ask("a revoked key", &revoked, "/v1/subscriptions");

        self.notes["cookie"] = Browser::signed_in(&self.north).await.cookie.into();
    }

    /// Kills the replica while it holds leases, has a job in flight, has counts to fold, and owes a notice of a
    /// disabled subscription.
    async fn crash(&mut self) {
        let (north, database) = (self.north.clone(), self.hub.setup.database.clone());
        self.subscribe("in-flight", json!({"delivery": {"timeout": "50s"}})).await;
        let disabled = self.paused("disabled", json!({})).await;
        let _no_folding = database.lock("LOCK usage, delivery_counts IN EXCLUSIVE MODE").await;
        north.publish([of("in-flight", "held"), of("disabled", "gone")]).await;
        until("the job is in flight", async || self.receiver.ids().contains(&"held".into())).await;

        let _no_new_events = database.lock("LOCK event_inbox IN EXCLUSIVE MODE").await;
        north.act(&disabled, "resume").await;
        until("the notice waits", async || database.count("notices").await == 1).await;
        self.hub.process.signal(Signal::SIGKILL);
        self.hub.process.exit().await;
        let waiting = "pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        database.execute(&format!("SELECT pg_terminate_backend(pid, 5000) FROM {waiting}")).await;
    }
}
