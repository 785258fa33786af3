//! Asking [`Control`] for what the engine lacks.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;

use aws_lc_rs::digest::{SHA256, digest};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use topicveil_api::{Control, ControlError, GenerationAnswer, Policy, check_module};
use topicveil_engine::{
    GenerationId, KeyError, Module, PseudonymKey, ReaderKey, Schema, SchemaSource, WriterKey,
};
use topicveil_telemetry as telemetry;

use super::request::{Answer, Found, KnownGeneration, Lease, Request};
use crate::lock;

/// Well inside the 30 seconds after which Kafka clients give up on a request.
const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_LEASE: Duration = Duration::from_secs(7 * 86_400);

static LOOKUPS: LazyLock<Family<[(&str, &str); 2], Counter>> = LazyLock::new(|| {
    telemetry::register("lookups", "Schemas and keys asked for", Family::default())
});

/// Compiled schemas by the digest of their source. Plans are cached by a schema's identity, so
/// subjects that share a schema share its plans too.
#[derive(Default)]
pub(super) struct CompiledSchemas(Mutex<HashMap<Vec<u8>, Weak<Schema>>>);

impl CompiledSchemas {
    fn of(&self, source: &SchemaSource) -> Arc<Schema> {
        let Ok(text) = serde_json::to_vec(source) else {
            return Arc::new(Schema::compile(source));
        };
        let digest = digest(&SHA256, &text);
        if let Some(schema) = lock(&self.0).get(digest.as_ref()).and_then(Weak::upgrade) {
            return schema;
        }
        let compiled = Arc::new(Schema::compile(source));
        let mut all = lock(&self.0);
        let entry = all.entry(digest.as_ref().into()).or_default();
        entry.upgrade().unwrap_or_else(|| {
            *entry = Arc::downgrade(&compiled);
            compiled
        })
    }

    pub fn forget_unused(&self) {
        lock(&self.0).retain(|_, schema| schema.strong_count() > 0);
    }
}

#[tracing::instrument(name = "lookup", skip_all, fields(otel.kind = "client", need = %request))]
pub(super) async fn ask(
    control: &dyn Control,
    policy: &Policy,
    compiled: &Arc<CompiledSchemas>,
    request: &Request,
) -> Answer {
    match request {
        Request::Schema(scope, id) => {
            let schema = async {
                let source = control
                    .schema_of_subject(&scope.connection, id, scope.subject.as_deref())
                    .await?;
                let (Some(source), compiled) = (source, compiled.clone()) else {
                    return Ok(None);
                };
                compile(move || Found::Schema(compiled.of(&source))).await
            };
            timed("schema", schema).await
        }
        Request::WriterKey(name) => {
            let writer = async {
                let material = control.writer_key(name).await?;
                let writer = WriterKey::new(&material).map_err(unusable)?;
                Ok(Some(Found::Writer(Arc::new(writer))))
            };
            timed("writer_key", writer).await
        }
        Request::Generation(id) => {
            let known = async {
                let known = generation(control, policy, id).await?;
                Ok(known.map(Found::Generation))
            };
            timed("generation", known).await
        }
        Request::PseudonymKey(name) | Request::PseudonymMarker(name) => {
            let key = async {
                let writes = matches!(request, Request::PseudonymKey(_));
                let material = control.pseudonym_key(name, writes).await?;
                Ok(Some(Found::Pseudonyms(PseudonymKey::new(&material).into())))
            };
            timed("pseudonym_key", key).await
        }
        Request::Module(sha256) => {
            let module = async {
                let bytes = control.module(sha256).await?;
                check_module(&bytes, sha256)?;
                compile(move || Found::Module(Arc::new(Module::compile(&bytes)))).await
            };
            timed("module", module).await
        }
    }
}

/// A large schema or module must not stall the connections on this thread. Few at a time, since a
/// batch may name hundreds.
async fn compile(work: impl FnOnce() -> Found + Send + 'static) -> Answer {
    static TURN: Semaphore = Semaphore::const_new(2);
    let turn = TURN.acquire().await;
    let compiled = tokio::task::spawn_blocking(move || (work(), drop(turn)).0).await;
    let cut_short = |_| ControlError::Unavailable("compiling it was cut short".into());
    compiled.map(Some).map_err(cut_short)
}

async fn generation(
    control: &dyn Control,
    policy: &Policy,
    id: &GenerationId,
) -> Result<Option<KnownGeneration>, ControlError> {
    let asked = Instant::now();
    Ok(match control.generation(id).await? {
        GenerationAnswer::Unknown => None,
        GenerationAnswer::Destroyed { key } => Some(KnownGeneration {
            key,
            lease: None,
            is_destroyed: true,
        }),
        GenerationAnswer::Granted {
            key,
            generation,
            lease_seconds,
        } if policy.grants_key(&key) => {
            let length = Duration::from_secs(lease_seconds).min(MAX_LEASE);
            let reader = Arc::new(ReaderKey::new(&generation).map_err(unusable)?);
            // Renewing early leaves most of a lease for an outage.
            let lease = Lease {
                reader,
                renew_at: asked + length / 10,
                ends_at: asked + length,
            };
            Some(KnownGeneration {
                key,
                lease: Some(lease),
                is_destroyed: false,
            })
        }
        GenerationAnswer::Known { key } | GenerationAnswer::Granted { key, .. } => {
            Some(KnownGeneration {
                key,
                lease: None,
                is_destroyed: false,
            })
        }
    })
}

/// An alert on a counter needs to see it at zero first.
pub(super) fn initialise_metrics() {
    for kind in [
        "schema",
        "writer_key",
        "generation",
        "module",
        "pseudonym_key",
        "subject_writers",
        "subject_secrets",
    ] {
        drop(LOOKUPS.get_or_create(&[("kind", kind), ("result", "failed")]));
    }
}

pub(super) async fn timed<T>(
    kind: &'static str,
    asking: impl Future<Output = Result<Option<T>, ControlError>>,
) -> Result<Option<T>, ControlError> {
    let answer = tokio::time::timeout(TIMEOUT, asking)
        .await
        .unwrap_or_else(|_| {
            Err(ControlError::Unavailable(format!(
                "no answer within {} seconds",
                TIMEOUT.as_secs()
            )))
        });
    let result = match answer {
        Ok(Some(_)) => "found",
        Ok(None) => "unknown",
        Err(_) => "failed",
    };
    LOOKUPS
        .get_or_create(&[("kind", kind), ("result", result)])
        .inc();
    answer
}

fn unusable(error: KeyError) -> ControlError {
    ControlError::Invalid(error.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_only_thread_of_a_runtime_goes_on_serving_while_something_is_compiled() {
        let (served, was_served) = std::sync::mpsc::channel();
        let compiling = compile(move || {
            was_served.recv_timeout(Duration::from_secs(60)).unwrap();
            Found::Module(Arc::new(Module::compile(b"")))
        });
        let (compiled, ()) = tokio::join!(compiling, async { served.send(()).unwrap() });
        assert!(matches!(compiled, Ok(Some(Found::Module(_)))));
    }
}
