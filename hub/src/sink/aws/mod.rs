//! SQS and EventBridge sinks.
//!
//! Every request goes to the endpoint that the SDK knows for the region, or to the operator's
//! `AWS_ENDPOINT_URL`. No tenant supplies an address, so the guard has nothing to judge, and a VPC
//! endpoint works without opening its range to tenants' webhooks.

mod batch;
mod eventbridge;
mod failure;
mod sessions;
mod sqs;
mod trust;

pub(super) use batch::Batcher;
pub(super) use eventbridge::Bus;
pub use sessions::Sessions;
pub(super) use sqs::Queue;
pub use trust::{AwsTrust, Trust};
