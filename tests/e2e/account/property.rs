//! Seeded failures, retries, replays, erasures, retention and crashes. After each step, all that the API says
//! must follow from the list of deliveries.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use chrono::{DateTime, TimeDelta, Utc};
use hub_tests::*;
use nix::sys::signal::Signal;
use parking_lot::Mutex;

use super::{after_replays, operator, post, replay_all, setup};
use crate::waiting::come_back;

const STEPS: usize = 60;
const STATUSES: [&str; 6] = ["pending", "retrying", "delivered", "skipped", "failed", "expired"];

/// How the receiver answers an event.
#[derive(Clone, Copy)]
enum Mood {
    Takes,
    Refuses,
    AsksToComeBack,
}

struct Run {
    random: fastrand::Rng,
    hub: Hub,
    operator: Client,
    push: Subscription,
    pull: Subscription,
    moods: Arc<Mutex<BTreeMap<String, Mood>>>,
    /// Each event's subject, by its id.
    published: BTreeMap<String, String>,
    erased: BTreeSet<String>,
    now: DateTime<Utc>,
    /// The statuses that the push subscription has shown.
    seen: BTreeSet<String>,
}

fn is_open(job: &Value) -> bool {
    job["status"] == "pending" || job["status"] == "retrying"
}

fn time_of(attempt: &Value) -> DateTime<Utc> {
    attempt["at"].as_str().unwrap().parse().unwrap()
}

fn attempts_of(job: &Value) -> &[Value] {
    job["attempts"].as_array().unwrap()
}

/// The jobs of each event that retention has left, newest first.
fn by_event(jobs: &[Value]) -> BTreeMap<&str, Vec<&Value>> {
    let mut events = BTreeMap::<_, Vec<_>>::new();
    for job in jobs {
        if let Some(id) = job["event_id"].as_str() {
            events.entry(id).or_default().push(job);
        }
    }
    events
}

/// An event is missed if its latest job failed, none is on its way, and none has been delivered since a failure.
fn is_missed(jobs: &[&Value]) -> bool {
    let with = |status: &'static str| jobs.iter().filter(move |job| job["status"] == status);
    let failed_at = with("failed").filter_map(|job| attempts_of(job).last()).map(time_of).max();
    let first_success =
        |job: &&Value| attempts_of(job).iter().find(|it| it["status_code"] == 204).map(time_of);
    let delivered_at = with("delivered").filter_map(first_success).max();
    jobs[0]["status"] == "failed" && !jobs.iter().any(|job| is_open(job)) && delivered_at < failed_at
}

impl Run {
    fn missed(&self, jobs: &[Value]) -> Vec<String> {
        let events =
            by_event(jobs).into_iter().filter(|(id, jobs)| !self.erased.contains(*id) && is_missed(jobs));
        events.map(|(id, _)| id.to_owned()).collect()
    }

    /// Reads every figure between two equal lists of deliveries, and compares them. Returns the push subscription's.
    async fn agreed_jobs(&mut self) -> Vec<Value> {
        let read = async || {
            let mut lists = Vec::new();
            for of in [&self.push, &self.pull] {
                lists.push((self.hub.deliveries(of, "").await, self.hub.health(of).await));
            }
            lists
        };
        let at_rest = async || {
            let before = read().await;
            let tenant = self.operator.get("/admin/tenants/default").await.expect(200);
            let mut filtered = Vec::new();
            for of in [&self.push, &self.pull] {
                for status in STATUSES {
                    filtered.push(self.hub.deliveries(of, &format!("status={status}")).await);
                }
            }
            (read().await == before).then_some((before, tenant, filtered))
        };
        let (mut lists, tenant, filtered) = eventually("nothing changes during a reading", at_rest).await;

        for ((jobs, health), filtered) in lists.iter().zip(filtered.chunks(STATUSES.len())) {
            for (status, listed) in STATUSES.iter().zip(filtered) {
                let expected = Vec::from_iter(jobs.iter().filter(|job| job["status"] == *status).cloned());
                assert_eq!(listed, &expected, "?status={status}");
            }
            assert_eq!(health["backlog"], jobs.iter().filter(|job| is_open(job)).count(), "{jobs:?}");
            assert_eq!(health["oldest_age_ms"].is_null(), health["backlog"] == 0, "{health}");
            assert_eq!(health["outstanding"], self.missed(jobs).len(), "{:?} of {jobs:?}", self.missed(jobs));
        }
        let healths = || lists.iter().map(|(_, health)| health);
        assert_eq!(
            tenant["backlog"],
            healths().map(|health| health["backlog"].as_u64().unwrap()).sum::<u64>()
        );
        assert_eq!(tenant["failing"], healths().filter(|health| health["state"] == "failing").count());

        // One statement reads them all, so they must agree at any moment.
        let unexplained = "SELECT coalesce(sum(jobs - delivered - skipped - failed - expired - cancelled), 0)
                - (SELECT sum(backlog) FROM lanes l, backlog_of(l.lane))
            FROM (SELECT jobs, delivered, skipped, failed, expired, cancelled FROM usage
                  UNION ALL SELECT jobs, delivered, skipped, failed, expired, cancelled FROM usage_deltas) counts";
        assert_eq!(self.hub.setup.database.text(unexplained).await, "0", "the usage's jobs");

        let (jobs, _) = lists.remove(0);
        self.seen.extend(jobs.iter().map(|job| job["status"].as_str().unwrap().to_owned()));
        jobs
    }

    fn draw_mood(&mut self, id: &str) {
        let mood = self.random.choice([Mood::Takes, Mood::Refuses, Mood::Refuses, Mood::AsksToComeBack]);
        self.moods.lock().insert(id.to_owned(), mood.unwrap());
    }

    async fn publish(&mut self) {
        let mut events = Vec::new();
        for _ in 0..self.random.usize(1..4) {
            let id = self.published.len().to_string();
            let mut event = about(&format!("account-{}", self.random.u8(..8)));
            event["id"] = id.clone().into();
            self.draw_mood(&id);
            self.published.insert(id, event["subject"].as_str().unwrap().into());
            events.push(event);
        }
        self.hub.publish(events).await;
    }

    async fn retry_by_hand(&mut self, jobs: &[Value]) {
        let Some(job) = self.random.choice(jobs) else { return };
        if let Some(id) = job["event_id"].as_str() {
            self.draw_mood(id);
        }
        let reply = self
            .hub
            .post(&format!("{}/deliveries/{}/retry", self.push.path, job["sequence"]), json!({}))
            .await;
        let is_gone = job["event_id"].as_str().is_none_or(|id| self.erased.contains(id));
        let retried = reply.expect(if is_gone { 409 } else { 202 });
        assert!(is_gone || job["status"] != "delivered" || retried["status"] == "delivered", "{retried}");
    }

    /// Each missed event gets one new job, and an event that was delivered last gets none.
    async fn recover(&mut self, before: &[Value]) {
        post(&self.hub, &self.push, "recover").await;
        after_replays(&self.hub, &self.push).await;

        let after = self.hub.deliveries(&self.push, "").await;
        let (missed, after) = (self.missed(before), by_event(&after));
        for (id, jobs) in by_event(before) {
            let added = after[id].len() - jobs.len();
            if missed.iter().any(|missed| missed == id) {
                assert_eq!(added, 1, "{:?}", after[id]);
            } else if jobs[0]["status"] == "delivered" {
                assert_eq!(added, 0, "{:?}", after[id]);
            }
        }
    }

    async fn erase(&mut self) {
        let subject = format!("account-{}", self.random.u8(..8));
        self.operator
            .post("/admin/tenants/default/erasures", json!({ "subject": subject }))
            .await
            .expect(202);
        let database = &self.hub.setup.database;
        until("the erasure is done", async || {
            database.count("erasures WHERE finished_at IS NULL").await == 0
        })
        .await;
        self.erased.extend(self.published.iter().filter(|(_, of)| **of == subject).map(|(id, _)| id.clone()));
    }

    async fn pass(&mut self, time: TimeDelta) {
        self.now += time;
        let database = &self.hub.setup.database;
        database.set_clock(&self.now.to_rfc3339()).await;
        let too_old = "event_inbox WHERE week + 7 <= (hub_now() - interval '336 hours')::date";
        until("retention has caught up", async || database.count(too_old).await == 0).await;
    }

    async fn read_and_acknowledge(&self) {
        let next = self.hub.pull(&self.pull, "limit=3").await.expect(200)["next"].clone();
        self.hub.post(&format!("{}/ack", self.pull.path), json!({ "sequence": next })).await.expect(200);
    }

    async fn crash(&mut self) {
        self.publish().await;
        self.hub.process.signal(Signal::SIGKILL);
        self.hub.process.exit().await;
        self.hub = self.hub.setup.start().await;
        self.operator = self.hub.with_key(&self.operator.key);
    }

    async fn step(&mut self, jobs: &[Value]) {
        let step = self.random.u8(..32);
        println!("step {step}, with {} jobs", jobs.len());
        match step {
            0..=8 => self.publish().await,
            9..=16 => self.retry_by_hand(jobs).await,
            17 | 18 => _ = replay_all(&self.hub, &self.push).await,
            19 => _ = replay_all(&self.hub, &self.pull).await,
            20..=22 => self.recover(jobs).await,
            23 => _ = self.hub.act(&self.push, "pause").await,
            24 => _ = self.hub.act(&self.push, "resume").await,
            25 => self.erase().await,
            26..=28 => self.pass(TimeDelta::days(5)).await,
            29 | 30 => self.read_and_acknowledge().await,
            _ => self.crash().await,
        }
        self.pass(TimeDelta::minutes(1)).await;
    }
}

async fn run(seed: u64, ordering: &str) {
    let hub = setup().await.with("DISPATCH_LEASE", "3s").start().await;
    let moods = Arc::new(Mutex::new(BTreeMap::new()));
    let known = moods.clone();
    let receiver = Receiver::that(move |got| match known.lock()[got.id()] {
        Mood::Takes => Answer::Status(204),
        Mood::Refuses => Answer::Status(500),
        Mood::AsksToComeBack => come_back(502, "3600"),
    })
    .await;
    let delivery = json!({"ordering": ordering, "retry_schedule": ["1ms"]});
    let mut run = Run {
        random: fastrand::Rng::with_seed(seed),
        operator: operator(&hub).await,
        push: hub.subscribe(&receiver.url, json!({ "delivery": delivery })).await,
        pull: hub.subscribe_pull(json!({})).await,
        hub,
        moods,
        published: BTreeMap::new(),
        erased: BTreeSet::new(),
        now: "2020-12-28T12:00:00Z".parse().unwrap(),
        seen: BTreeSet::new(),
    };
    for _ in 0..STEPS {
        let jobs = run.agreed_jobs().await;
        run.step(&jobs).await;
    }
    assert!(
        ["delivered", "failed", "retrying"].iter().all(|status| run.seen.contains(*status)),
        "it was too tame"
    );

    // Once the receiver is mended and nothing is in flight, one recovery finishes.
    run.hub.act(&run.push, "pause").await;
    run.hub.lane_rests(&run.push).await;
    run.moods.lock().values_mut().for_each(|mood| *mood = Mood::Takes);
    let jobs = run.agreed_jobs().await;
    run.recover(&jobs).await;
    until("all is sent", async || run.hub.health(&run.push).await["backlog"] == 0).await;
    let jobs = run.agreed_jobs().await;
    for (id, jobs) in by_event(&jobs) {
        assert!(run.erased.contains(id) || jobs.iter().any(|job| job["status"] == "delivered"), "{jobs:?}");
    }
    assert_eq!(run.hub.health(&run.push).await["outstanding"], 0);
}

/// `ACCOUNT_SEED` is for another run.
fn seed() -> u64 {
    std::env::var("ACCOUNT_SEED").map_or(1, |seed| seed.parse().unwrap())
}

#[tokio::test]
async fn every_figure_agrees_after_each_step_with_no_ordering() {
    run(seed(), "none").await;
}

#[tokio::test]
async fn every_figure_agrees_after_each_step_in_order_of_subject() {
    run(seed() + 1000, "subject").await;
}
