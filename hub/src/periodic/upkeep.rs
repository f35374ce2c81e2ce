//! The jobs that only repeat a step of the store until it has nothing left to do.

use anyhow::Result;

use crate::{parts::Parts, store::bounded};

pub async fn fold_counts(Parts { store, .. }: Parts) -> Result<()> {
    while bounded(store.fold_counts()).await? | bounded(store.fold_usage()).await? {}
    Ok(())
}

pub async fn prune_dead_letters(Parts { store, config, .. }: Parts) -> Result<()> {
    while bounded(store.prune_dead_letters(config.dead_letters.retention)).await? {}
    Ok(())
}

pub async fn reap_idempotency_keys(Parts { store, .. }: Parts) -> Result<()> {
    while bounded(store.reap_keys()).await? {}
    Ok(())
}

/// Does for the rows of earlier releases what their migration could not, since it has no key.
pub async fn convert_older_rows(Parts { store, .. }: Parts) -> Result<()> {
    while bounded(store.rewrite_older_subscription()).await? {}
    while bounded(store.label_older_records()).await? {}
    while let Some(lane) = bounded(store.lane_with_unkeyed_subjects()).await? {
        bounded(store.key_subjects(lane)).await?;
    }
    Ok(())
}
