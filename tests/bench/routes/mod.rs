//! The case that times every route, page and command, on a small hub and on a large one.

mod tour;
mod visitor;

use hub_tests::{Receiver, json};

use self::visitor::{Times, Visitor};
use crate::{
    Bench,
    platform::SLOWEST_MS,
    scripts::{TRANSFORM, rig_with_scripts},
    spread::by_type,
    table::table,
};

/// `COUNT` events with one job each. Every fifth is in the newest lane, where one job in a thousand has failed, and
/// the other lanes share the rest. Keys and jobs are written in order, which is many times faster.
const HISTORY: &str = r#"
    CREATE TEMPORARY TABLE made AS
    WITH known AS (SELECT array_agg(lane ORDER BY lane DESC) AS lanes, count(*) AS count FROM lanes),
    spread AS (
        SELECT n, CASE WHEN n % 5 = 0 THEN 1 ELSE 2 + n % ((SELECT count FROM known) - 1) END AS place
        FROM generate_series(0::bigint, COUNT - 1) n)
    SELECT n, place, lane, row_number() OVER (PARTITION BY lane ORDER BY n) AS sequence,
        (lpad(to_hex(n * ((1::bigint << 48) / COUNT)), 12, '0') || repeat('0', 20))::uuid AS key,
        now() - (COUNT - n) * interval '1 microsecond' AS at
    FROM spread JOIN unnest((SELECT lanes FROM known)) WITH ORDINALITY l (lane, place) USING (place);

    INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes)
    SELECT key, at, (SELECT week_of(now())), 0, 'default',
        '{"id":"' || n || '","source":"ledger","specversion":"1.0","subject":"' || n % 100000
            || CASE place WHEN 1 THEN '","type":"transaction.posted"}' ELSE '","type":"other"}' END
    FROM made ORDER BY n;
    INSERT INTO delivery_jobs SELECT lane, sequence, at, key, (SELECT week_of(now())), 200 FROM made;
    INSERT INTO delivery_attempts (lane, sequence, at, week, duration_ms, outcome)
    SELECT lane, sequence, at, (SELECT week_of(now())), 1, CASE WHEN n % 5000 = 0 THEN 3 ELSE 1 END FROM made;
    INSERT INTO delivery_failures (lane, sequence, expired) SELECT lane, sequence, false FROM made WHERE n % 5000 = 0;
    INSERT INTO lane_weeks SELECT lane, 1, week_of(now()) FROM lanes;

    WITH tails AS (SELECT lane, max(sequence) AS jobs FROM made GROUP BY lane),
    moved AS (UPDATE lane_tails t SET tail = jobs, week = week_of(now()) FROM tails WHERE t.lane = tails.lane)
    UPDATE lanes l SET cursor = jobs FROM tails WHERE l.lane = tails.lane"#;

const DEAD_LETTER: &str = r#"
    INSERT INTO dead_letters (fingerprint, topic, partition, "offset", headers, value)
    VALUES (sha256('a'), 'dlq', 0, 0, '[]', 'a')"#;

impl Bench {
    pub async fn routes(&mut self) {
        let small = self.tour_of(10, 1000).await;
        let large = self.tour_of(self.sized(10_000), self.sized(5_000_000)).await;

        let mut ranked = Vec::from_iter(large.iter().map(|(name, time)| (name, *time, small[name])));
        ranked.sort_by(|one, other| other.1.total_cmp(&one.1));
        for (rank, (name, large, small)) in ranked.iter().enumerate() {
            if rank == 0 || *large > SLOWEST_MS {
                let beside = format!("a small hub: {small:.1} ms");
                self.report.at_most(&format!("routes: {name}"), *large, SLOWEST_MS, "ms", beside);
            }
        }
        let row = |(name, large, small): (&String, _, _)| {
            [name.clone(), format!("{small:.1}"), format!("{large:.1}")]
        };
        table(["routes", "small, ms", "large, ms"], &Vec::from_iter(ranked.into_iter().map(row)));
    }

    async fn tour_of(&self, subscriptions: usize, events: usize) -> Times {
        let (mut rig, receiver) = (rig_with_scripts().await, Receiver::start().await);
        rig.subscribe_each(&rig.hub, subscriptions - 1, by_type, &json!(null)).await;
        let watched = rig.hub.subscribe(&receiver.url, json!({"types": ["transaction.posted"]})).await;
        for statement in
            [&HISTORY.replace("COUNT", &events.to_string()), DEAD_LETTER, "VACUUM ANALYZE", "CHECKPOINT"]
        {
            rig.hub.setup.database.execute(statement).await;
        }
        let setup = rig.hub.setup.clone().with_aws(&receiver.url);
        rig.hub.setup = setup.with("AWS_HUB_PRINCIPAL_ARN", "arn:aws:iam::111111111111:role/hub");
        rig.restart("all").await;

        // This waits until the new replica has compiled its engine.
        rig.hub.put_script("/v1/plugins/large", TRANSFORM).await.expect(200);

        let mut visitor = Visitor::new(&rig).await;
        tour::take(&mut visitor, &watched, &receiver).await;
        visitor.finish().await
    }
}
