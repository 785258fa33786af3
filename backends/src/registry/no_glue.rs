//! In place of `glue.rs` without the feature `aws`. Manifests may name Glue until a schema is needed.

use topicveil_api::{ControlError, SecretData};
use topicveil_rules::SchemaRegistry;

use super::api::Api;
use super::entry::Entry;

pub(super) struct Glue;

impl Glue {
    pub fn new(_: &SchemaRegistry, _: &SecretData) -> Result<Self, ControlError> {
        Ok(Self)
    }

    pub async fn by_id(&self, _: &Api, _: &str) -> Result<Option<Entry>, ControlError> {
        Err(ControlError::Invalid(
            "the schema is in AWS Glue, and this build has no client for that: use the `topicveil` command or the data service".into(),
        ))
    }
}
