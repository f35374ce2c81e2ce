use std::{os::unix::process::CommandExt, path::Path, process::Command};

use hub_tests::*;
use nix::{
    sys::signal::Signal,
    unistd::{User, geteuid},
};

#[tokio::test]
async fn serve_needs_a_schema_that_is_neither_behind_nor_incompatible() {
    let setup = Setup::on(Database::new().await);
    assert_contains(setup.run(&[]).await.unwrap_err(), "run `streaming-hub migrate`");
    assert_eq!(setup.database.count("pg_tables WHERE schemaname = 'public'").await, 0);

    // Only the database's setting, in libpq's form, and several at once.
    let Database { port, name, .. } = &setup.database;
    let dsn = format!("host=127.0.0.1 port={port} user=hub password='database-password' dbname={name}");
    let bare = Setup { env: Default::default(), ..setup.clone() }.with("POSTGRES_DSN", dsn);
    futures_util::future::try_join_all([(); 3].map(|()| bare.run(&["migrate"]))).await.unwrap();
    assert_eq!(setup.database.count("pg_inherits WHERE inhparent = 'event_inbox'::regclass").await, 5);

    // What a later release's migration does.
    let newer = "UPDATE schema_version SET version = version + 1; ALTER TABLE subscriptions ADD later text;
        INSERT INTO _sqlx_migrations SELECT version, 'later', now(), true, '', 0 FROM schema_version";
    setup.database.execute(newer).await;
    bare.run(&["migrate"]).await.unwrap();
    setup.start().await.subscribe(&refusing(), json!({})).await;
    setup.database.execute("UPDATE schema_version SET compatible_from = version").await;
    assert_contains(setup.run(&["serve"]).await.unwrap_err(), "upgrade it");
    assert_contains(bare.run(&["migrate"]).await.unwrap_err(), "upgrade it");
}

fn dev(program: &Path, data: &Path, user: Option<&User>) -> Process {
    let mut command = Command::new(program);
    command
        .args(["dev", "--demo", "--data-dir"])
        .arg(data)
        .envs([SLOW_COMPILER])
        .env("STREAMING_HUB_DEGRADED_LATENCY", "1m")
        .env("STREAMING_HUB_HTTP_LISTEN_ADDR", "127.0.0.1:0");
    user.map(|user| command.uid(user.uid.as_raw()).gid(user.gid.as_raw()).current_dir("/"));
    Process::start(command)
}

async fn dev_shows_the_demo_keeps_its_data_and_leaves_no_process(user: Option<User>) {
    let dir = scratch();
    let (program, data) = (dir.path().join("streaming-hub"), dir.path().join("data"));
    // By another process: a file that this one has open for writing cannot be run by its children.
    assert!(Command::new("cp").arg(binary()).arg(&program).status().unwrap().success());
    std::os::unix::fs::chown(dir.path(), user.as_ref().map(|user| user.uid.as_raw()), None).unwrap();
    let postgres_runs = || data.join("postgres/data/postmaster.pid").exists();

    let mut first = dev(&program, &data, user.as_ref());
    let client = Client::new(&first.started("  URL").await, &first.printed("  API key").await);
    assert_contains(first.printed("signature verified").await, "transaction.posted");
    assert_eq!(client.catalog().await, ["ledger transaction.posted@1", "ledger transaction.posted@2"]);
    let link = first.printed("  Console").await;
    let browser =
        reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    assert!(Reply::to(browser.get(link)).await.headers.contains_key("set-cookie"));
    let kept = client.subscribe(&refusing(), json!({"types": ["never"]})).await;
    assert_contains(dev(&program, &data, user.as_ref()).printed("error:").await, "another `dev` is using");
    first.signal(Signal::SIGINT);
    assert!(first.exit().await.success() && !postgres_runs());
    // The demo's receiver refuses on purpose, and a busy machine may be slow to close.
    let output = first.output();
    let is_expected = |line: &str| line.contains("answered 503") || line.contains("did not stop in time");
    assert!(output.lines().filter(|line| line.contains("WARN")).all(is_expected), "{output}");

    let second = dev(&program, &data, user.as_ref());
    Client::new(&second.started("  URL").await, &client.key).get(&kept.path).await.expect(200);
    second.signal(Signal::SIGKILL);
    until("Postgres follows it", async || !postgres_runs()).await;
}

#[tokio::test]
async fn dev_as_the_current_user() {
    dev_shows_the_demo_keeps_its_data_and_leaves_no_process(None).await;
}

#[tokio::test]
async fn dev_as_an_ordinary_user() {
    let nobody = User::from_name("nobody").unwrap().filter(|_| geteuid().is_root());
    dev_shows_the_demo_keeps_its_data_and_leaves_no_process(nobody).await;
}
