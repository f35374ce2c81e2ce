//! Gets a lane that was just claimed ready to run.

use std::sync::Arc;

use futures_util::FutureExt;

use super::{
    attempt::Pipeline,
    lane_store::{LaneStore, Reply},
};
use crate::{
    dispatch::{
        documents::{Room, fits},
        first_load::FirstLoad,
        shared::Shared,
    },
    store::{Claim, Idle, Watermark, lanes::subscriptions::Asked},
    wakeups::{HandOver, Mailbox},
};

/// How a lane's run ended.
#[derive(PartialEq)]
pub enum Exit {
    Normal,
    /// This replica cannot read the lane's data, so it should not claim it again at once.
    Unreadable,
}

pub struct Start {
    pub pipeline: Arc<Pipeline>,
    pub watermark: Watermark,
    pub asked: Asked,
    pub is_clear: bool,
    pub room: Option<Room>,
}

/// After an error the lane has been given up.
pub async fn start(
    shared: &Arc<Shared>,
    store: &LaneStore,
    claim: &Claim,
    mailbox: &Mailbox,
    first_load: Arc<FirstLoad>,
) -> Result<Start, Exit> {
    if claim.has_unkeyed_subjects {
        store.key_subjects().await;
    }
    let mut reply = store.load(first_load.take(shared, claim.fence.lane).await).await;
    drop(first_load);
    let mut room = None;
    loop {
        let loaded = match reply {
            Reply::Loaded(loaded) => loaded,
            Reply::Unreadable(unreadable) => {
                store.leave_unreadable(&unreadable).await;
                return Err(Exit::Unreadable);
            }
            _ => return Err(Exit::Normal),
        };
        let (watermark, asked, is_clear) = (loaded.watermark, loaded.asked, loaded.is_clear);
        let Some(pipeline) = Pipeline::new(shared.clone(), *loaded, claim.short_ids_through) else {
            store
                .release(Idle { tail: watermark.tail, generation: watermark.generation, next_retry: None })
                .await;
            return Err(Exit::Normal);
        };
        let (bytes, tenant) = (pipeline.document_bytes, pipeline.subscription.tenant.clone());
        if fits(&room, bytes) {
            return Ok(Start { pipeline, watermark, asked, is_clear, room });
        }
        drop(room.take());
        let mut wait = std::pin::pin!(shared.documents.room(&tenant, bytes));
        if let room @ Some(_) = wait.as_mut().now_or_never() {
            return Ok(Start { pipeline, watermark, asked, is_clear, room });
        }
        // It waits without its document, and then reads that again.
        drop(pipeline);
        tokio::select! {
            got = wait => room = Some(got),
            HandOver { successor } = mailbox.asked_to_hand_over() => {
                store.hand_over(successor).await;
                return Err(Exit::Normal);
            }
        }
        reply = store.load(None).await;
    }
}
