//! `export` and `apply`.

use std::path::PathBuf;

use hub_tests::*;
use reqwest::Method;

const CHAT: &str = "http://127.0.0.1:9/hush-path";

struct Project {
    hub: Hub,
    dir: tempfile::TempDir,
}

impl Project {
    /// With a copy of the example.
    async fn new() -> (Self, String) {
        let (hub, dir) = (Setup::new().await.with_javascript().start().await, scratch());
        let example = repository().join("examples/apply");
        std::fs::copy(example.join("large.js"), dir.path().join("large.js")).unwrap();
        (Self { hub, dir }, std::fs::read_to_string(example.join("hub.yaml")).unwrap())
    }

    fn write(&self, text: &str) -> PathBuf {
        let file = self.dir.path().join("hub.yaml");
        std::fs::write(&file, text).unwrap();
        file
    }

    /// Its exit status and all that it printed.
    async fn run(&self, url: &str, token: &str, arguments: &[&str]) -> (i32, String) {
        let mut command = tokio::process::Command::new(binary());
        command.args(arguments).args(["--hub", url]).env_clear().env("STREAMING_HUB_API_KEY", &self.hub.key);
        let output = command.env("LEDGER_TOKEN", token).env("CHAT_URL", CHAT).output().await.unwrap();
        (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    }

    async fn apply(&self, text: &str, options: &[&str]) -> (i32, String) {
        self.run(
            &self.hub.url,
            "hush-token",
            &[&["apply", self.write(text).to_str().unwrap()], options].concat(),
        )
        .await
    }

    /// It moves with every write to a subscription.
    async fn state(&self) -> String {
        let sql = "SELECT concat((SELECT max(revision) FROM subscriptions), ' ', (SELECT max(uploaded_at) FROM plugins))";
        self.hub.setup.database.text(sql).await
    }
}

#[tokio::test]
async fn applying_twice_or_applying_an_export_changes_nothing() {
    let (project, example) = Project::new().await;
    let (hub, nothing) = (&project.hub, (0, "Nothing differs.\n".to_owned()));
    let (status, plan) = project.apply(&example, &["--dry-run"]).await;
    assert!(status == 3 && !plan.contains("hush") && project.state().await == " ", "{plan}");
    assert_contains(&plan, "+ plugin large\n");
    assert_contains(&plan, "match[0].config: {\"least\":1000.10}");

    let (status, done) = project.apply(&example, &[]).await;
    assert_eq!((status, done.matches("secret: whsec_").count()), (0, 2), "{done}");
    let odd = r#"{"name": "twin", "types": ["a,b", "no"], "source": "007", "sink": {"kind": "pull"},
        "match": [{"plugin": "large", "config": { "z": [1e2, "\u00e9: #", "+.inf", "\u001b"], "0o17": "0o17", "least": 123456789012345678901234567890 }}]}"#;
    for _ in 0..2 {
        hub.send(Method::POST, "/v1/subscriptions", "application/json", odd).await.expect(201);
    }
    let signing = json!({"content": "{id}\n{body}", "headers": {"X-Sig": "{signature}"}});
    hub.subscribe(
        &format!("{}/?a=${{B}}&b=$${{C}}", refusing()),
        json!({"sink": {"signature": "custom", "signing": signing, "headers": {"X-Key": "hush"}}}),
    )
    .await;
    let temporary = hub.subscribe_pull(json!({"sink": {"kind": "pull", "expires_after_idle": "1h"}})).await;
    let before = project.state().await;
    assert_eq!(project.apply(&example, &[]).await, nothing);
    assert_eq!(
        project.apply(&format!("\u{feff}{}", example.replace('\n', "\r\n")), &["--dry-run"]).await,
        nothing
    );
    assert_eq!(project.state().await, before);

    // A newer upload leaves the subscriptions with the older one, and so does their export.
    hub.put_script("/v1/plugins/large", "export const match = () => true").await.expect(200);
    let (before, (_, export)) = (project.state().await, project.run(&hub.url, "", &["export"]).await);
    let (export, warnings) = export.split_once("Warning: ").unwrap();
    assert_contains(warnings, "these headers are not exported: authorization");
    assert!(!export.contains("hush") && !export.contains("whsec_"), "{export}");
    let (status, printed) = project.apply(export, &["--prune"]).await;
    assert!(status == 0 && printed.starts_with(&nothing.1), "{printed}");
    assert_contains(printed, "the header authorization is not in the file, and stays");
    assert_eq!(project.state().await, before);

    // What the file leaves out returns to its default, but for a credential and the ordering. Nothing else is deleted.
    let shorter = example
        .replace("    delivery:\n      ordering: all\n      max_in_flight: 8\n", "")
        .replace("      url: ${CHAT_URL}\n", "");
    let (_, done) = project.apply(&shorter, &[]).await;
    assert_eq!(
        done.lines().skip(2).collect::<Vec<_>>(),
        ["~ subscription Large transfers", "    delivery.max_in_flight: 8 -> 32"]
    );
    let rotated =
        project.run(&hub.url, "hush-again", &["apply", project.write(&shorter).to_str().unwrap()]).await;
    assert_eq!(
        rotated,
        (0, "~ subscription Large transfers\n    its headers or credentials differ\n".into())
    );
    assert_eq!(hub.list("/v1/subscriptions?").await.len(), 6);
    assert_eq!(project.apply(&shorter, &["--prune"]).await.1.matches("- subscription").count(), 3);
    assert_eq!(hub.list("/v1/subscriptions?").await.len(), 3);
    hub.get(&temporary.path).await.expect(200);
}

#[tokio::test]
async fn a_fault_anywhere_stops_every_change_and_a_change_made_meanwhile_stays() {
    let (project, example) = Project::new().await;
    let hub = &project.hub;
    for _ in 0..2 {
        hub.subscribe_pull(json!({"name": "twin"})).await;
    }
    let before = project.state().await;
    for (from, to, why) in [
        (
            "secret_url: true",
            "secret_url: true\n      formt: data",
            "subscription Chat: the hub answered 422",
        ),
        ("least: 1000.10", "most: 1", "least is required"),
        ("least: 1000.10", "least: 0012", "a number is not as JSON writes one"),
        ("least: 1000.10", "least: +5511", "a number is not as JSON writes one"),
        ("match:", "transform:", "no transform hook"),
        ("name: Chat", "name: Large transfers", "another in the file has this name"),
        ("name: Chat", "name: twin", "share this name"),
        ("name: Chat", "source: chat", "needs a `name`"),
        ("LEDGER_TOKEN}", "UNSET}", "the variable UNSET is not set"),
        ("      secret_url: true\n", "", "add `secret_url: true`"),
        ("large.js", "absent.js", "cannot read"),
        ("subscriptions:", "subscription:", "`subscription` is unknown"),
        ("[transaction.posted]", "[transaction.posted", "line"),
    ] {
        let (status, printed) = project.apply(&example.replace(from, to), &["--prune"]).await;
        assert!(status == 1 && printed.contains(why) && !printed.contains("hush"), "{to}: {printed}");
    }
    assert_contains(project.apply("plugins:\n", &["--prune"]).await.1, "--prune needs");
    assert_eq!(project.state().await, before);

    // The plan is made, and its first step waits for the lock. Meanwhile someone else changes what it means to.
    let chat = hub.subscribe(&refusing(), json!({"name": "Chat"})).await;
    let lock = hub
        .setup
        .database
        .lock("SELECT pg_advisory_xact_lock(hashtext('streaming-hub plugins'), hashtext('default'))")
        .await;
    let meanwhile = async {
        hub.setup.database.is_held_up().await;
        hub.patch(&chat.path, json!({"source": "theirs"})).await.expect(200);
        drop(lock);
    };
    let ((status, printed), ()) = tokio::join!(project.apply(&example, &[]), meanwhile);
    assert!(
        status == 1 && printed.contains("changed it meanwhile") && printed.contains("secret: whsec_"),
        "{printed}"
    );
    assert_eq!(hub.get(&chat.path).await.body["source"], "theirs");
}

#[tokio::test]
async fn a_file_that_a_program_wrote_applies_to_a_fresh_hub_and_then_changes() {
    let (project, _) = Project::new().await;
    let script = std::fs::read(project.dir.path().join("large.js")).unwrap();
    let digest = format!("sha256:{}", hex::encode(ring::digest::digest(&ring::digest::SHA256, &script)));
    let config = json!({"least": 1, "ids": vec!["12345"; 6000]});
    let oauth2 =
        json!({"token_url": CHAT, "client_id": "a", "client_secret": "b", "params": {"Audience": "x"}});
    let sink = json!({"kind": "webhook", "url": CHAT, "headers": {"X-Gone": null}, "oauth2": oauth2});
    let link = json!({"plugin": "large", "digest": digest, "config": config});
    let subscription = json!({"name": "SMILE", "types": ["*"], "match": [link], "sink": sink});
    let file = json!({"plugins": {"large": "large.js"}, "subscriptions": [subscription]});
    let file = file.to_string().replace("SMILE", r"\ud83d\ude00");
    for file in [file.clone(), file.replace("Audience", "audience")] {
        let (status, printed) = project.apply(&file, &[]).await;
        assert!(status == 0 && printed.contains("subscription 😀"), "{printed}");
    }
    assert_eq!(
        project.hub.list("/v1/subscriptions?").await[0]["sink"]["oauth2"]["params"],
        json!({"audience": "x"})
    );

    // A config may be JSON that few programs can read.
    let odd = r#"{"types": ["*"], "sink": {"kind": "pull"}, "match": [{"plugin": "large", "config": {"least": 1, "a": [1e999, "\ud83d"]}}]}"#;
    let id = project.hub.list("/v1/subscriptions?").await[0]["id"].as_str().unwrap().to_owned();
    for (method, path, body) in [
        (Method::POST, "/v1/subscriptions".to_owned(), odd),
        (Method::PATCH, format!("/v1/subscriptions/{id}"), &odd.replace(r#""sink": {"kind": "pull"},"#, "")),
        (Method::PATCH, format!("/v1/subscriptions/{id}"), r#"{"source": "ledger"}"#),
    ] {
        let reply = project.hub.send(method, &path, "application/json", body.to_owned()).await;
        assert!(reply.text.contains("1e999"), "{}", reply.text);
    }
    assert_eq!(project.apply(&file, &["--dry-run"]).await.0, 3);
}

#[tokio::test]
async fn every_string_is_filled_in_and_a_secret_that_differs_is_an_error() {
    let (project, _) = Project::new().await;
    let secret = |byte: &str| format!("whsec_{}", byte.repeat(32));
    let file = |more: &str| {
        format!(
            r#"
plugins: {{large: large.js}}
subscriptions:
  - name: for ${{LEDGER_TOKEN}}
    types: ["*"]
    transform: [{{plugin: keep, config: {{remove: ["/${{LEDGER_TOKEN}}", "$${{kept}}"]}}}}]
    sink: {{kind: webhook, url: "http://localhost:3000/hook"}}
    {more}"#
        )
    };
    project.hub.put_script("/v1/plugins/keep", "export const transform = (event) => event").await.expect(200);
    let first = file(&format!("secret: {}", secret("A")));
    assert_eq!(project.apply(&first, &[]).await.0, 0);
    let saved = project.hub.list("/v1/subscriptions?").await.remove(0);
    assert_eq!(saved["name"], "for hush-token");
    assert_eq!(saved["transform"][0]["config"], json!({"remove": ["/hush-token", "${kept}"]}));

    let nothing = (0, "Nothing differs.\n".to_owned());
    assert_eq!(project.apply(&first, &[]).await, nothing);
    let (_, export) = project.run(&project.hub.url, "", &["export"]).await;
    assert_eq!(project.apply(&export, &[]).await, nothing, "{export}");

    for (more, why) in [
        (format!("secret: {}", secret("B")), "rotate-secret"),
        ("source: ${UNSET}".into(), "source: the variable UNSET is not set"),
        ("source: ${LEDGER_TOKEN".into(), "never closed"),
    ] {
        let (status, printed) = project.apply(&file(&more), &[]).await;
        assert!(status == 1 && printed.contains(why) && !printed.contains("whsec_"), "{printed}");
    }
}

#[tokio::test]
async fn a_request_plugin_and_its_secret_are_applied_once_and_never_printed() {
    let (project, _) = Project::new().await;
    std::fs::write(project.dir.path().join("api.js"), plugins::example_script("scripts/rest-api.js"))
        .unwrap();
    let file = "plugins: {api: api.js}
subscriptions:
  - name: partner
    types: ['*']
    request: {plugin: api, config: {region: br}, secrets: {key: '${LEDGER_TOKEN}'}}
    response: {plugin: api}
    sink: {kind: webhook, url: 'http://127.0.0.1:9/v2'}
";
    let (status, printed) = project.apply(file, &[]).await;
    assert!(status == 0 && printed.contains("request.plugin") && !printed.contains("hush"), "{printed}");
    let exported = project.run(&project.hub.url, "", &["export"]).await.1;
    assert!(exported.contains("region") && !exported.contains("hush"), "{exported}");
    for same in [file, &exported] {
        assert_eq!(project.apply(same, &["--dry-run"]).await.0, 0);
    }
    assert_contains(
        project.apply(&file.replace("${LEDGER_TOKEN}", "another"), &[]).await.1,
        "credentials differ",
    );
    assert_eq!(
        project
            .apply(&file.replace("region: br", "zone: 1").replace("    response: {plugin: api}\n", ""), &[])
            .await
            .0,
        0
    );
    let saved = project.hub.get("/v1/subscriptions").await.expect(200)["items"][0].take();
    assert_eq!((&saved["request"]["config"], &saved["response"]), (&json!({"zone": 1}), &Value::Null));
}
