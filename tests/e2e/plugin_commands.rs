//! `plugin new`, `build` and `run`, and the plugins in `examples/`.

use std::{path::Path, process::Command};

use hub_tests::{plugins::*, *};

#[tokio::test]
async fn each_scaffold_passes_its_tests_builds_and_runs_outside_the_checkout() {
    let outside = scratch();
    for (hook, arguments, pointer, expected) in [
        ("match", &["--event", "event.json", "--config", r#"{"minimum": "1000.00"}"#][..], "", json!(true)),
        ("Transform", &["--event", "event.json"], "/summary", json!("2500.00 BRL")),
        ("request", &["--event", "event.json"], "/path", json!("/accounts/acc-7")),
        ("response", &["--event", "event.json", "--response", "response.json"], "", json!("retry")),
        ("validate", &["--manifest", "manifest.json"], "/0/severity", json!("warning")),
    ] {
        let dir = outside.path().join(format!("My {hook}"));
        let new = || {
            let mut command = Command::new(binary());
            command.args(["plugin", "new"]).arg(&dir).args(["--hook", hook]);
            run(command)
        };
        assert_contains(new().await.unwrap(), "plugin build");
        assert_contains(new().await.unwrap_err(), "not empty");

        // With the versions that the other guests use, its dependencies are compiled already.
        std::fs::copy(repository().join("plugins/Cargo.lock"), dir.join("Cargo.lock")).unwrap();
        let mut test = Command::new("cargo");
        test.arg("test").current_dir(&dir).env("CARGO_TARGET_DIR", repository().join("target/guest"));
        assert_contains(run(test).await.unwrap(), "1 passed");
        let (succeeded, report) = trial(&dir, &built(&dir), arguments);
        assert!(succeeded && report["error"].is_null() && report["fuel"].as_u64().unwrap() > 0, "{report}");
        assert_eq!(report["result"].pointer(pointer), Some(&expected));
    }
}

#[test]
fn the_examples_run_and_a_failure_exits_with_its_reason() {
    let samples = repository().join("hub/assets/scaffolds");
    let with = |config| ["--event", "event.json", "--config", config];
    let large = example("large-transfers");
    assert_eq!(trial(&samples, &large, &with(r#"{"minimum": "2500.01"}"#)).1["result"], false);
    let summary = trial(&samples, &example("add-summary"), &with(r#"{"prefix": "Sent "}"#)).1;
    assert_eq!(summary["result"]["summary"], "Sent 2500.00 BRL");

    let dir = scratch();
    let shrunk = dir.path().join("shrunk.json");
    let mut manifest: Value =
        serde_json::from_slice(&std::fs::read(samples.join("manifest.json")).unwrap()).unwrap();
    manifest["events"].as_array_mut().unwrap().pop();
    std::fs::write(&shrunk, manifest.to_string()).unwrap();
    let arguments = ["--manifest", shrunk.to_str().unwrap(), "--previous", "manifest.json"];
    for validator in [example("described-events"), bundled("compatibility")] {
        let (succeeded, report) = trial(&samples, &validator, &arguments);
        assert!(!succeeded && report["result"][0]["severity"] == "error", "{report}");
        assert_contains(&report["result"][0]["message"], "balance.changed");
    }

    for (wasm, arguments, why) in [
        (&*large, &with(r#"{"minimun": 1}"#)[..], "minimun: unknown field, expected"),
        (&large, &with("{"), "--config is not JSON"),
        (&large, &["--event", "manifest.json"], "is not a CloudEvent"),
        (&large, &["--manifest", "manifest.json"], "has only: match"),
        (Path::new("event.json"), &["--event", "event.json"], "SyntaxError"),
        (Path::new("absent.wasm"), &["--event", "event.json"], "cannot read absent.wasm"),
    ] {
        let (succeeded, report) = trial(&samples, wasm, arguments);
        assert!(!succeeded);
        assert_contains(&report["error"], why);
    }
}
