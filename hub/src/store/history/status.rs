//! A job's status. The SQL function `job_status` defines it, and every statement asks that.

use crate::subscription::{LaneId, keyword};

keyword!(DeliveryStatus {
    Pending = "pending",
    Retrying = "retrying",
    Delivered = "delivered",
    Skipped = "skipped",
    Failed = "failed",
    Expired = "expired",
    Cancelled = "cancelled"
});

impl DeliveryStatus {
    pub(in crate::store) fn is_settled(self) -> bool {
        !matches!(self, Self::Pending | Self::Retrying)
    }
}

/// Names a job among those of all lanes.
#[derive(Clone, Copy, sqlx::FromRow)]
pub(in crate::store) struct JobId {
    pub lane: LaneId,
    pub sequence: i64,
}
