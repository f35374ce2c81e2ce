//! The values of each recorded release.

use hub_tests::*;

use crate::{command, release::chart};

#[tokio::test]
async fn a_releases_values_still_render_in_both_modes() {
    let fixtures = std::fs::read_dir(repository().join("tests/release")).unwrap();
    let values: Vec<_> = fixtures
        .map(|entry| entry.unwrap().path().join("values.yaml"))
        .filter(|file| file.exists())
        .collect();
    assert!(!values.is_empty());
    for file in values {
        for (mode, deployments) in [("all", 1), ("split", 2)] {
            let mut helm = command("helm");
            helm.arg("template").arg(chart()).arg("--values").arg(&file);
            for value in [&format!("mode={mode}"), "useExistingSecret=true", "existingSecretName=hub"] {
                helm.args(["--set", &format!("streamingHub.{value}")]);
            }
            assert_eq!(run(helm).await.unwrap().matches("\nkind: Deployment\n").count(), deployments);
        }
    }
}
