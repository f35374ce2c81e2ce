//! The routes that need no credential. None of them waits for anything.

use serde_json::{Value, json};

use super::prelude::*;
use crate::{
    config::{REVISION, VERSION},
    ops::readiness::Health,
};

/// Whether the process lives
#[utoipa::path(get, path = "/healthz", responses((status = 200, body = Object)))]
pub async fn healthz() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

/// Whether this replica should get traffic
///
/// `{"status", "checks": {name: {"status", "detail"}}}`.
#[utoipa::path(
    get, path = "/readyz",
    responses((status = 200, body = Object, description = "`Ready` or `Degraded`"), (status = 503, body = Object, description = "`Down` or `NotReady`")),
)]
pub async fn readyz(app: App) -> impl IntoResponse {
    let report = app.replica.readiness();
    let is_ready = report.status <= Health::Degraded;
    (if is_ready { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, Json(report))
}

/// The build and its schema version
#[utoipa::path(get, path = "/version", responses((status = 200, body = Object)))]
pub async fn version(app: App) -> Json<Value> {
    Json(json!({"version": VERSION, "revision": REVISION, "schema_version": app.replica.schema_version}))
}

/// A snapshot of tasks, memory and the pool
#[utoipa::path(get, path = "/runtime", responses((status = 200, body = Object)))]
pub async fn runtime(app: App) -> Json<Value> {
    let runtime = tokio::runtime::Handle::current().metrics();
    Json(json!({
        "role": app.config.service.role.to_string(),
        "uptime_seconds": app.replica.started.elapsed().as_secs(),
        "tasks": {"alive": runtime.num_alive_tasks(), "queued": runtime.global_queue_depth(), "threads": runtime.num_workers()},
        "memory": {"resident_bytes": memory_stats::memory_stats().map(|memory| memory.physical_mem)},
        "pool": app.replica.pool(),
    }))
}

/// The build, in Prometheus' format
///
/// Every other metric goes over OTLP, or is served at `STREAMING_HUB_METRICS_LISTEN_ADDR`.
#[utoipa::path(get, path = "/metrics", responses((status = 200, body = String)))]
pub async fn metrics() -> impl IntoResponse {
    let body = format!(
        "# HELP streaming_hub_build_info The running build.\n# TYPE streaming_hub_build_info gauge\n\
         streaming_hub_build_info{{version={VERSION:?},revision={REVISION:?}}} 1\n"
    );
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4")], body)
}
