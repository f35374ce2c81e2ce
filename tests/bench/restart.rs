//! The case of a restart with many plugins in use, none of which the new process has compiled.

use std::time::{Duration, Instant};

use hub_tests::{json, plugins};
use reqwest::Method;

use crate::{
    Bench,
    calls::filter,
    load::{GRACE, Load},
    rig::{Plan, Rig},
    run::{Run, Used},
    spread::by_type,
};

/// The run is cut off after this long for each plugin.
const LONGEST_COMPILE: Duration = Duration::from_secs(2);

/// The milliseconds from the start of the process until subscriptions had their events.
struct Served {
    /// The one that never has a plugin.
    plain: f64,
    /// Those whose jobs were waiting at the start.
    waiting: f64,
    all: f64,
    run: Run,
}

/// The same code with another digest: a custom section is appended, whose name is `name`.
fn variant(wasm: &[u8], name: &str) -> Vec<u8> {
    [wasm, &[0, name.len() as u8 + 1, name.len() as u8], name.as_bytes()].concat()
}

impl Bench {
    pub async fn restart(&mut self) {
        let wasm = std::fs::read(plugins::bundled("json-filter")).unwrap();
        let (without, with) = (self.restarted(None).await, self.restarted(Some(&wasm)).await);
        let beside = format!("with no plugins: {:.0} ms", without.plain);
        self.report.at_most("restart: without a plugin", with.plain, without.plain + 1000.0, "ms", beside);
        let beside = format!("all: {:.0} ms; with no plugins: {:.0} ms", with.all, without.all);
        self.report.at_most("restart: the tenth that waits", with.waiting, with.all / 4.0, "ms", beside);
        self.report.costs("restart", &[with.run]);
        self.report.costs("  beside no plugins", &[without.run]);
    }

    /// Each subscription gets one event. The first event is for the first subscription, which has no plugin.
    async fn restarted(&self, wasm: Option<&[u8]>) -> Served {
        let count = self.sized(200);
        let (load, waiting) = (self.load(1).spread("type", 1 + count), 1 + count.div_ceil(10));
        let settings = vec![("MAX_PLUGINS", count.to_string())];
        let mut rig = Rig::start(Plan { settings, ..Plan::default() }).await;
        for index in 0..=count {
            let (mut document, name) = (by_type(index), format!("filter-{index}"));
            if let Some(wasm) = wasm.filter(|_| index > 0) {
                let path = format!("/v1/plugins/{name}");
                rig.hub.send(Method::PUT, &path, "application/wasm", variant(wasm, &name)).await.expect(200);
                document["match"] = json!([{"plugin": name, "config": filter()}]);
            }
            rig.subscribe(1, document, &load.sample.data).await;
        }
        rig.receiver.tally.lock().expect(0..1 + count, &load.audience);
        rig.restart("ingest").await;
        rig.publish(&Load { events: waiting, ..load.clone() }).await;

        // The new process has used no CPU yet.
        let before = Used { hub: 0.0, ..rig.used().await };
        let started = rig.restart("all").await;
        let deadline = started + GRACE + LONGEST_COMPILE * count as u32;
        rig.receiver.reach(waiting, deadline).await;
        rig.publish(&Load { events: 1 + count - waiting, ..load }).await;
        let run = Run::received(&rig.receiver, &vec![started; 1 + count], deadline).await;
        let [plain, waiting, all] = [1, waiting, 1 + count].map(|events| {
            let tally = rig.receiver.tally.lock();
            let last = tally.arrivals[..events].iter().map(|at| at.unwrap_or_else(Instant::now)).max();
            (last.unwrap() - started).as_secs_f64() * 1e3
        });
        Served { plain, waiting, all, run: rig.account(run, before).await }
    }
}
