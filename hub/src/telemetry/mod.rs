//! Logs on standard output; and logs, metrics and traces over OTLP; metrics for Prometheus.
//!
//! Each exporter has a thread and a bounded queue of its own, and drops what does not fit, so a dead
//! collector slows nothing.

mod conditions;
mod metrics;
mod scrape;
mod trace;

use std::time::Duration;

pub use conditions::Conditions;
pub use metrics::seconds_histogram;
use opentelemetry::{
    KeyValue,
    metrics::{Meter, MeterProvider, noop::NoopMeterProvider},
    trace::TracerProvider,
};
use opentelemetry_appender_tracing::layer::OpenTelemetryTracingBridge;
use opentelemetry_otlp::{
    LogExporter, MetricExporter, Protocol, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig,
    tonic_types::transport::{Certificate, ClientTlsConfig, Identity},
};
use opentelemetry_sdk::{
    Resource, logs::SdkLoggerProvider, metrics::SdkMeterProvider, trace::SdkTracerProvider,
};
use tokio_util::sync::CancellationToken;
pub use trace::{EventSpan, Tracer};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    Layer,
    filter::{FilterExt, Targets, dynamic_filter_fn},
    fmt,
    layer::SubscriberExt,
    util::SubscriberInitExt,
};

use crate::config::{Config, Export, VERSION};

const SCOPE: &str = "streaming-hub";

#[derive(Clone, Copy, PartialEq)]
pub enum LogFormat {
    /// JSON lines on standard output.
    Json,
    /// For a person, on standard error.
    Plain,
}

pub struct Telemetry {
    traces: Option<SdkTracerProvider>,
    metrics: Option<SdkMeterProvider>,
    logs: Option<SdkLoggerProvider>,
    /// The routes of `METRICS_LISTEN_ADDR`.
    pub scrape: axum::Router,
    /// Once this is cancelled, log lines are no longer exported. A stopped exporter would warn of each.
    stopped: CancellationToken,
}

/// The three signals' builders have the same methods and no common trait.
macro_rules! exporter {
    ($signal:ty, $export:expr) => {{
        let (builder, export): (_, &Export) = (<$signal>::builder(), $export);
        if export.grpc {
            let builder = builder.with_tonic().with_protocol(Protocol::Grpc);
            let builder = builder.with_endpoint(&export.url).with_timeout(export.timeout);
            if export.is_tls() { builder.with_tls_config(grpc_tls(export)) } else { builder }.build()?
        } else {
            let builder = builder.with_http().with_protocol(Protocol::HttpBinary);
            let builder = builder.with_endpoint(&export.url).with_timeout(export.timeout);
            builder.with_http_client(http_client(export)?).build()?
        }
    }};
}

fn grpc_tls(Export { ca, identity, .. }: &Export) -> ClientTlsConfig {
    let tls =
        ClientTlsConfig::new().with_native_roots().ca_certificates(ca.iter().map(Certificate::from_pem));
    match identity {
        Some(identity) => tls.identity(Identity::from_pem(&identity.certificate, &identity.key)),
        None => tls,
    }
}

fn http_client(Export { ca, identity, timeout, .. }: &Export) -> reqwest::Result<reqwest::blocking::Client> {
    let mut builder = reqwest::blocking::Client::builder().timeout(*timeout);
    if let Some(ca) = ca {
        builder = builder.tls_certs_merge(reqwest::Certificate::from_pem_bundle(ca)?);
    }
    if let Some(identity) = identity {
        let pem = [&identity.certificate[..], b"\n", &identity.key].concat();
        builder = builder.identity(reqwest::Identity::from_pem(&pem)?);
    }
    tokio::task::block_in_place(|| builder.build())
}

impl Telemetry {
    /// Installs the process's logger.
    pub fn start(config: &Config, format: LogFormat) -> anyhow::Result<Self> {
        let settings = &config.telemetry;
        let resource =
            Resource::builder().with_service_name(settings.service_name.clone()).with_attributes([
                KeyValue::new("service.version", VERSION),
                KeyValue::new("service.instance.id", settings.instance.clone()),
                KeyValue::new("deployment.environment.name", settings.deployment.clone()),
            ]);
        let resource = resource.build();
        let mut telemetry = Self {
            traces: None,
            metrics: None,
            logs: None,
            scrape: axum::Router::new(),
            stopped: CancellationToken::new(),
        };
        if let Some(export) = &settings.traces {
            let provider = SdkTracerProvider::builder().with_batch_exporter(exporter!(SpanExporter, export));
            telemetry.traces = Some(provider.with_resource(resource.clone()).build());
        }
        let mut provider =
            SdkMeterProvider::builder().with_resource(resource.clone()).with_view(metrics::describe);
        if let Some(export) = &settings.metrics {
            provider = provider.with_periodic_exporter(exporter!(MetricExporter, export));
        }
        if settings.prometheus.is_some() {
            let (reader, routes) = scrape::reader_and_routes()?;
            (provider, telemetry.scrape) = (provider.with_reader(reader), routes);
        }
        telemetry.metrics = settings.has_metrics().then(|| provider.build());
        if let Some(export) = &settings.logs {
            let provider = SdkLoggerProvider::builder().with_batch_exporter(exporter!(LogExporter, export));
            telemetry.logs = Some(provider.with_resource(resource).build());
        }

        let level: LevelFilter = config.service.log_level.to_string().parse()?;
        // Libraries log only their warnings: at lower levels they print headers and queries. And only
        // the hub's own lines are exported, so that a failed export cannot cause more exports.
        let audit = if format == LogFormat::Json { LevelFilter::INFO } else { level };
        let own = Targets::new().with_target("streaming_hub", level).with_target("audit", audit);
        let all =
            own.clone().with_default(level.min(LevelFilter::WARN)).with_target("sqlx", LevelFilter::ERROR);
        let printer = match format {
            LogFormat::Json => fmt::layer().json().flatten_event(true).with_span_list(false).boxed(),
            LogFormat::Plain => {
                fmt::layer().with_target(false).with_ansi(false).with_writer(std::io::stderr).boxed()
            }
        };
        let stopped = telemetry.stopped.clone();
        let own = own.and(dynamic_filter_fn(move |_, _| !stopped.is_cancelled()));
        let exported =
            telemetry.logs.as_ref().map(|logs| OpenTelemetryTracingBridge::new(logs).with_filter(own));
        tracing_subscriber::registry().with(printer).with(exported).with(all).try_init()?;
        Ok(telemetry)
    }

    pub fn meter(&self) -> Meter {
        self.metrics
            .as_ref()
            .map_or_else(|| NoopMeterProvider::new().meter(SCOPE), |metrics| metrics.meter(SCOPE))
    }

    pub fn tracer(&self) -> Tracer {
        Tracer(self.traces.as_ref().map(|traces| traces.tracer(SCOPE)))
    }

    /// Sends what is still queued.
    pub async fn stop(self, within: Duration) {
        let Self { traces, metrics, logs, stopped, .. } = self;
        stopped.cancel();
        let _ = tokio::join!(
            tokio::task::spawn_blocking(move || traces.map(|traces| traces.shutdown_with_timeout(within))),
            tokio::task::spawn_blocking(move || metrics.map(|metrics| metrics.shutdown_with_timeout(within))),
            tokio::task::spawn_blocking(move || logs.map(|logs| logs.shutdown_with_timeout(within))),
        );
    }
}
