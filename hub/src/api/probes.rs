//! The routes that need no credential. None of them waits for anything.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use http::{StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::Api;
use crate::{REVISION, VERSION, ops::readiness::Health};

/// Whether the process lives
#[utoipa::path(get, path = "/healthz", operation_id = "healthz", responses((status = 200, body = Object)))]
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
pub async fn readyz(State(api): State<Arc<Api>>) -> impl IntoResponse {
    let report = api.readiness.report();
    (
        if report.status <= Health::Degraded { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        Json(report),
    )
}

/// The build and its schema version
#[utoipa::path(get, path = "/version", operation_id = "version", responses((status = 200, body = Object)))]
pub async fn version(State(api): State<Arc<Api>>) -> Json<Value> {
    Json(json!({"version": VERSION, "revision": REVISION, "schema_version": api.schema_version}))
}

/// A snapshot of tasks, memory and the pool
#[utoipa::path(get, path = "/runtime", operation_id = "runtime", responses((status = 200, body = Object)))]
pub async fn runtime(State(api): State<Arc<Api>>) -> Json<Value> {
    let runtime = tokio::runtime::Handle::current().metrics();
    Json(json!({
        "role": api.parts.config.service.role.to_string(),
        "uptime_seconds": api.started.elapsed().as_secs(),
        "tasks": {"alive": runtime.num_alive_tasks(), "queued": runtime.global_queue_depth(), "threads": runtime.num_workers()},
        "memory": {"resident_bytes": memory_stats::memory_stats().map(|memory| memory.physical_mem)},
        "pool": api.parts.store.pool_state(),
    }))
}

/// The build, in Prometheus' format
///
/// Every other metric goes over OTLP.
#[utoipa::path(get, path = "/metrics", operation_id = "metrics", responses((status = 200, body = String)))]
pub async fn metrics() -> impl IntoResponse {
    let body = format!(
        "# HELP streaming_hub_build_info The running build.\n# TYPE streaming_hub_build_info gauge\n\
         streaming_hub_build_info{{version={VERSION:?},revision={REVISION:?}}} 1\n"
    );
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], body)
}
