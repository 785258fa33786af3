//! Apicurio's own API, versions 2 and 3.

use serde::Deserialize;
use serde_json::Value;
use topicveil_api::ControlError;
use topicveil_engine::{SchemaFormat, SchemaId};

use super::api::Api;
use super::entry::{Entry, Link, Tags, format_named};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Reference {
    name: String,
    group_id: Option<String>,
    artifact_id: String,
    version: String,
}

/// The same number as the other kind of ID. A record's prefix does not say which kind it holds.
pub(super) fn other_kind(id: &SchemaId) -> Option<SchemaId> {
    match *id {
        SchemaId::ApicurioContent(number) => Some(SchemaId::ApicurioGlobal(number)),
        SchemaId::ApicurioGlobal(number) => Some(SchemaId::ApicurioContent(number)),
        _ => None,
    }
}

fn kind_of(id: &SchemaId) -> Option<(&'static str, String)> {
    match id {
        SchemaId::ApicurioContent(number) => Some(("contentId", number.to_string())),
        SchemaId::ApicurioGlobal(number) => Some(("globalId", number.to_string())),
        _ => None,
    }
}

pub(super) async fn by_id(api: &Api, id: &SchemaId) -> Result<Option<Entry>, ControlError> {
    match kind_of(id) {
        Some((kind, number)) => by_path(api, &["ids".into(), format!("{kind}s"), number]).await,
        None => Ok(None),
    }
}

/// Whether the schema is a version of the artifact of this name, in any group.
pub(super) async fn is_of_artifact(
    api: &Api,
    id: &SchemaId,
    artifact: &str,
) -> Result<bool, ControlError> {
    let Some((kind, number)) = kind_of(id) else {
        return Ok(false);
    };
    let query = [(kind, number.as_str()), ("limit", "1000")];
    let answer = api.get(&["search", "artifacts"], &query).await?;
    if answer.lacks_route() {
        return Ok(false);
    }
    let found: Value = answer.json()?.unwrap_or_default();
    let mut artifacts = found["artifacts"].as_array().into_iter().flatten();
    // Version 2 says `id`.
    Ok(artifacts.any(|it| it["artifactId"] == artifact || it["id"] == artifact))
}

pub(super) async fn by_path(api: &Api, path: &[String]) -> Result<Option<Entry>, ControlError> {
    let below = |last: &str| [path, &[last.into()]].concat();
    let is_version_3 = api.base.path().trim_end_matches('/').ends_with("/v3");
    let is_by_name = path.first().is_some_and(|it| it == "groups");
    let answer = match (is_version_3, is_by_name) {
        (true, true) => api.get(&below("content"), &[]).await?,
        (true, false) => api.get(path, &[("returnArtifactType", "true")]).await?,
        (false, _) => api.get(path, &[]).await?,
    };
    if answer.found()?.is_none() {
        return Ok(None);
    }
    let text = String::from_utf8_lossy(&answer.body).into_owned();
    let format = match answer.header("x-registry-artifacttype") {
        Some(name) => format_named(name)?,
        None => format_of(&text),
    };
    // A replica that lags has neither, and the content without its references must not be kept.
    let references = api.get(&below("references"), &[]).await?;
    let Some(references) = references.json::<Vec<Reference>>()? else {
        return Ok(None);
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
        tags: Tags::new(),
        is_fallback: false,
    }))
}

/// Content looked up by its ID comes without a type.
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
