//! What the consumer and the drift report both ask of Kafka.

pub mod oauth;
pub mod offsets;
