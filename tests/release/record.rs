//! The recorder, which `make record-release` runs.

use std::{collections::BTreeSet, path::PathBuf, process::Command};

use hub_tests::*;

use super::{
    fixture::{Fixture, items, members},
    observe::{Observation, observe},
    offered::{CHART, commands},
    scene::Scene,
};

const STATUSES: [&str; 6] = ["delivered", "expired", "failed", "pending", "retrying", "skipped"];

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make record-release` runs it"]
async fn a_release_is_recorded() {
    let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let (revision, program) = (variable("RELEASE"), PathBuf::from(variable("RELEASE_HUB")));
    let fixture = Fixture::of(&revision);
    std::fs::create_dir_all(&fixture.dir).unwrap();

    for path in ["docs/settings.md", &format!("{CHART}/values.yaml"), &format!("{CHART}/values.schema.json")]
    {
        let mut show = Command::new("git");
        show.args(["show", &format!("{revision}:{path}")]).current_dir(repository());
        fixture.write(path.rsplit('/').next().unwrap(), &run(show).await.unwrap());
    }
    fixture.write_json("commands.json", &commands(&program).await);

    let (database, scene) = Scene::play(&program, variable("RELEASE_PLUGINS").as_ref()).await;
    let tables = "SELECT string_agg(relname, ' ') FROM pg_class
                  WHERE relnamespace = 'public'::regnamespace AND relkind IN ('r', 'p') AND NOT relispartition";
    for table in database.text(tables).await.split(' ') {
        assert!(database.count(table).await > 0, "{table} is empty: have scene.rs fill it");
    }
    fixture.dump(&database).await;
    fixture.write_json("scene.json", &scene);

    let Observation { answers, deliveries, hub, .. } = observe(&fixture, &program).await;
    let histories = members(&answers).filter(|(name, _)| name.ends_with("/deliveries"));
    let jobs = histories.flat_map(|(_, answer)| items(&answer["body"]["items"]));
    assert_eq!(jobs.filter_map(|job| job["status"].as_str()).collect::<BTreeSet<_>>(), STATUSES.into());
    fixture.write_json("answers.json", &answers);
    fixture.write_json("deliveries.json", &deliveries);
    fixture.write_json("openapi.json", &hub.get("/openapi.json").await.expect(200));
}
