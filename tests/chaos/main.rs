//! Two ingest and two delivery replicas under load and seeded faults. `make chaos` is a long run.

mod check;
mod faults;
mod load;
mod receivers;
mod upgrade;

use check::{Report, Violation};
use faults::World;
use hub_tests::*;
use load::{Load, Stream};
use receivers::Receivers;

const TENANTS: [&str; 2] = ["north", "south"];
const ORDERINGS: [&str; 3] = ["none", "subject", "all"];

/// Waits until the hub says that it has read and sent everything. The verdict does not rest on its word.
/// Each subscription is given with its tenant's key.
async fn wait_for_the_end(
    streams: &[Stream],
    kafka: &KafkaClient,
    hub: &Hub,
    subscriptions: &[(String, Subscription)],
) {
    for stream in streams {
        if let Some(topic) = &stream.topic {
            let sent = Some(stream.events.len() as i64);
            patiently_until("Kafka is read to its end", async || {
                kafka.committed("streaming-hub.local", topic) >= sent
            })
            .await;
        }
    }
    for (key, subscription) in subscriptions {
        let client = hub.with_key(key);
        // A replica answers 503 while it starts afresh after the last fault.
        let health = format!("{}/health", subscription.path);
        patiently_until("the backlog is gone", async || client.get(&health).await.body["backlog"] == 0).await;
    }
}

/// `sabotage` is SQL that breaks the hub from underneath.
async fn run(seed: u64, faults: usize, sabotage: &str) -> Report {
    let mut world = World::start(sabotage).await;
    let (receivers, mut tenants, mut subscriptions) = (Receivers::start().await, Vec::new(), Vec::new());
    for tenant in TENANTS {
        let client = world.any_replica().tenant(tenant).await;
        let formats = if tenant == TENANTS[0] { &["binary"][..] } else { &["binary", "batch"] };
        for (ordering, format) in
            formats.iter().flat_map(|format| ORDERINGS.map(|ordering| (ordering, format)))
        {
            subscriptions
                .push((client.key.clone(), receivers.subscribe(&client, tenant, ordering, format).await));
        }
        tenants.push((tenant, client.key));
    }

    let (kafka, notices) = (KafkaClient::clone(&world.kafka), world.notices.clone());
    let load = Load { kafka: &kafka, notices: &notices, seed };
    let disturb = async {
        patiently_until("the load flows", async || receivers.accepted() > 600).await;
        world.disturb(&receivers, seed, faults).await;
        notices.is_over.set(true);
    };
    let (streams, ()) = tokio::join!(load.run(&tenants), disturb);

    wait_for_the_end(&streams, &kafka, world.any_replica(), &subscriptions).await;
    let (hub, inboxes) = (world.any_replica(), receivers.finish());
    let mut report = check::check(&streams, &inboxes);
    patiently_until("the usage has caught up", async || hub.setup.database.count("usage_deltas").await == 0)
        .await;
    for (tenant, key) in &tenants {
        check::check_usage(
            &mut report,
            &streams,
            &inboxes,
            tenant,
            hub.with_key(key).usage("/v1/usage?").await,
        );
    }
    println!("seed {seed}, faults {:?}\n{report}", world.tally);
    report
}

#[tokio::test(flavor = "multi_thread")]
async fn nothing_is_lost_altered_leaked_or_reordered_under_faults() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.trim().parse().expect(name));
    let report =
        run(number("CHAOS_SEED", 1), number("CHAOS_FAULTS", faults::KINDS.len() as u64) as usize, "").await;
    assert!(report.events > 0 && report.violations.is_empty(), "{report}");
}

#[tokio::test(flavor = "multi_thread")]
async fn the_checker_catches_a_hub_that_is_broken_on_purpose() {
    // A sealed row cannot be altered, so it is replaced with one that is not sealed.
    let sabotage = r#"
        CREATE FUNCTION spoil_event() RETURNS trigger LANGUAGE plpgsql AS $$
        DECLARE
            key    uuid := NEW.key;
            tenant text := NEW.tenant;
            id     text := (SELECT n FROM unnest('{north-http-3,north-http-5,north-http-60}'::text[]) n WHERE HAS_ID);
        BEGIN
            IF id = 'north-http-3' THEN
                RETURN NULL;
            ELSIF id IS NOT NULL THEN
                NEW.sealed := NULL;
                NEW.data := '{"amount": "0"}';
                NEW.attributes := json_build_object('specversion', '1.0', 'id', id, 'source', 's', 'type', 't', 'tenantid', tenant);
                NEW.attributes := replace(NEW.attributes, 'north', CASE id WHEN 'north-http-60' THEN 'south' ELSE 'north' END);
            END IF;
            RETURN NEW;
        END $$;
        CREATE TRIGGER spoil BEFORE INSERT ON event_inbox FOR EACH ROW EXECUTE FUNCTION spoil_event();
        CREATE FUNCTION forget_ordering() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            NEW.document := replace(NEW.document, '"ordering":"subject"', '"ordering":"none"');
            RETURN NEW;
        END $$;
        CREATE TRIGGER spoil BEFORE INSERT ON subscriptions FOR EACH ROW EXECUTE FUNCTION forget_ordering();"#;
    let report = run(1, 0, &sabotage.replace("HAS_ID", &has_id("n"))).await;
    for (kind, event) in [
        (Violation::Lost, "north-http-3"),
        (Violation::Altered, "north-http-5"),
        (Violation::Foreign, "south-http-60"),
        (Violation::Reordered, ""),
        (Violation::Miscounted, ""),
    ] {
        assert!(
            report.violations.iter().any(|(found, _, id)| *found == kind && id.starts_with(event)),
            "no {kind:?}: {report}"
        );
    }
}
