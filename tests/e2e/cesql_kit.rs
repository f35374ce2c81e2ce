//! The CloudEvents project's CESQL test kit, through the `filter` command. The kit is not part of this
//! repository: it is read from `CESQL_TCK`, or from `../shared/conformance/cesql-tck`, and skipped if absent.

use std::{path::PathBuf, process::Command};

use hub_tests::*;
use yaml_rust2::{Yaml, YamlLoader};

fn to_json(yaml: &Yaml) -> Value {
    match yaml {
        Yaml::Boolean(value) => json!(value),
        Yaml::Integer(value) => json!(value),
        Yaml::String(text) | Yaml::Real(text) => json!(text),
        Yaml::Hash(members) => {
            members.iter().map(|(name, value)| (name.as_str().unwrap(), to_json(value))).collect()
        }
        _ => Value::Null,
    }
}

#[test]
fn every_case_of_the_kit_passes() {
    let usual = || repository().join("../shared/conformance/cesql-tck");
    let kit = std::env::var_os("CESQL_TCK").map_or_else(usual, PathBuf::from);
    let Ok(files) = std::fs::read_dir(&kit) else { return eprintln!("skipped: no {}", kit.display()) };
    let (dir, mut cases) = (scratch(), 0);
    for path in
        files.map(|file| file.unwrap().path()).filter(|path| path.extension() == Some("yaml".as_ref()))
    {
        let suite = YamlLoader::load_from_str(&std::fs::read_to_string(&path).unwrap()).unwrap().remove(0);
        for case in suite["tests"].as_vec().unwrap().iter().map(to_json) {
            let mut event = case.get("event").cloned().unwrap_or_else(|| event("1"));
            for (name, value) in case["eventOverrides"].as_object().into_iter().flatten() {
                event[name] = value.clone();
            }
            let file = dir.path().join("event.json");
            std::fs::write(&file, event.to_string()).unwrap();
            // YAML reads an expression such as `TRUE` as a value.
            let expression = case["expression"].as_str().map_or(case["expression"].to_string(), Into::into);
            let output =
                Command::new(binary()).args(["filter", &expression, "--event"]).arg(file).output().unwrap();
            let report: Value =
                serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{case}: {output:?}"));
            assert_eq!(report["error"], case["error"], "{case}");
            assert_eq!(&report["result"], case.get("result").unwrap_or(&report["result"]), "{case}");
            cases += 1;
        }
    }
    assert_eq!(cases, 275);
}
