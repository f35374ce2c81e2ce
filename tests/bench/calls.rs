//! What plugins cost: one call by itself, and a chain on every delivery.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use hub_tests::{Value, code_dir, json, plugins, repository, run, scratch};

use crate::{
    Bench,
    event::{DATA_BYTES, Sample},
    report::median,
    rig::{PROGRAM, Plan, Rig},
    scripts::{MATCH, TRANSFORM, engine_dir, least},
};

/// The one-line match, in a bundle of about 100 KB.
const WITH_LIBRARIES: &str = r#"import _ from "lodash";
    import { sha256, sha512 } from "@noble/hashes/sha2.js";
    import { blake3 } from "@noble/hashes/blake3.js";
    import { keccak_256 } from "@noble/hashes/sha3.js";
    export const hashes = { sha256, sha512, blake3, keccak_256 };
    export const match = (event, config) => new Decimal(_.get(event, "data.amount")).gte(config.least)"#;

/// The defaults of `MAX_EVENT_BYTES` and `PLUGIN_TIMEOUT`.
const LARGEST_DATA_BYTES: usize = 2 << 20;
const TIME_LIMIT_MS: f64 = 1000.0;

pub fn filter() -> Value {
    json!({"all": [{"pointer": "/amount", "gte": "1000.00"}]})
}

/// What the transforms of `plugins` and `scripts` leave of the data.
pub fn redacted(data: &Value) -> Value {
    let mut data = data.clone();
    data.as_object_mut().unwrap().remove("description");
    for operation in data["operations"].as_array_mut().unwrap() {
        operation.as_object_mut().unwrap().remove("balance");
    }
    data
}

/// A plugin with its config.
struct Plugin {
    file: PathBuf,
    config: Value,
}

impl Plugin {
    /// What a `plugin` command prints.
    async fn report(&self, command: &[&str], event: &Path) -> Value {
        let mut hub = Command::new(PROGRAM.get());
        hub.env_clear().env("STREAMING_HUB_PLUGIN_DIR", engine_dir());
        hub.env("STREAMING_HUB_PLUGIN_CODE_DIR", code_dir());
        hub.arg("plugin").args(command).arg(&self.file).arg("--event").arg(event);
        hub.args(["--config", &self.config.to_string()]);
        serde_json::from_str(&run(hub).await.unwrap()).unwrap()
    }
}

impl Bench {
    /// The microseconds of one call of each plugin, and its fuel. The plugins take turns.
    async fn time_calls<const N: usize>(
        &self,
        plugins: [&Plugin; N],
        event: &Path,
        calls: usize,
    ) -> [(f64, String); N] {
        for plugin in plugins {
            let trial = plugin.report(&["run"], event).await;
            assert!(trial["result"] == true || trial["result"].is_object(), "{trial}");
        }
        let calls = self.sized(calls).to_string();
        let mut reports: [Vec<Value>; N] = std::array::from_fn(|_| Vec::new());
        for _ in 0..self.options.runs {
            for (plugin, reports) in plugins.iter().zip(&mut reports) {
                reports.push(plugin.report(&["bench", "--calls", &calls], event).await);
            }
        }
        reports.map(|reports| {
            let micros = median(&reports, |report| report["microseconds_per_call"].as_f64().unwrap());
            (micros, format!("fuel: {}", reports[0]["fuel"]))
        })
    }

    pub async fn calls(&mut self) {
        let dir = scratch();
        let write = |name: &str, text: &str| {
            let path = dir.path().join(name);
            std::fs::write(&path, text).unwrap();
            path
        };
        let nothing = plugins::built(&repository().join("tests/bench/nothing"));
        let nothing = Plugin { file: nothing, config: json!({}) };
        let json_filter = Plugin { file: plugins::bundled("json-filter"), config: filter() };
        let one_line = Plugin { file: write("match.js", MATCH), config: least() };
        let transform = Plugin { file: write("transform.js", TRANSFORM), config: json!({}) };
        let bundle = plugins::bundle(WITH_LIBRARIES).await;
        let bundled = Plugin { file: write("bundle.js", &bundle), config: least() };

        let event = write("usual.json", &Sample::of_size(DATA_BYTES).structured());
        let [empty, filtered, scripted] =
            self.time_calls([&nothing, &json_filter, &one_line], &event, 10_000).await;
        self.report.at_most("calls: nothing", empty.0, 25.0, "µs", empty.1);
        self.report.at_most("calls: json-filter", filtered.0, 60.0, "µs", filtered.1);
        self.report.at_most("calls: a script", scripted.0, 2.0 * filtered.0, "µs", scripted.1);

        let [scripted, with_libraries] = self.time_calls([&one_line, &bundled], &event, 1000).await;
        self.report.at_most("calls: a bundle", with_libraries.0, 3.0 * scripted.0, "µs", with_libraries.1);
        self.report.note(format!("{} KB", bundle.len() / 1000));

        let event = write("large.json", &Sample::of_records(100_000).structured());
        let [filtered, scripted] = self.time_calls([&json_filter, &one_line], &event, 2000).await;
        self.report.at_most("calls: a script, on 100 KB", scripted.0, 2.0 * filtered.0, "µs", scripted.1);
        self.report.note(format!("json-filter: {:.1} µs", filtered.0));

        let event = write("largest.json", &Sample::of_records(LARGEST_DATA_BYTES).structured());
        let [(micros, fuel)] = self.time_calls([&transform], &event, 5).await;
        self.report.at_most("calls: a transform, on 2 MiB", micros / 1000.0, TIME_LIMIT_MS / 4.0, "ms", fuel);
    }

    pub async fn plugins(&mut self) {
        let load = self.load(1);
        let rig = Rig::start(Plan::default()).await;
        for name in ["json-filter", "redact"] {
            rig.hub.upload(name, &plugins::bundled(name)).await;
        }
        let chain = json!({
            "match": [{"plugin": "json-filter", "config": filter()}],
            "transform": [{"plugin": "redact", "config": {"remove": ["/description", "/operations/*/balance"]}}],
        });
        rig.subscribe(1, chain, &redacted(&load.sample.data)).await;
        self.against_one("plugins", &rig, &load, 0.5).await;
    }
}
