//! Tests of the real binary, against real Postgres, the Kafka protocol and real sockets.

mod access;
mod commands;
mod faults;
mod http_ingest;
mod kafka_ingest;
mod ordering;
mod plugin_commands;
mod plugins;
mod sandbox;
mod subscriptions;
mod webhooks;
