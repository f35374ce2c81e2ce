//! Spans that continue an event's own trace.

use std::collections::HashMap;

use opentelemetry::{
    Context, KeyValue,
    propagation::TextMapPropagator,
    trace::{SpanKind, Status, TraceContextExt, Tracer as _},
};
use opentelemetry_sdk::{propagation::TraceContextPropagator, trace::SdkTracer};

use crate::event::Event;

const HEADERS: [&str; 2] = ["traceparent", "tracestate"];

/// Costs nothing when traces are not exported.
#[derive(Clone)]
pub struct Tracer(pub(super) Option<SdkTracer>);

pub struct EventSpan(Option<Context>);

impl Tracer {
    pub fn is_on(&self) -> bool {
        self.0.is_some()
    }

    pub fn span<const N: usize>(
        &self,
        name: &'static str,
        kind: SpanKind,
        event: &Event,
        more: impl FnOnce() -> [KeyValue; N],
    ) -> EventSpan {
        EventSpan(self.0.as_ref().map(|tracer| {
            let header = |name: &str| Some((name.to_owned(), event.get(name)?.to_owned()));
            let headers: HashMap<_, _> = HEADERS.into_iter().filter_map(header).collect();
            let parent = TraceContextPropagator::new().extract_with_context(&Context::new(), &headers);
            let short = |text: &str| text[..text.floor_char_boundary(256)].to_owned();
            let attributes = [
                KeyValue::new("tenant", event.tenant().to_string()),
                KeyValue::new("cloudevents.event_id", short(event.id())),
                KeyValue::new("cloudevents.event_source", short(event.source())),
                KeyValue::new("cloudevents.event_type", short(event.kind())),
            ];
            let span = tracer
                .span_builder(name)
                .with_kind(kind)
                .with_attributes(attributes.into_iter().chain(more()));
            parent.with_span(span.start_with_context(tracer, &parent))
        }))
    }
}

impl EventSpan {
    /// The trace context for the next hop: this span's, or else the event's as it came.
    pub fn headers(&self, event: &Event) -> Vec<(&'static str, String)> {
        let mut own = HashMap::new();
        if let Some(context) = &self.0 {
            TraceContextPropagator::new().inject_context(context, &mut own);
        }
        let value = |name| if own.is_empty() { event.get(name) } else { own.get(name).map(String::as_str) };
        HEADERS
            .into_iter()
            .filter_map(|name| Some((name, value(name).filter(|v| !v.is_empty())?.to_owned())))
            .collect()
    }

    pub fn end(self, error: Option<&str>) {
        let Some(context) = self.0 else { return };
        if let Some(error) = error {
            context.span().set_status(Status::error(error.to_owned()));
        }
        context.span().end();
    }
}
