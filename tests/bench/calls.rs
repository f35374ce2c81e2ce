//! What plugins cost: one call by itself, and a chain on every delivery.

use std::process::Command;

use hub_tests::{Value, binary, json, plugins, repository, run, scratch};

use crate::{
    Bench,
    event::{DATA_BYTES, Sample},
    report::median,
    rig::{Plan, Rig},
};

const CALLS: usize = 20_000;

pub fn filter() -> Value {
    json!({"all": [{"pointer": "/amount", "gte": "1000.00"}]})
}

impl Bench {
    pub async fn calls(&mut self) {
        let dir = scratch();
        let event = dir.path().join("event.json");
        std::fs::write(&event, Sample::of_size(DATA_BYTES).structured()).unwrap();
        for (name, wasm, config, limit) in [
            ("nothing", plugins::built(&repository().join("tests/bench/nothing")), json!({}), 25.0),
            ("json-filter", plugins::bundled("json-filter"), filter(), 60.0),
        ] {
            let plugin = async |arguments: &[&str]| -> Value {
                let mut command = Command::new(binary());
                command.env_clear().arg("plugin").args(arguments).arg(&wasm).arg("--event").arg(&event);
                command.args(["--config", &config.to_string()]);
                serde_json::from_str(&run(command).await.unwrap()).unwrap()
            };
            let trial = plugin(&["run"]).await;
            assert_eq!(trial["result"], true, "{trial}");
            let mut runs = Vec::new();
            for _ in 0..self.options.runs {
                runs.push(plugin(&["bench", "--calls", &self.sized(CALLS).to_string()]).await);
            }
            let micros = median(&runs, |run| run["microseconds_per_call"].as_f64().unwrap());
            self.report.at_most(
                &format!("calls: {name}"),
                micros,
                limit,
                "µs",
                format!("fuel: {}", trial["fuel"]),
            );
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
        let mut redacted = load.sample.data.clone();
        redacted.as_object_mut().unwrap().remove("description");
        for operation in redacted["operations"].as_array_mut().unwrap() {
            operation.as_object_mut().unwrap().remove("balance");
        }
        rig.subscribe(1, chain, &redacted).await;
        self.against_one("plugins", &rig, &load, 0.5).await;
    }
}
