//! Asking [`Control`] for what the engine lacks.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use tokio::time::Instant;
use topicveil_engine::{GenerationId, KeyError, Module, Need, ReaderKey, Schema, WriterKey};

use super::cache::{Answer, Fetched, KnownGeneration, Lease, SchemaHome};
use crate::{Control, ControlError, GenerationAnswer, Policy, check_module, telemetry};

/// Well inside the 30 seconds after which Kafka clients give up on a request.
const TIMEOUT: Duration = Duration::from_secs(8);
const MAX_LEASE: Duration = Duration::from_secs(7 * 86_400);

static LOOKUPS: LazyLock<Family<[(&str, &str); 2], Counter>> = LazyLock::new(|| {
    telemetry::register("lookups", "Schemas and keys asked for", Family::default())
});

#[tracing::instrument(name = "lookup", skip_all, fields(otel.kind = "client", %need))]
pub(super) async fn fetch(
    control: &dyn Control,
    policy: &Policy,
    home: &SchemaHome,
    need: &Need,
) -> Result<Fetched, ControlError> {
    Ok(match need {
        Need::Schema(id) => {
            let schema = async {
                let source = control.schema(&home.connection, id).await?;
                Ok(source.map(|source| Arc::new(Schema::compile(&source))))
            };
            Fetched::Schema(home.clone(), *id, timed("schema", schema).await)
        }
        Need::WriterKey(name) => {
            let writer = async {
                let material = control.writer_key(name).await?;
                Ok(Some(Arc::new(WriterKey::new(&material).map_err(unusable)?)))
            };
            Fetched::Writer(name.clone(), timed("writer_key", writer).await)
        }
        Need::Generation(id) => Fetched::Generation(
            *id,
            timed("generation", generation(control, policy, id)).await,
        ),
        Need::Module(sha256) => {
            let module = async {
                let bytes = control.module(sha256).await?;
                check_module(&bytes, sha256)?;
                Ok(Some(Arc::new(Module::compile(&bytes))))
            };
            Fetched::Module(sha256.clone(), timed("module", module).await)
        }
        Need::Rules(reason) | Need::StreamsState(reason) => {
            return Err(ControlError::Unavailable(reason.clone()));
        }
    })
}

async fn generation(
    control: &dyn Control,
    policy: &Policy,
    id: &GenerationId,
) -> Answer<KnownGeneration> {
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
    for kind in ["schema", "writer_key", "generation", "module"] {
        drop(LOOKUPS.get_or_create(&[("kind", kind), ("result", "failed")]));
    }
}

async fn timed<T>(kind: &'static str, asking: impl Future<Output = Answer<T>>) -> Answer<T> {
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
