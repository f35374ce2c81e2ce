//! What plugins cost: one call by itself, and a chain on every delivery.

use std::process::Command;

use hub_tests::{Value, code_dir, json, plugins, repository, run, scratch};

use crate::{
    Bench,
    event::{DATA_BYTES, Sample},
    report::median,
    rig::{PROGRAM, Plan, Rig},
    scripts::{MATCH, least},
};

const CALLS: usize = 20_000;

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

impl Bench {
    pub async fn calls(&mut self) {
        let dir = scratch();
        let (event, script) = (dir.path().join("event.json"), dir.path().join("match.js"));
        std::fs::write(&event, Sample::of_size(DATA_BYTES).structured()).unwrap();
        std::fs::write(&script, MATCH).unwrap();
        let mut previous = 0.0;
        for (name, file, config, limit) in [
            ("nothing", plugins::built(&repository().join("tests/bench/nothing")), json!({}), Some(25.0)),
            ("json-filter", plugins::bundled("json-filter"), filter(), Some(60.0)),
            ("a script", script, least(), None),
        ] {
            let plugin = async |arguments: &[&str]| -> Value {
                let mut command = Command::new(PROGRAM.get());
                command.env_clear().arg("plugin").args(arguments).arg(&file).arg("--event").arg(&event);
                command.env("STREAMING_HUB_PLUGIN_DIR", plugins::engine_dir());
                command
                    .env("STREAMING_HUB_PLUGIN_CODE_DIR", code_dir())
                    .args(["--config", &config.to_string()]);
                serde_json::from_str(&run(command).await.unwrap()).unwrap()
            };
            let trial = plugin(&["run"]).await;
            assert_eq!(trial["result"], true, "{trial}");
            let mut runs = Vec::new();
            for _ in 0..self.options.runs {
                runs.push(plugin(&["bench", "--calls", &self.sized(CALLS).to_string()]).await);
            }
            let micros = median(&runs, |run| run["microseconds_per_call"].as_f64().unwrap());
            // A script may cost five times what `json-filter` does.
            let (limit, fuel) = (limit.unwrap_or(5.0 * previous), format!("fuel: {}", trial["fuel"]));
            self.report.at_most(&format!("calls: {name}"), micros, limit, "µs", fuel);
            previous = micros;
        }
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
