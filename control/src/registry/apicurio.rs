//! Apicurio's own API, versions 2 and 3.

use serde::Deserialize;
use serde_json::Value;
use topicveil_engine::SchemaFormat;

use super::confluent::format_named;
use super::{Entry, Link, PEER, Registry};
use crate::{ControlError, http};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    name: String,
    group_id: Option<String>,
    artifact_id: String,
    version: String,
}

pub(super) async fn entry(
    registry: &Registry,
    path: &[String],
) -> Result<Option<Entry>, ControlError> {
    let below = |last: &str| [path, &[last.into()]].concat();
    let is_version_3 = registry.base.path().trim_end_matches('/').ends_with("/v3");
    let is_by_name = path.first().is_some_and(|it| it == "groups");
    let content = if is_version_3 && is_by_name {
        below("content")
    } else {
        path.to_vec()
    };
    let Some(answer) = registry.get(&content, &[]).await? else {
        return Ok(None);
    };
    let text = String::from_utf8_lossy(&answer.body).into_owned();
    let format = match answer
        .headers
        .get("x-registry-artifacttype")
        .and_then(|it| it.to_str().ok())
    {
        Some(name) => format_named(name)?,
        None => format_of(&text),
    };
    let references: Vec<Reference> = match registry.get(&below("references"), &[]).await? {
        Some(answer) => http::json(PEER, &answer.body)?,
        None => Vec::new(),
    };
    let link = |reference: Reference| {
        let group = reference.group_id.unwrap_or_else(|| "default".into());
        let path = [
            "groups".into(),
            group,
            "artifacts".into(),
            reference.artifact_id,
            "versions".into(),
            reference.version,
        ];
        Link {
            name: reference.name,
            path: path.into(),
        }
    };
    Ok(Some(Entry {
        format,
        text,
        references: references.into_iter().map(link).collect(),
    }))
}

/// Content fetched by its ID comes without a type.
fn format_of(text: &str) -> SchemaFormat {
    let is_avro = |schema: &Value| match schema["type"].as_str() {
        _ if !schema.is_object() => true,
        _ if schema.get("$schema").is_some() => false,
        Some("object" | "integer" | "number") | None => false,
        Some(_) => true,
    };
    match serde_json::from_str(text) {
        Ok(schema) if is_avro(&schema) => SchemaFormat::Avro,
        Ok(_) => SchemaFormat::Json,
        Err(_) => SchemaFormat::Protobuf,
    }
}
