use opentelemetry::propagation::{Extractor, Injector, TextMapPropagator};
use opentelemetry_otlp::{ExporterBuildError, SpanExporter};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::SdkTracerProvider;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use tracing_opentelemetry::OpenTelemetrySpanExt;

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some_and(|value| !value.is_empty())
}

/// None unless a collector is named, since the exporter would otherwise try localhost.
pub(super) fn provider(service: &str) -> Result<Option<SdkTracerProvider>, ExporterBuildError> {
    if !is_set("OTEL_EXPORTER_OTLP_ENDPOINT") && !is_set("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") {
        return Ok(None);
    }
    let exporter = SpanExporter::builder().with_http().build()?;
    let mut resource = Resource::builder();
    if !is_set("OTEL_SERVICE_NAME") {
        let process = service.trim_start_matches("topicveil-");
        resource = resource.with_service_name(format!("topicveil-{process}"));
    }
    let builder = SdkTracerProvider::builder().with_resource(resource.build());
    Ok(Some(builder.with_batch_exporter(exporter).build()))
}

/// Adds the current span to a request as a W3C `traceparent`, if traces are on.
pub fn inject_context(headers: &mut HeaderMap) {
    let context = tracing::Span::current().context();
    TraceContextPropagator::new().inject_context(&context, &mut Outgoing(headers));
}

/// Makes `span` a child of the caller's span. Call it before `span` is first entered.
pub fn adopt_context(span: &tracing::Span, headers: &HeaderMap) {
    // This fails when traces are off, and then there is nothing to link.
    let _ = span.set_parent(TraceContextPropagator::new().extract(&Incoming(headers)));
}

struct Outgoing<'a>(&'a mut HeaderMap);

impl Injector for Outgoing<'_> {
    fn set(&mut self, name: &str, value: String) {
        if let (Ok(name), Ok(value)) = (HeaderName::try_from(name), HeaderValue::try_from(value))
            && !value.is_empty()
        {
            self.0.insert(name, value);
        }
    }
}

struct Incoming<'a>(&'a HeaderMap);

impl Extractor for Incoming<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

#[cfg(test)]
mod tests {
    use opentelemetry::trace::TracerProvider;
    use tracing_subscriber::layer::SubscriberExt;

    use super::*;

    #[test]
    fn a_request_made_for_a_caller_stays_in_its_trace() {
        let (trace, parent) = ("4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7");
        let mut incoming = HeaderMap::new();
        incoming.insert(
            "traceparent",
            format!("00-{trace}-{parent}-01").parse().unwrap(),
        );
        let provider = SdkTracerProvider::builder().build();
        let layer = tracing_opentelemetry::layer().with_tracer(provider.tracer("test"));

        let mut outgoing = HeaderMap::new();
        tracing::subscriber::with_default(tracing_subscriber::registry().with(layer), || {
            let span = tracing::info_span!("schema");
            adopt_context(&span, &incoming);
            span.in_scope(|| inject_context(&mut outgoing));
        });

        let sent = outgoing["traceparent"].to_str().unwrap();
        assert!(
            sent.starts_with(&format!("00-{trace}-")) && !sent.contains(parent),
            "{sent}"
        );
    }

    #[test]
    fn nothing_is_sent_while_traces_are_off() {
        let mut outgoing = HeaderMap::new();
        tracing::info_span!("schema").in_scope(|| inject_context(&mut outgoing));
        assert!(outgoing.is_empty());
    }
}
