//! Confluent's REST API, which Karapace, Redpanda and Apicurio also serve.

use serde::Deserialize;
use topicveil_engine::SchemaFormat;

use super::{Entry, Link, PEER, Registry};
use crate::{ControlError, http};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

pub(super) async fn entry(
    registry: &Registry,
    path: &[String],
) -> Result<Option<Entry>, ControlError> {
    // Records outlive a soft-deleted version of their schema's references.
    let query: &[_] = if path.first().is_some_and(|it| it == "subjects") {
        &[("deleted", "true")]
    } else {
        &[]
    };
    let Some(answer) = registry.get(path, query).await? else {
        return Ok(None);
    };
    let registered: Registered = http::json(PEER, &answer.body)?;
    let link = |reference: Reference| Link {
        name: reference.name,
        path: vec![
            "subjects".into(),
            reference.subject,
            "versions".into(),
            reference.version.to_string(),
        ],
    };
    Ok(Some(Entry {
        format: format_named(registered.schema_type.as_deref().unwrap_or("AVRO"))?,
        text: registered.schema,
        references: registered
            .references
            .into_iter()
            .flatten()
            .map(link)
            .collect(),
    }))
}

pub(super) fn format_named(name: &str) -> Result<SchemaFormat, ControlError> {
    match name {
        "AVRO" => Ok(SchemaFormat::Avro),
        "PROTOBUF" => Ok(SchemaFormat::Protobuf),
        "JSON" => Ok(SchemaFormat::Json),
        other => Err(ControlError::Invalid(format!(
            "{PEER} has a schema of type {other:?}; only Avro, Protobuf and JSON Schema are supported"
        ))),
    }
}
