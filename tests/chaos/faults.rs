//! The servers, and what is done to them.

use std::{
    collections::BTreeMap,
    rc::Rc,
    time::{Duration, Instant},
};

use hub_tests::*;
use nix::sys::signal::Signal;
use tokio::time::sleep;

use crate::{
    TENANTS,
    load::{Notices, topic},
    receivers::{Mood, Receivers},
};

const LEASE: Duration = Duration::from_secs(2);
const ROLES: [&str; 4] = ["ingest", "ingest", "delivery", "delivery"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// First, so that it is healed first: a replica cannot start without Postgres.
    PostgresCrash,
    /// A base backup takes the server's place, so the commits since then are lost.
    PostgresFailover,
    /// Each round trip to Postgres takes 10 ms.
    PostgresFarAway,
    /// The connections to Postgres pass nothing any more, and stay open.
    ConnectionsDie,
    KillBroker,
    KillIngest,
    KillDelivery,
    FreezeIngest,
    /// For longer than its lease. It then goes on from where it was.
    FreezeDelivery,
    /// Another consumer joins the group, and leaves.
    Rebalance,
    ReceiversRefuse,
    ReceiversAnswerLate,
}

use Fault::*;

pub const KINDS: [Fault; 12] = [
    PostgresCrash,
    PostgresFailover,
    PostgresFarAway,
    ConnectionsDie,
    KillBroker,
    KillIngest,
    KillDelivery,
    FreezeIngest,
    FreezeDelivery,
    Rebalance,
    ReceiversRefuse,
    ReceiversAnswerLate,
];

pub struct World {
    replicas: Vec<Hub>,
    pub kafka: ApacheKafka,
    pub notices: Rc<Notices>,
    pub tally: BTreeMap<Fault, usize>,
    relay: Relay,
    cluster: Cluster,
}

impl World {
    pub async fn start(sabotage: &str) -> Self {
        let topics = TENANTS.map(topic);
        let (cluster, kafka) = (
            Cluster::start(&["max_connections=200"]),
            ApacheKafka::start(&topics.each_ref().map(String::as_str)).await,
        );
        let setup = Setup::on(cluster.database().await).migrated().await.multi_tenant().with_kafka(&kafka);
        let setup = setup.with("DISPATCH_LEASE", LEASE.as_secs()).with("POSTGRES_MAX_OPEN_CONNS", 12);
        setup.database.execute(sabotage).await;
        let (relay, setup) = Relay::before_postgres(setup).await;
        let mut replicas = Vec::new();
        for role in ROLES {
            replicas.push(setup.clone().with("ROLE", role).start().await);
        }
        let world = Self { replicas, kafka, notices: Rc::default(), tally: BTreeMap::new(), relay, cluster };
        world.publish_urls();
        world
    }

    pub fn any_replica(&self) -> &Hub {
        &self.replicas[0]
    }

    fn publish_urls(&self) {
        self.notices.ingest_urls.replace(self.replicas[..2].iter().map(|hub| hub.url.clone()).collect());
    }

    /// Every kind comes up once before any comes up again, alone or with one or two others.
    pub async fn disturb(&mut self, receivers: &Receivers, seed: u64, mut remaining: usize) {
        let (mut random, mut deck) = (fastrand::Rng::with_seed(seed), Vec::new());
        while remaining > 0 {
            if deck.is_empty() {
                deck = KINDS.to_vec();
                random.shuffle(&mut deck);
            }
            let mut faults: Vec<_> =
                deck.drain(..random.usize(1..=3).min(remaining).min(deck.len())).collect();
            remaining -= faults.len();
            faults.sort();
            let (which, time) = (random.usize(..2), Duration::from_millis(random.u64(200..2500)));
            println!("{faults:?} for {time:?}");
            self.inflict(&faults, which, time, receivers).await;

            // A hub that survives by doing nothing more must not pass.
            let before = TENANTS.map(|tenant| receivers.most_accepted(tenant));
            patiently_until("deliveries go on", async || {
                TENANTS
                    .iter()
                    .zip(before)
                    .all(|(tenant, before)| receivers.most_accepted(tenant) > before + 20)
            })
            .await;
        }
    }

    async fn inflict(&mut self, faults: &[Fault], which: usize, mut time: Duration, receivers: &Receivers) {
        let (killed, frozen) = (
            |fault| which + 2 * usize::from(fault == KillDelivery),
            |fault| 1 - which + 2 * usize::from(fault == FreezeDelivery),
        );
        let (mut newcomer, mut backup) = (None, None);
        for fault in faults.iter().copied().rev() {
            *self.tally.entry(fault).or_default() += 1;
            match fault {
                PostgresCrash => self.cluster.crash(),
                PostgresFailover => backup = Some((Instant::now(), self.cluster.backup())),
                PostgresFarAway => self.relay.set(Link::Slow(Duration::from_millis(5))),
                ConnectionsDie => self.relay.lose_connections(),
                KillBroker => self.kafka.kill(),
                KillIngest | KillDelivery => self.replicas[killed(fault)].process.signal(Signal::SIGKILL),
                FreezeIngest | FreezeDelivery => {
                    self.replicas[frozen(fault)].process.signal(Signal::SIGSTOP);
                    // Past the lease, and for a consumer past its session.
                    time += if fault == FreezeDelivery { LEASE } else { 3 * LEASE };
                }
                Rebalance => newcomer = Some(self.replicas[0].setup.start().await),
                ReceiversRefuse => receivers.feel(Mood::Refusing),
                ReceiversAnswerLate => receivers.feel(Mood::Late),
            }
        }
        sleep(time).await;
        for fault in faults.iter().copied() {
            match fault {
                PostgresCrash => self.cluster.restart(),
                PostgresFailover => {
                    let (began, backup) = backup.take().unwrap();
                    self.cluster.restore(backup);
                    self.notices.restored_to.borrow_mut().push(began);
                }
                PostgresFarAway => self.relay.set(Link::Open),
                ConnectionsDie => {}
                KillBroker => self.kafka.restart().await,
                KillIngest | KillDelivery => {
                    self.replicas[killed(fault)] = self.replicas[killed(fault)].setup.start().await;
                    self.publish_urls();
                }
                FreezeIngest | FreezeDelivery => self.replicas[frozen(fault)].process.signal(Signal::SIGCONT),
                Rebalance => newcomer.take().unwrap().stop().await,
                ReceiversRefuse | ReceiversAnswerLate => receivers.feel(Mood::Well),
            }
        }
    }
}
