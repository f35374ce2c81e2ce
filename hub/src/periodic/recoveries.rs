//! Takes each recovery through the subscriptions that failed in its time.

use anyhow::Result;

use crate::{
    parts::Parts,
    store::{self, bounded, lanes::recoveries::RecoveryStep},
    subscription::Status,
};

pub async fn run_once(parts: Parts) -> Result<()> {
    loop {
        let steps = bounded(parts.store.recovery_steps()).await?;
        if steps.is_empty() {
            return Ok(());
        }
        for step in steps {
            bounded(take_step(&parts, &step)).await?;
        }
    }
}

async fn take_step(Parts { store, vault, wakeups, .. }: &Parts, step: &RecoveryStep) -> store::Result<()> {
    let Some(lane) = step.next else { return store.end_recovery_step(step, false).await };
    store.start_recovery_replay(step, lane).await?;

    let subscription = store.readable_subscription(vault, lane).await?;
    let is_paused = subscription.as_ref().is_some_and(|it| it.status == Status::Paused);
    if let Some(old) = subscription.filter(|_| !is_paused) {
        let mut subscription = old.clone();
        subscription.resume();
        // If it has changed meanwhile it may be paused now, so the step is taken again.
        let Ok(watermark) = store.save_subscription(store::HUB, None, &old, &mut subscription).await? else {
            return Ok(());
        };
        wakeups.announce(watermark);
    }
    store.end_recovery_step(step, is_paused).await
}
