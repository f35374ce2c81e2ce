//! Connections, the schema and its partitions, and what every statement uses.

pub(super) mod bulk;
pub(super) mod connection;
pub(super) mod error;
pub(super) mod locks;
pub mod partitions;
pub(super) mod pool;
pub(super) mod probe;
pub mod schema;
pub mod server;
pub(super) mod subject_index;
pub(super) mod text;
pub(super) mod tunnel;
