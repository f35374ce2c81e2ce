//! What plugins in JavaScript cost.

use std::{path::PathBuf, time::Instant};

use hub_tests::{Value, json};

use crate::{
    Bench,
    calls::redacted,
    rig::{PROGRAM, Plan, Rig},
    spread::by_type,
};

/// These do what `json-filter` and `redact` do in the case `plugins`.
pub const MATCH: &str =
    "export const match = (event, config) => new Decimal(event.data.amount).gte(config.least)";
pub const TRANSFORM: &str = "export function transform(event) {
    delete event.data.description;
    for (const operation of event.data.operations) delete operation.balance;
    return event;
}";

pub fn least() -> Value {
    json!({"least": "1000.00"})
}

/// A `PLUGIN_DIR` with nothing but the JavaScript engine of the build that is being measured.
pub fn engine_dir() -> PathBuf {
    const FILE: &str = "javascript-engine.wasm";
    let program = PROGRAM.get();
    let engine = program.parent().unwrap().with_file_name("plugins").join(FILE);
    assert!(engine.is_file(), "{} is missing", engine.display());

    let dir = program.with_file_name("engine");
    std::fs::create_dir_all(&dir).unwrap();
    std::fs::copy(engine, dir.join(FILE)).unwrap();
    dir
}

/// Returns when the hub has compiled its engine.
pub async fn rig_with_scripts() -> Rig {
    let settings = vec![("PLUGIN_DIR", engine_dir().display().to_string()), ("MAX_PLUGINS", "100000".into())];
    let rig = Rig::start(Plan { settings, ..Plan::default() }).await;
    for (name, script) in [("large", MATCH), ("redact", TRANSFORM)] {
        rig.hub.put_script(&format!("/v1/plugins/{name}"), script).await.expect(200);
    }
    rig
}

impl Bench {
    pub async fn scripts(&mut self) {
        let (load, rig) = (self.load(1), rig_with_scripts().await);
        let chain =
            json!({"match": [{"plugin": "large", "config": least()}], "transform": [{"plugin": "redact"}]});
        rig.subscribe(1, chain, &redacted(&load.sample.data)).await;
        self.against_one("scripts", &rig, &load, 0.6).await;
    }

    pub async fn hooks(&mut self) {
        const HOOKS: &str = "export const transform = (event) => { event.account = event.id; return event }
            export const request = (event) => ({method: 'PUT', headers: {'X-Account': event.id}})
            export const response = ({status}) => status === 409 ? 'delivered' : undefined";
        let (load, link) = (self.load(1), json!({"plugin": "hooks"}));
        let [transforms, hooks] = [rig_with_scripts().await, rig_with_scripts().await];
        for (rig, more) in [
            (&transforms, json!({"transform": [link, link]})),
            (&hooks, json!({"request": link, "response": link})),
        ] {
            rig.hub.put_script("/v1/plugins/hooks", HOOKS).await.expect(200);
            rig.subscribe(1, more, &load.sample.data).await;
        }
        let [transforms, hooks] =
            self.take_turns(async || [transforms.run(&load).await, hooks.run(&load).await]).await;
        self.report.share("hooks", &hooks, ("two transforms", &transforms), 1.0);
    }

    pub async fn many_scripts(&mut self) {
        let (count, rig, mut slowest) = (self.sized(1000), rig_with_scripts().await, 0.0_f64);
        let load = self.load(1).spread("type", count);
        for index in 0..count {
            let (name, started) = (format!("script-{index}"), Instant::now());
            let script = format!("{MATCH} && event.id !== '{name}'");
            rig.hub.put_script(&format!("/v1/plugins/{name}"), &script).await.expect(200);
            slowest = slowest.max(started.elapsed().as_secs_f64() * 1e3);
            let mut document = by_type(index);
            document["match"] = json!([{"plugin": name, "config": least()}]);
            rig.subscribe(1, document, &load.sample.data).await;
        }
        self.report.at_most("many-scripts: the slowest upload", slowest, 1000.0, "ms", String::new());
        self.report.costs("many-scripts", &[rig.run(&load).await]);
    }
}
