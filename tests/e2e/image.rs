//! The image that `make image` built, as its own user.

use std::process::Command;

use hub_tests::*;
use nix::sys::signal::Signal;

/// Buildah runs programs in a container that it has made beforehand.
struct Container(String);

impl Drop for Container {
    fn drop(&mut self) {
        let _ = Command::new("buildah").args(["rm", &self.0]).output();
    }
}

#[tokio::test]
#[ignore = "`make check-image` runs it"]
async fn it_migrates_and_delivers_an_event_through_a_script() {
    let cluster = Cluster::start(&[]);
    let (mut setup, program) = (Setup::on(cluster.database().await), repository().join("scripts/run-image"));
    let is_for_the_tool = |name: &str| {
        ["PATH", "HOME", "IMAGE", "DOCKER", "BUILDAH", "STORAGE"].iter().any(|start| name.starts_with(start))
    };
    for (name, value) in std::env::vars().filter(|(name, _)| is_for_the_tool(name)) {
        setup = setup.with_plain(&name, value);
    }
    let mut container = None;
    if std::env::var("IMAGE_TOOL").unwrap() == "buildah" {
        let mut from = Command::new("buildah");
        from.args(["from", "--pull-never", &std::env::var("IMAGE").unwrap()]);
        setup = setup
            .with_plain("CONTAINER", &container.insert(Container(run(from).await.unwrap().trim().into())).0);
    }

    let user = run(setup.clone().with_plain("PROGRAM", "id").command_of(&program, &["-u"])).await.unwrap();
    assert_eq!(user.trim(), "65532");
    run(setup.command_of(&program, &["migrate"])).await.unwrap();
    let key =
        run(setup.command_of(&program, &["keys", "create", "--scope", "tenant,producer"])).await.unwrap();
    let (mut hub, receiver) = (setup.start_program(&program, key.trim()).await, Receiver::start().await);

    let script = "export const transform = (event) => ({...event, data: {fee: new Decimal('0.1').add('0.2').toString()}})";
    hub.put_script("/v1/plugins/fee", script).await.expect(200);
    hub.subscribe(&receiver.url, json!({"transform": [{"plugin": "fee"}]})).await;
    hub.publish([event(1)]).await;
    assert_eq!(receiver.events(1).await[0].json["data"], json!({"fee": "0.3"}));
    // Buildah kills the hub when it is told to stop, so the status says nothing.
    hub.process.signal(Signal::SIGTERM);
    hub.process.exit().await;
}
