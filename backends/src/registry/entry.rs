//! One schema as a registry holds it, and the walk over its references.

use std::collections::{BTreeMap, HashSet};

use topicveil_api::ControlError;
use topicveil_engine::{SchemaFormat, SchemaId, SchemaReference, SchemaSource};

use super::api::Api;
use super::{MAX_SCHEMA_BYTES, PEER, apicurio, confluent};

const MAX_REFERENCES: usize = 1000;

pub(super) type Tags = BTreeMap<String, Vec<String>>;

pub(super) struct Entry {
    pub format: SchemaFormat,
    pub text: String,
    pub references: Vec<Link>,
    pub tags: Tags,
    /// It has the number but is not of the subject, or not of the kind of ID, that was asked for.
    pub is_fallback: bool,
}

/// The name by which one schema imports another, and the other's path in the registry.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Link {
    pub name: String,
    pub path: Vec<String>,
}

/// The name of a reference that the registry does not have.
pub(super) struct Dangling(String);

impl Entry {
    /// Follows links depth first, so that each schema comes after those it needs.
    pub async fn resolve(
        self,
        api: &Api,
        id: &SchemaId,
    ) -> Result<Result<SchemaSource, Dangling>, ControlError> {
        let (mut references, mut met, mut bytes) = (Vec::new(), HashSet::new(), 0);
        let mut tags = self.tags;
        let mut stack = vec![(None, self.references.into_iter())];
        while let Some((_, links)) = stack.last_mut() {
            let Some(link) = links.next() else {
                references.extend(stack.pop().and_then(|(finished, _)| finished));
                continue;
            };
            if !met.insert(link.clone()) {
                continue;
            }
            let entry = match id {
                SchemaId::Id(_) | SchemaId::Guid(_) => confluent::by_link(api, &link.path).await?,
                _ => apicurio::by_path(api, &link.path).await?,
            };
            let Some(entry) = entry else {
                return Ok(Err(Dangling(link.name)));
            };
            bytes += entry.text.len() + size_of_tags(&entry.tags);
            if met.len() > MAX_REFERENCES || bytes > MAX_SCHEMA_BYTES {
                let size = MAX_SCHEMA_BYTES >> 20;
                return Err(ControlError::Invalid(format!(
                    "schema {id} has more than {MAX_REFERENCES} references or {size} MiB of them"
                )));
            }
            for (path, names) in entry.tags {
                if names_its_record(entry.format, &path) {
                    let all = tags.entry(path).or_default();
                    all.extend(names);
                    all.sort_unstable();
                    all.dedup();
                }
            }
            let reference = SchemaReference {
                name: link.name,
                text: entry.text,
            };
            stack.push((Some(reference), entry.references.into_iter()));
        }
        Ok(Ok(SchemaSource {
            format: self.format,
            text: self.text,
            references,
            tags,
        }))
    }
}

impl Dangling {
    pub fn of(self, id: &SchemaId) -> ControlError {
        ControlError::Unavailable(format!(
            "schema {id} refers to {:?}, which {PEER} does not have",
            self.0
        ))
    }
}

/// Whether a referenced schema's tag path means the same fields in the schema that imports it.
/// A wider wildcard would reach the importer's own fields, and JSON's paths start at the root.
fn names_its_record(format: SchemaFormat, path: &str) -> bool {
    let is_exact =
        |(record, field): (&str, &str)| !record.contains(['*', '?']) && !field.contains("**");
    format != SchemaFormat::Json && path.rsplit_once('.').is_some_and(is_exact)
}

pub(super) fn size_of_tags(tags: &Tags) -> usize {
    let words = tags.keys().chain(tags.values().flatten());
    words.map(String::len).sum()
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
