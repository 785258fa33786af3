use std::sync::Arc;

use topicveil_api::{Connection, Credentials, SecretData};
use topicveil_rules::{ConnectionTls, KafkaConnectionSpec, SchemaRegistry};

use super::NotReady;
use crate::kubernetes::{Fields, Object};

/// A KafkaConnection with its Secrets read. Only `served` ever leaves the operator.
#[derive(Clone, PartialEq)]
pub struct ConnectionState {
    pub served: Connection,
    pub violations_topic: Option<String>,
    pub audit_topic: Option<String>,
    /// For publishing events. Sidecars work without it.
    pub credentials: Result<Credentials, NotReady>,
    pub registry: Option<Result<RegistrySettings, NotReady>>,
}

#[derive(Clone, PartialEq)]
pub struct RegistrySettings {
    pub spec: SchemaRegistry,
    pub ca: Option<String>,
    pub credentials: SecretData,
}

/// Fails if sidecars could not reach the brokers with it.
pub fn resolve_connection(
    object: &Object,
    secrets: &[Arc<Object>],
) -> Result<ConnectionState, NotReady> {
    let spec: KafkaConnectionSpec = object.spec().map_err(NotReady::invalid)?;
    spec.check().map_err(NotReady::invalid)?;
    let ca = authority(spec.tls.as_ref(), secrets)?;
    let credentials = secret(spec.credentials_secret.as_deref(), secrets).and_then(|data| {
        let name = spec.credentials_secret.as_deref().unwrap_or_default();
        Credentials::parse(&data)
            .map_err(|error| NotReady::new("SecretInvalid", format!("Secret {name}: {error}")))
    });
    let registry = spec.schema_registry.as_ref().map(|registry| {
        Ok(RegistrySettings {
            spec: registry.clone(),
            ca: authority(registry.tls.as_ref(), secrets)?,
            credentials: secret(registry.credentials_secret.as_deref(), secrets)?,
        })
    });
    Ok(ConnectionState {
        served: Connection::from_spec(object.name(), &spec, ca),
        violations_topic: spec.violations_topic,
        audit_topic: spec.audit_topic,
        credentials,
        registry,
    })
}

fn secret(name: Option<&str>, secrets: &[Arc<Object>]) -> Result<SecretData, NotReady> {
    let Some(name) = name else {
        return Ok(SecretData::default());
    };
    let found = secrets.iter().find(|secret| secret.name() == name);
    found.map(|secret| secret.secret_data()).ok_or_else(|| {
        NotReady::new(
            "SecretNotFound",
            format!("create the Secret {name} in the operator's namespace"),
        )
    })
}

fn authority(
    tls: Option<&ConnectionTls>,
    secrets: &[Arc<Object>],
) -> Result<Option<String>, NotReady> {
    let Some(name) = tls.and_then(|tls| tls.ca_secret.as_deref()) else {
        return Ok(tls.and_then(|tls| tls.ca.clone()));
    };
    // Every pod receives this text, so a private key bundled with it must not go along.
    match secret(Some(name), secrets)?.text("ca.crt") {
        Some(pem) if pem.contains("BEGIN CERTIFICATE") && !pem.contains("PRIVATE KEY") => {
            Ok(Some(pem.to_owned()))
        }
        _ => Err(NotReady::new(
            "SecretInvalid",
            format!("Secret {name} needs an entry ca.crt with PEM certificates and no private key"),
        )),
    }
}
