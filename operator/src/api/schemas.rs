use topicveil_api::{Feature, Features, Workload};
use topicveil_engine::SchemaSource;

use super::ControlApi;
use crate::model::{enforces_registry_tags, too_old};
use crate::server::Failure;

impl ControlApi {
    /// Refuses a schema to a sidecar that would miss the tags beside it and so pass plaintext. It
    /// takes that for an outage, and holds the records of that schema.
    pub(super) async fn check_tags_are_understood(
        &self,
        workload: &Workload,
        features: Features,
        schema: Option<&SchemaSource>,
    ) -> Result<(), Failure> {
        let is_ignored =
            |it: &&SchemaSource| !it.tags.is_empty() && !features.has(Feature::RegistryTags);
        let Some(schema) = schema.filter(is_ignored) else {
            return Ok(());
        };
        let labels = self.namespace_labels(&workload.namespace).await?;
        let served = self.served();
        let covering = served.model.covering(&workload.namespace, &labels);
        let specs: Vec<_> = covering.iter().map(|it| &it.1.spec).collect();
        let Some(enforces) = enforces_registry_tags(&specs, schema) else {
            return Ok(());
        };
        self.pods.note_registry_tags(workload);
        if enforces {
            return Err(Failure::unavailable(too_old(Feature::RegistryTags).message));
        }
        Ok(())
    }
}
