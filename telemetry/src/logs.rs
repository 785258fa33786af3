use std::time::Duration;

use opentelemetry::trace::TracerProvider;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::fmt::writer::MakeWriterExt;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::{metrics, traces};

const LEVEL_VARIABLE: &str = "TOPICVEIL_LOG";
/// The start of every one of our crates' names.
const OUR_TARGETS: &str = "topicveil";
const LAST_EXPORT_TIMEOUT: Duration = Duration::from_secs(2);

/// Sends the last spans when dropped.
#[must_use = "traces stop when the guard is dropped"]
pub struct Guard(Option<SdkTracerProvider>);

impl Drop for Guard {
    fn drop(&mut self) {
        if let Some(Err(error)) = self
            .0
            .take()
            .map(|p| p.shutdown_with_timeout(LAST_EXPORT_TIMEOUT))
        {
            tracing::warn!(%error, "the last spans were not exported");
        }
    }
}

/// For a server: JSON logs on stderr, and OTLP traces if `OTEL_EXPORTER_OTLP_ENDPOINT` is set.
pub fn init(service: &'static str) -> Guard {
    let (provider, problem) = match traces::provider(service) {
        Ok(provider) => (provider, None),
        Err(error) => (None, Some(error)),
    };
    let subscriber = server_subscriber(provider.as_ref(), std::io::stderr);
    if subscriber.try_init().is_ok() {
        log_panics_without_their_text();
        metrics::describe_process(service);
        warn_of_bad_level();
    }
    if let Some(error) = problem {
        tracing::warn!(%error, "traces are off: check the OTEL_EXPORTER_OTLP_* variables");
    }
    Guard(provider)
}

/// No layer has a filter of its own: with one, a library that asks `log` whether a level is enabled,
/// as rdkafka does for each new client, makes the thread's next event vanish.
fn server_subscriber<W>(
    provider: Option<&SdkTracerProvider>,
    writer: W,
) -> impl SubscriberInitExt + use<W>
where
    W: for<'a> MakeWriter<'a> + Send + Sync + 'static,
{
    let level = level_or(LevelFilter::INFO);
    let spans = provider.map(|provider| {
        tracing_opentelemetry::layer()
            .with_tracer(provider.tracer(OUR_TARGETS))
            .with_location(false)
            .with_threads(false)
    });
    let logs = tracing_subscriber::fmt::layer()
        .json()
        .flatten_event(true)
        .with_span_list(false)
        .with_writer(writer.with_filter(move |line| *line.level() <= level))
        .log_internal_errors(false);
    // Spans are at `info`, and are exported however quiet the log is.
    let recorded = provider.map_or(level, |_| level.max(LevelFilter::INFO));
    tracing_subscriber::registry()
        .with(spans)
        .with(logs)
        .with(filter(recorded))
}

/// For a command that a person watches: plain lines on stderr, of `level` and above.
pub fn init_plain(level: tracing::Level) {
    let logs = tracing_subscriber::fmt::layer()
        .without_time()
        .with_target(false)
        .with_ansi(false)
        .with_writer(std::io::stderr)
        .log_internal_errors(false);
    let subscriber = tracing_subscriber::registry().with(logs);
    if subscriber
        .with(filter(level_or(level.into())))
        .try_init()
        .is_ok()
    {
        log_panics_without_their_text();
        warn_of_bad_level();
    }
}

fn chosen_level() -> Option<Result<LevelFilter, String>> {
    let text = std::env::var(LEVEL_VARIABLE)
        .ok()
        .filter(|text| !text.is_empty())?;
    Some(text.parse().map_err(|_| text))
}

fn level_or(default: LevelFilter) -> LevelFilter {
    chosen_level().and_then(Result::ok).unwrap_or(default)
}

fn warn_of_bad_level() {
    if let Some(Err(text)) = chosen_level() {
        tracing::warn!("{LEVEL_VARIABLE} is {text:?}: use error, warn, info or debug");
    }
}

/// Libraries stay at `warn` whatever is asked for: their debug output can hold payloads and tokens.
fn filter(level: LevelFilter) -> Targets {
    Targets::new()
        .with_default(level.min(LevelFilter::WARN))
        .with_target(OUR_TARGETS, level)
}

/// A panic's text can quote the data at hand, as the one for slicing a string does.
fn log_panics_without_their_text() {
    std::panic::set_hook(Box::new(|panic| {
        let location = panic
            .location()
            .map(ToString::to_string)
            .unwrap_or_default();
        tracing::error!(location, "panicked");
    }));
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;

    #[test]
    fn every_warning_is_logged_and_no_detail_of_a_library() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let writer = Arc::new(file.reopen().unwrap());
        let _guard = server_subscriber(None, writer).set_default();
        for _ in 0..3 {
            rdkafka::ClientConfig::new();
            tracing::warn!("ours");
            tracing::info!(target: "library", "theirs");
        }
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert_eq!(log.matches("ours").count(), 3, "{log}");
        assert!(!log.contains("theirs"), "{log}");
    }
}
