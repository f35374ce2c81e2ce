//! Writing scripts: the scaffolds, and TypeScript with a library from npm.

use std::{path::Path, process::Command};

use hub_tests::{plugins::*, *};

#[tokio::test]
async fn each_scaffold_passes_its_test_on_node_and_runs_in_the_sandbox() {
    let outside = scratch();
    for (hook, arguments, pointer, expected) in [
        ("match", &["--event", "event.json", "--config", r#"{"minimum": "1000.00"}"#][..], "", json!(true)),
        ("transform", &["--event", "event.json"], "/summary", json!("2500.00 BRL")),
        ("request", &["--event", "event.json"], "/path", json!("/accounts/acc-7")),
        ("response", &["--event", "event.json", "--response", "response.json"], "", json!("retry")),
        ("validate", &["--manifest", "manifest.json"], "/0/message", json!("describe balance.changed")),
    ] {
        let (dir, mut new, mut test) =
            (outside.path().join(hook), Command::new(binary()), Command::new("node"));
        new.args(["plugin", "new"]).arg(&dir).args(["--hook", hook, "--language", "JS"]);
        assert_contains(run(new).await.unwrap(), "plugin run plugin.js");
        test.args(["--test", "--test-reporter", "tap"]).current_dir(&dir);
        assert_contains(run(test).await.unwrap(), "# pass 1");
        let (succeeded, report) = trial(&dir, Path::new("plugin.js"), arguments);
        assert!(succeeded, "{report}");
        assert_eq!(report["result"].pointer(pointer), Some(&expected));
    }
    let mut check = node_tool("tsc");
    check.args(["--project", "match/jsconfig.json"]).current_dir(outside.path());
    run(check).await.unwrap();
}

#[tokio::test]
async fn the_typescript_example_runs_once_it_is_bundled() {
    let (dir, mut bundle) = (scratch(), node_tool("esbuild"));
    bundle.arg(repository().join("examples/typescript/mask.ts")).current_dir(dir.path());
    bundle.args(["--bundle", "--format=esm", "--outfile=mask.js"]);
    run(bundle).await.unwrap();
    let mut given = event(1);
    given["data"] = json!({"taxId": "123.456.789-09"});
    std::fs::write(dir.path().join("event.json"), given.to_string()).unwrap();
    let arguments = ["--event", "event.json", "--config", r#"{"key": "chave ção"}"#];
    let report = trial(dir.path(), Path::new("mask.js"), &arguments).1;
    let key = ring::hmac::Key::new(ring::hmac::HMAC_SHA256, "chave ção".as_bytes());
    assert_eq!(
        report["result"]["data"]["taxId"],
        hex::encode(ring::hmac::sign(&key, b"123.456.789-09")),
        "{report}"
    );
}
