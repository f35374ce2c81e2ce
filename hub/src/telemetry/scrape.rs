//! Metrics for Prometheus, from the same instruments and under the same names as over OTLP.

use axum::{Router, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use opentelemetry_prometheus::PrometheusExporter;
use prometheus::{IntGauge, Opts, Registry, TEXT_FORMAT, TextEncoder};

use crate::config::{REVISION, VERSION};

pub fn reader_and_routes() -> anyhow::Result<(PrometheusExporter, Router)> {
    let (registry, build) = (Registry::new(), Opts::new("streaming_hub_build_info", "The running build."));
    let build = IntGauge::with_opts(build.const_label("version", VERSION).const_label("revision", REVISION))?;
    build.set(1);
    registry.register(Box::new(build))?;
    // The instruments' names have their units and `_total` already.
    let reader = opentelemetry_prometheus::exporter().without_units().without_counter_suffixes();
    let reader =
        reader.scope_info_enabled(false).without_target_info().with_registry(registry.clone()).build()?;
    let scrape = async move || match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => Ok(([(CONTENT_TYPE, TEXT_FORMAT)], text)),
        Err(error) => Err((StatusCode::INTERNAL_SERVER_ERROR, error.to_string())),
    };
    Ok((reader, Router::new().route("/metrics", get(scrape))))
}
