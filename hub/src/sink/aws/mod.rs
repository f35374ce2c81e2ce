//! What the SQS and EventBridge sinks share.
//!
//! Every request goes to the endpoint that the SDK knows for the region, or to the operator's
//! `AWS_ENDPOINT_URL`. No tenant supplies an address, so the guard has nothing to judge, and a VPC
//! endpoint works without opening its range to tenants' webhooks.

mod failure;
mod service;
mod sessions;
mod trust;

pub use failure::Failure;
pub use service::{AwsSink, Receipt, Service};
pub use sessions::{Session, Sessions};
pub use trust::{AwsTrust, Trust};
