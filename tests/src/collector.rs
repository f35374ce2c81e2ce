use std::{collections::BTreeMap, sync::Arc};

use axum::{Router, http::HeaderMap, routing::post};
use bytes::Bytes;
use opentelemetry_proto::tonic::{
    collector::{
        logs::v1::{logs_service_server::*, *},
        metrics::v1::{metrics_service_server::*, *},
        trace::v1::{trace_service_server::*, *},
    },
    common::v1::{KeyValue, any_value::Value as Any},
    logs::v1::{LogRecord, ResourceLogs},
    metrics::v1::{NumberDataPoint, ResourceMetrics, metric::Data, number_data_point::Value as Number},
    trace::v1::{ResourceSpans, Span},
};
use parking_lot::{Mutex, MutexGuard};
use prost::Message;
use tonic::transport::{Server, server::TcpIncoming};

type Labels = BTreeMap<String, String>;

pub fn labels(attributes: &[KeyValue]) -> Labels {
    let text = |pair: &KeyValue| match pair.value.clone().and_then(|any| any.value) {
        Some(Any::StringValue(text)) => text,
        Some(Any::IntValue(number)) => number.to_string(),
        other => format!("{other:?}"),
    };
    attributes.iter().map(|pair| (pair.key.clone(), text(pair))).collect()
}

#[derive(Debug, Default)]
pub struct Signals {
    pub traces: Vec<ResourceSpans>,
    pub metrics: Vec<ResourceMetrics>,
    pub logs: Vec<ResourceLogs>,
}

/// An OTLP receiver that keeps all it gets.
#[derive(Clone, Default)]
pub struct Collector {
    /// `host:port`.
    pub address: String,
    signals: Arc<Mutex<Signals>>,
    headers: Arc<Mutex<Vec<HeaderMap>>>,
}

macro_rules! signal {
    ($service:ident, $request:ident, $response:ident, $from:ident => $into:ident) => {
        impl Collector {
            fn $from(&self, headers: HeaderMap, request: $request) {
                self.headers.lock().push(headers);
                self.signals.lock().$into.extend(request.$from);
            }
        }

        #[tonic::async_trait]
        impl $service for Collector {
            async fn export(
                &self,
                request: tonic::Request<$request>,
            ) -> tonic::Result<tonic::Response<$response>> {
                self.$from(request.metadata().clone().into_headers(), request.into_inner());
                Ok($response::default().into())
            }
        }
    };
}
signal!(TraceService, ExportTraceServiceRequest, ExportTraceServiceResponse, resource_spans => traces);
signal!(MetricsService, ExportMetricsServiceRequest, ExportMetricsServiceResponse, resource_metrics => metrics);
signal!(LogsService, ExportLogsServiceRequest, ExportLogsServiceResponse, resource_logs => logs);

impl Collector {
    pub fn grpc() -> Self {
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let this = Self { address: incoming.local_addr().unwrap().to_string(), ..Self::default() };
        let services = Server::builder()
            .add_service(TraceServiceServer::new(this.clone()))
            .add_service(MetricsServiceServer::new(this.clone()))
            .add_service(LogsServiceServer::new(this.clone()));
        tokio::spawn(services.serve_with_incoming(incoming));
        this
    }

    pub async fn http() -> Self {
        let this = Self::default();
        let router = Router::new()
            .route("/v1/traces", this.route(Self::resource_spans))
            .route("/v1/metrics", this.route(Self::resource_metrics))
            .route("/v1/logs", this.route(Self::resource_logs));
        Self { address: crate::serve(router).await.replace("http://", ""), ..this }
    }

    fn route<R: Message + Default + 'static>(
        &self,
        keep: fn(&Self, HeaderMap, R),
    ) -> axum::routing::MethodRouter {
        let this = self.clone();
        post(
            move |headers: HeaderMap, body: Bytes| async move { keep(&this, headers, R::decode(body).unwrap()) },
        )
    }

    pub fn signals(&self) -> MutexGuard<'_, Signals> {
        self.signals.lock()
    }

    /// Of each export.
    pub fn headers(&self) -> Vec<HeaderMap> {
        self.headers.lock().clone()
    }

    pub fn spans(&self) -> Vec<Span> {
        let signals = self.signals();
        signals.traces.iter().flat_map(|all| &all.scope_spans).flat_map(|scope| scope.spans.clone()).collect()
    }

    pub fn logs(&self) -> Vec<LogRecord> {
        let signals = self.signals();
        let scopes = signals.logs.iter().flat_map(|all| &all.scope_logs);
        scopes.flat_map(|scope| scope.log_records.clone()).collect()
    }

    /// The latest value of each series, by name and labels. A histogram's is its count.
    pub fn series(&self) -> BTreeMap<(String, Labels), i64> {
        let number = |point: &NumberDataPoint| match point.value.unwrap() {
            Number::AsInt(value) => (labels(&point.attributes), value),
            Number::AsDouble(value) => (labels(&point.attributes), value as i64),
        };
        let (signals, mut series) = (self.signals(), BTreeMap::new());
        for metric in
            signals.metrics.iter().flat_map(|all| &all.scope_metrics).flat_map(|scope| &scope.metrics)
        {
            assert!(!metric.description.is_empty(), "{} has no help text", metric.name);
            let points: Vec<_> = match metric.data.as_ref().unwrap() {
                Data::Gauge(gauge) => gauge.data_points.iter().map(number).collect(),
                Data::Sum(sum) => sum.data_points.iter().map(number).collect(),
                Data::Histogram(all) => all
                    .data_points
                    .iter()
                    .map(|point| (labels(&point.attributes), point.count as i64))
                    .collect(),
                other => panic!("{other:?}"),
            };
            series.extend(points.into_iter().map(|(labels, value)| ((metric.name.clone(), labels), value)));
        }
        series
    }

    /// Waits until `streaming_hub_<name>`, with exactly these labels, has this value.
    pub async fn reads(&self, name: &str, labels: &[(&str, &str)], value: i64) {
        let labels = labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        let key = (format!("streaming_hub_{name}"), labels);
        crate::until(&format!("{key:?} is {value}"), async || self.series().get(&key) == Some(&value)).await;
    }
}
