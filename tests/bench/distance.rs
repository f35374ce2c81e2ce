//! The cases in which Postgres is far away, with a synchronous standby as far again, or its connections die.

use std::{
    cell::Cell,
    time::{Duration, Instant},
};

use hub_tests::{Link, Process, Relay, json, postgres_tool, scratch, until};
use sqlx::{Connection, PgConnection};
use tokio::time::sleep;

use crate::{
    Bench, event,
    load::Load,
    publishes::at_rate,
    report::median,
    rig::{Plan, Rig},
    spread::by_type,
};

const WRITES_PER_SECOND: usize = 50;

/// The way from a hub to Postgres, and on to its standby.
struct Distance {
    /// It leads through the relay.
    dsn: String,
    _standby: (Process, tempfile::TempDir),
}

impl Rig {
    /// Restarts the hub behind a relay.
    async fn behind_relay(&mut self) -> Relay {
        let (relay, setup) = Relay::before_postgres(self.hub.setup.clone()).await;
        self.hub.setup = setup;
        self.restart("all").await;
        relay
    }

    async fn move_away(&mut self, round_trip: Duration) -> Distance {
        let database = self.hub.setup.database.clone();
        let direct = format!("127.0.0.1:{}", database.port);
        let (to_postgres, to_standby) = (self.behind_relay().await, Relay::to(&direct).await);

        let folder = scratch();
        let mut command = postgres_tool("pg_receivewal");
        command.args([
            "--synchronous",
            "--no-loop",
            "-d",
            &database.dsn.replace(&direct, &to_standby.address),
        ]);
        command.arg("-D").arg(folder.path());
        let standby = Process::start(command);
        database.execute("ALTER SYSTEM SET synchronous_standby_names = 'pg_receivewal'").await;
        database.execute("SELECT pg_reload_conf()").await;
        let is_synchronous =
            async || database.count("pg_stat_replication WHERE sync_state = 'sync'").await == 1;
        until("the standby is synchronous", is_synchronous).await;

        to_postgres.set(Link::Slow(round_trip / 2));
        to_standby.set(Link::Slow(round_trip / 2));
        Distance { dsn: database.dsn.replace(&direct, &to_postgres.address), _standby: (standby, folder) }
    }
}

impl Distance {
    /// How many times a second one connection can run this statement.
    async fn rate_of(&self, statement: &'static str) -> f64 {
        const TIMES: u32 = 300;
        let mut db = PgConnection::connect(&self.dsn).await.unwrap();
        sqlx::query("CREATE TABLE IF NOT EXISTS bare (n integer)").execute(&mut db).await.unwrap();
        let started = Instant::now();
        for _ in 0..TIMES {
            sqlx::query(statement).execute(&mut db).await.unwrap();
        }
        f64::from(TIMES) / started.elapsed().as_secs_f64()
    }

    async fn describe(&self) -> String {
        format!("a round trip takes {:.1} ms", 1e3 / self.rate_of("SELECT").await)
    }
}

impl Bench {
    pub async fn ordered(&mut self) {
        for (ordering, subjects) in [("all", 1), ("subject", 4)] {
            let load = Load { events: self.sized(600) * subjects, ..self.load(1) };
            let mut rig = Rig::start(Plan::default()).await;
            let document = json!({"delivery": {"ordering": ordering}});
            let subscription = rig.subscribe(1, document, &load.sample.data).await.remove(0);
            let distance = rig.move_away(Duration::from_millis(2)).await;

            let (first, mut bare) = (Cell::new(0), Vec::new());
            let drain = async || {
                let first = first.replace(first.get() + load.events);
                rig.hub.act(&subscription, "pause").await;
                let event = |number| load.sample.clone().with("subject", number % subjects).numbered(number);
                for numbers in Vec::from_iter(first..first + load.events).chunks(1000) {
                    rig.hub.publish(numbers.iter().copied().map(event)).await;
                }
                let resume = async {
                    rig.hub.act(&subscription, "resume").await;
                    vec![Instant::now(); load.events]
                };
                rig.time(&load, first, resume).await
            };
            let mut runs = Vec::new();
            for _ in 0..self.options.runs {
                bare.push(distance.rate_of("INSERT INTO bare VALUES (1)").await);
                runs.push(drain().await);
            }

            let case = format!("ordered: {ordering}");
            let (each, bare) =
                (median(&runs, |run| run.rate()) / subjects as f64, median(&bare, |rate| *rate));
            let beside = format!("{each:.0}/s for each subject; a bare insert: {bare:.0}/s");
            self.report.costs(&case, &runs);
            self.report.at_least(&case, 100.0 * each / bare, 70.0, "%", beside);
            self.report.note(distance.describe().await);
        }
    }

    /// The subscriptions that are written belong to the tenant that publishes.
    pub async fn churn(&mut self) {
        for round_trip in [2, 10] {
            let load = self.steady_load(200);
            let mut rig = Rig::serving(&load).await;
            let written = rig.subscribe(WRITES_PER_SECOND, json!({"types": ["none"]}), &json!(null)).await;
            let distance = rig.move_away(Duration::from_millis(round_trip)).await;
            let alone = self.steady(&rig, &load).await;

            let write = async |number: usize| {
                let path = &written[number % written.len()].path;
                let reply = rig.hub.patch(path, json!({"types": [format!("none{number}")]})).await;
                reply.status == 200
            };
            let count = load.events / 200 * WRITES_PER_SECOND;
            let (beside, writes) = tokio::join!(rig.run(&load), at_rate(WRITES_PER_SECOND, count, write));

            let case = format!("churn at {round_trip} ms");
            self.report.latency(&case, &beside, ("alone", &alone), 2.0 * alone.p99);
            self.report.note(distance.describe().await);
            let in_time = writes.iter().filter(|ms| **ms < 1000.0).count();
            let rate = (WRITES_PER_SECOND * in_time) as f64 / count as f64;
            let note = "those that took under 1 s".into();
            self.report.at_least(
                &format!("{case}: writes"),
                rate,
                WRITES_PER_SECOND as f64,
                "a second",
                note,
            );
        }
    }

    pub async fn silent(&mut self) {
        let count = self.sized(5000);
        let load = self.steady_load(500).spread("type", count);
        let mut rig = Rig::start(Plan::default()).await;
        rig.subscribe_each(&rig.hub, count, by_type, &load.sample.data).await;
        let relay = rig.behind_relay().await;
        rig.split_roles().await;
        let before = self.steady(&rig, &load).await;

        relay.lose_connections();
        let lost = Instant::now();
        let aside = self.load(1).sample.of_type("none").numbered(event::FIRST_ASIDE);
        rig.hub.publish_until_accepted([aside]).await;
        self.report.at_most(
            "silent: ingest stops for",
            lost.elapsed().as_secs_f64(),
            10.0,
            "s",
            String::new(),
        );

        sleep(Duration::from_secs(10).saturating_sub(lost.elapsed())).await;
        let after = rig.run(&load).await;
        self.report.latency("silent: 10 s later", &after, ("before", &before), 2.0 * before.p99 + 10.0);
    }
}
