//! The case of a week that already holds millions of events.

use hub_tests::Database;

use crate::{Bench, rig::Rig};

/// Ingest reads only the indexes of older events, so these have only a subject, and no jobs.
///
/// A key is a hash, so keys lie evenly over their range. They are written in order, which is many times
/// faster, into pages that are left as full as random inserts leave them.
pub async fn fill(database: &Database, events: usize) {
    let key_index = "SELECT indexrelid::regclass FROM pg_index
         WHERE indisprimary AND indrelid = ('event_inbox' || to_char(week_of(hub_now()), '_IYYY\"w\"IW'))::regclass";
    let (key_index, step) = (database.text(key_index).await, (1 << 48) / events);
    let fill = format!(
        "ALTER INDEX {key_index} SET (fillfactor = 70);
         INSERT INTO event_inbox (key, received_at, week, ordinal, tenant, attributes)
         SELECT (lpad(to_hex(n * {step}), 12, '0') || '00000000000000000000')::uuid,
             now() - ({events} - n) * interval '1 microsecond', (SELECT week_of(hub_now())), 0, 'default',
             json_build_object('subject', (n % 100000)::text)
         FROM generate_series(0::bigint, {events} - 1) n;
         ALTER INDEX {key_index} RESET (fillfactor)"
    );
    database.execute(&fill).await;
    // Autovacuum would otherwise do this during the runs.
    database.execute("VACUUM ANALYZE event_inbox").await;
}

impl Bench {
    pub async fn week(&mut self) {
        let load = self.load(1);
        let (empty, full) = (Rig::serving(&load).await, Rig::serving(&load).await);
        fill(&full.hub.setup.database, self.sized(5_000_000)).await;
        // The first change to a page after a checkpoint writes all of it to the WAL. That is the cost of a
        // large index, and runs that all fell between two checkpoints would hide it.
        let run = async |rig: &Rig| {
            rig.hub.setup.database.execute("CHECKPOINT").await;
            rig.run(&load).await
        };
        let [empty, full] = self.take_turns(async || [run(&empty).await, run(&full).await]).await;
        self.report.share("week", &full, ("an empty week", &empty), 0.75);
    }
}
