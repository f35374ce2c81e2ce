//! All that a release offered is still offered. `tests/chart` also renders the chart with its values.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use hub_tests::*;
use yaml_rust2::{Yaml, YamlLoader};

use super::{
    compare::{Offer, differences},
    fixture::Fixture,
};

pub const CHART: &str = "charts/streaming-hub-helm";

fn current(file: &str) -> String {
    fs::read_to_string(repository().join(file)).unwrap()
}

/// Each command, such as `keys create`, with its flags as members.
pub async fn commands(program: &Path) -> Value {
    let (mut found, mut waiting) = (json!({}), vec![String::new()]);
    while let Some(name) = waiting.pop() {
        let mut command = Command::new(program);
        command.args(name.split_whitespace()).arg("-h");
        let help = run(command).await.unwrap();
        let section = |heading| {
            let lines = help.lines().skip_while(move |line| *line != heading).skip(1);
            lines.take_while(|line| !line.is_empty()).map(str::split_whitespace)
        };
        let children =
            section("Commands:").filter_map(|mut words| words.next()).filter(|word| *word != "help");
        waiting.extend(children.map(|child| format!("{name} {child}")));
        let flags = section("Options:").flat_map(|words| words.take_while(|word| word.starts_with('-')));
        found[format!("streaming-hub{name}")] =
            flags.map(|flag| (flag.trim_end_matches(','), true)).collect();
    }
    found
}

/// Defaults that the changelog says have changed. They bear only on speed.
const RETUNED: [(&str, &str); 1] = [("STREAMING_HUB_DISPATCH_CLAIM_BATCH", "128")];

/// Each variable on the settings page, with its default.
fn settings(page: &str) -> BTreeMap<&str, &str> {
    let rows = page.lines().filter(|line| line.starts_with("| `"));
    let cells = rows.map(|row| row.split('|').map(|cell| cell.trim().trim_matches('`')).collect::<Vec<_>>());
    cells.map(|cells| (cells[1], cells[2])).collect()
}

/// The names in a chart's values, without the values.
fn names(values: &Yaml) -> Value {
    let members = values.as_hash().into_iter().flatten();
    members.map(|(name, value)| (name.as_str().unwrap(), names(value))).collect()
}

#[tokio::test]
async fn every_route_field_command_and_flag_is_still_offered() {
    let api = Offer::of_api(&Hub::start().await.get("/openapi.json").await.expect(200));
    let commands = commands(&binary()).await;
    for fixture in Fixture::all() {
        fixture.assert_none("the API", &Offer::of_api(&fixture.json("openapi.json")).withdrawn_in(&api));
        fixture.assert_none("the commands", &differences("", &fixture.json("commands.json"), &commands));
    }
}

#[tokio::test]
async fn every_setting_is_still_read_and_keeps_its_default() {
    // Another test keeps this page equal to the code.
    let page = current("docs/settings.md");
    for fixture in Fixture::all() {
        let (recorded, mut setup) = (fixture.text("settings.md"), Setup::new().await);
        let (old, new) = (settings(&recorded), settings(&page));
        assert!(old.contains_key("STREAMING_HUB_ROLE"), "the settings page was not understood");
        let mut kept = old.clone();
        kept.extend(RETUNED);
        fixture.assert_none("the settings", &differences("", &json!(kept), &json!(new)));

        for (name, default) in old {
            setup.env.entry(name.to_owned()).or_insert_with(|| default.to_owned());
        }
        let hub = setup.with_plain("AWS_EC2_METADATA_DISABLED", true).start().await;
        assert_eq!(hub.process.logged("is not a setting"), [] as [Value; 0]);
    }
}

#[test]
fn every_chart_value_is_still_offered() {
    let names_in = |text: String| names(&YamlLoader::load_from_str(&text).unwrap()[0]);
    let values = names_in(current(&format!("{CHART}/values.yaml")));
    let schema = Offer::of_schema(&current(&format!("{CHART}/values.schema.json")).parse().unwrap());
    for fixture in Fixture::all() {
        fixture.assert_none("the values", &differences("", &names_in(fixture.text("values.yaml")), &values));
        let old = Offer::of_schema(&fixture.json("values.schema.json"));
        fixture.assert_none("the values' schema", &old.withdrawn_in(&schema));
    }
}
