//! The HTTP API. A handler in `routes` parses its request, calls a service and writes the response.

pub mod asyncapi;
mod audit;
pub mod body;
mod declared;
mod extract;
pub mod gate;
mod generators;
mod head_limits;
pub mod idempotency;
mod openapi;
mod problem;
mod query;
mod read_limits;
mod reference;
mod routes;
pub mod server;

pub use extract::{NewId, Owned, Past};
pub use query::Params;
pub use reference::prose;
pub use routes::router;

/// How a handler reaches the services.
pub type App = axum::extract::State<std::sync::Arc<crate::service::Services>>;
