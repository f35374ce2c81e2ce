//! Tests of the real binary, against real Postgres, the Kafka protocol and real sockets.

mod access;
mod cesql_kit;
mod commands;
mod consumers;
mod faults;
mod filters;
mod http_ingest;
mod insight;
mod kafka_ingest;
mod openapi;
mod ordering;
mod plugin_commands;
mod plugins;
mod pull;
mod recovery;
mod sandbox;
mod self_service;
mod subscriptions;
mod webhooks;
