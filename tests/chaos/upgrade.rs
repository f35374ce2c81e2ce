//! Replaces the last release with this build under load, as the operator's guide says to, across a migration that
//! the old replicas cannot run on. `make upgrade` runs it.

use std::path::{Path, PathBuf};

use hub_tests::*;

use crate::{
    ORDERINGS, TENANTS, check,
    load::{Load, Notices, topic},
    receivers::{Mood, Receivers},
    wait_for_the_end,
};

const ROLES: [&str; 4] = ["ingest", "delivery", "ingest", "delivery"];

struct Fleet<'a> {
    setup: Setup,
    replicas: Vec<Hub>,
    notices: &'a Notices,
    receivers: &'a Receivers,
}

impl Fleet<'_> {
    /// Starts a replica of `program` in the place `index`, and then stops the one that was there.
    async fn replace(&mut self, index: usize, program: &Path) {
        let new = self.setup.clone().with("ROLE", ROLES[index]).start_program(program, "").await;
        let mut old = std::mem::replace(&mut self.replicas[index], new);
        self.publish_urls();
        old.stop().await;
        println!("replica {index} ({}) is now {}", ROLES[index], program.display());
    }

    fn publish_urls(&self) {
        let ingesting = self.replicas.iter().zip(ROLES).filter(|(_, role)| *role == "ingest");
        self.notices.ingest_urls.replace(ingesting.map(|(hub, _)| hub.url.clone()).collect());
    }

    async fn deliveries_go_on(&self) {
        for tenant in TENANTS {
            let before = self.receivers.most_accepted(tenant);
            patiently_until("deliveries go on", async || self.receivers.most_accepted(tenant) > before + 50)
                .await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "`make upgrade` runs it"]
async fn an_upgrade_that_stops_the_old_replicas_loses_nothing() {
    let (old, new) = (PathBuf::from(std::env::var_os("RELEASE_HUB").expect("RELEASE_HUB")), binary());
    let kafka = ApacheKafka::start(&TENANTS.map(topic).each_ref().map(String::as_str)).await;
    let setup = Setup::on(Database::new().await).multi_tenant().with_kafka(&kafka);
    let setup = setup.with("SHUTDOWN_TIMEOUT", "5s");
    let old_command = async |arguments: &[&str]| run(setup.command_of(&old, arguments)).await.unwrap();
    old_command(&["migrate"]).await;

    let (receivers, notices) = (Receivers::start().await, Notices::default());
    let mut fleet =
        Fleet { setup: setup.clone(), replicas: Vec::new(), notices: &notices, receivers: &receivers };
    for role in ROLES {
        fleet.replicas.push(setup.clone().with("ROLE", role).start_program(&old, "").await);
    }
    fleet.publish_urls();
    let (mut tenants, mut subscriptions) = (Vec::new(), Vec::new());
    for tenant in TENANTS {
        let key = old_command(&["keys", "create", "--scope", "tenant,producer", "--tenant", tenant]).await;
        let client = fleet.replicas[0].with_key(key.trim());
        for ordering in ORDERINGS {
            subscriptions
                .push((client.key.clone(), receivers.subscribe(&client, tenant, ordering, "binary").await));
        }
        tenants.push((tenant, client.key));
    }

    let load = Load { kafka: &kafka, notices: &notices, seed: 1 };
    let roll = async {
        fleet.deliveries_go_on().await;
        // Some jobs fail first, so that the new version has to retry what the old one began.
        receivers.feel(Mood::Refusing);
        let database = &setup.database;
        patiently_until("jobs wait for a retry", async || database.count("delivery_retries").await > 0).await;
        receivers.feel(Mood::Well);
        run(setup.command_of(&new, &["migrate"])).await.unwrap();

        // The old replicas acknowledge nothing more, and record nothing more.
        let stored =
            async || [database.count("event_inbox").await, database.count("delivery_attempts").await];
        let at_migration = stored().await;
        let old_ingest = fleet.replicas[0].with_key(&tenants[0].1);
        Reply::to(old_ingest.batch([event("after the migration")])).await.expect(503);
        let leases = "replicas WHERE lease_ends_at > now()";
        patiently_until("their leases have lapsed", async || database.count(leases).await == 0).await;
        assert_eq!(stored().await, at_migration);
        assert_contains(run(setup.command_of(&old, &["serve"])).await.unwrap_err(), "upgrade it");

        for index in 0..ROLES.len() {
            fleet.replace(index, &new).await;
        }
        fleet.deliveries_go_on().await;
        notices.is_over.set(true);
    };
    let (streams, ()) = tokio::join!(load.run(&tenants), roll);

    wait_for_the_end(&streams, &kafka, &fleet.replicas[0], &subscriptions).await;
    drop(fleet);
    let report = check::check(&streams, &receivers.finish());
    println!("{report}");
    assert!(report.events > 0 && report.violations.is_empty(), "{report}");
}
