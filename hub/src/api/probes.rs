//! The routes that need no credential. None of them waits for anything.

use std::sync::Arc;

use axum::{Json, extract::State, response::IntoResponse};
use http::{StatusCode, header::CONTENT_TYPE};
use serde_json::{Value, json};

use super::Api;
use crate::{REVISION, VERSION, ops::readiness::Health};

pub async fn healthz() -> Json<Value> {
    Json(json!({"status": "ok"}))
}

pub async fn readyz(State(api): State<Arc<Api>>) -> impl IntoResponse {
    let report = api.readiness.report();
    (
        if report.status <= Health::Degraded { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE },
        Json(report),
    )
}

pub async fn version(State(api): State<Arc<Api>>) -> Json<Value> {
    Json(json!({"version": VERSION, "revision": REVISION, "schema_version": api.schema_version}))
}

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

/// Every other metric goes over OTLP.
pub async fn metrics() -> impl IntoResponse {
    let body = format!(
        "# HELP streaming_hub_build_info The running build.\n# TYPE streaming_hub_build_info gauge\n\
         streaming_hub_build_info{{version={VERSION:?},revision={REVISION:?}}} 1\n"
    );
    ([(CONTENT_TYPE, "text/plain; version=0.0.4")], body)
}
