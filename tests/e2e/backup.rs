//! The backup and restore commands of the operator's guide, run as they are written there.

use hub_tests::*;

/// The shell blocks of the guide's section on backups, in order.
fn commands() -> Vec<String> {
    let guide = std::fs::read_to_string(repository().join("docs/operations.md")).unwrap();
    let section = guide.split("\n## ").find(|section| section.starts_with("Backup")).unwrap();
    section.split("```sh\n").skip(1).map(|block| block.split("```").next().unwrap().to_owned()).collect()
}

#[tokio::test]
async fn the_guides_commands_put_a_backup_in_place_under_a_running_hub() {
    let (cluster, dir, receiver) = (Cluster::start(&["fsync=off"]), scratch(), Receiver::start().await);
    let server = cluster.existing("postgres");
    server.execute("CREATE ROLE operator LOGIN CREATEDB PASSWORD 'pw'").await;
    server.execute("CREATE DATABASE hub OWNER operator").await;
    let dsn = format!("postgres://operator:pw@127.0.0.1:{}/hub", server.port);
    let setup = Setup::on(Database { dsn, ..cluster.existing("hub") }).migrated().await;
    let shell = async |script: &str, revoked: &str| {
        let mut command = setup.command_of("/bin/sh".as_ref(), &["-ec", script]);
        let path = [postgres_programs().unwrap(), binary().with_file_name(""), "/usr/bin".into()];
        command
            .current_dir(dir.path())
            .env("PATH", std::env::join_paths(path).unwrap())
            .env("KEY_ID", revoked);
        command.envs([("PGHOST", "127.0.0.1"), ("PGUSER", "operator"), ("PGPASSWORD", "pw")]);
        command.env("PGPORT", server.port.to_string());
        run(command).await.unwrap();
    };
    let [back_up, restore, revoke, switch] = &commands()[..] else { panic!("the guide's blocks changed") };

    let leaked = setup.key(&["--scope", "tenant"]).await;
    let leaked_id = setup.database.text("SELECT id FROM api_keys").await;
    let hub = setup.start().await;
    let subscription = hub.subscribe(&receiver.url, json!({"delivery": {"ordering": "all"}})).await;
    hub.publish([event("sent")]).await;
    hub.settled(&subscription, "delivered", 1).await;
    hub.act(&subscription, "pause").await;
    hub.publish([event("waiting")]).await;
    shell(back_up, "").await;
    hub.publish([event("later")]).await;
    setup.run(&["keys", "revoke", &leaked_id]).await.unwrap();

    for script in [restore, revoke, switch] {
        shell(script, &leaked_id).await;
    }
    hub.process.printed("started afresh").await;
    hub.with_key(&leaked).get("/v1/subscriptions").await.expect(401);
    // The producer sends again from before the backup.
    let receipt = hub.publish(["waiting", "later"].map(event)).await;
    assert_eq!(receipt, json!({"accepted": 1, "duplicates": 1, "conflicts": 0}));
    hub.act(&subscription, "resume").await;
    assert!(receiver.events(3).await.iter().all(|request| request.is_signed_by(&subscription.secret)));
    assert_eq!(receiver.ids(), ["sent", "waiting", "later"]);
    let replaced = server.text("SELECT datname FROM pg_database WHERE datname ~ 'replaced'").await;
    assert_eq!(cluster.existing(&replaced).count("event_inbox").await, 3);

    // They work a second time too.
    for script in [restore, switch] {
        shell(script, "").await;
    }
    assert_eq!(setup.database.count("event_inbox").await, 2);
}
