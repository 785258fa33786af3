use topicveil_api::{Feature, Features};
use topicveil_engine::SchemaSource;

use super::{Caller, ControlApi};
use crate::model::{enforces_registry_tags, too_old};
use crate::server::Failure;

impl ControlApi {
    /// `subject` is the registry's subject, in whose context the ID is looked up.
    pub(super) async fn schema(
        &self,
        caller: &Caller,
        features: Features,
        connection: &str,
        id: &str,
        subject: Option<&str>,
    ) -> Result<Option<SchemaSource>, Failure> {
        let id = id
            .parse()
            .map_err(|_| Failure::invalid("write a schema ID like id-7"))?;
        let backends = &self.services.backends;
        let Some(registry) = backends.registry(&self.served().model, connection)? else {
            return Ok(None);
        };
        let schema = registry.schema_of_subject(&id, subject).await;
        let schema = schema.map_err(Failure::unavailable)?;
        self.check_tags_are_understood(caller, features, schema.as_ref())
            .await?;
        Ok(schema)
    }

    /// Refuses a schema to a sidecar that would miss the tags beside it and so pass plaintext. It
    /// takes that for an outage, and holds the records of that schema.
    async fn check_tags_are_understood(
        &self,
        caller: &Caller,
        features: Features,
        schema: Option<&SchemaSource>,
    ) -> Result<(), Failure> {
        let is_ignored =
            |it: &&SchemaSource| !it.tags.is_empty() && !features.has(Feature::RegistryTags);
        let Some(schema) = schema.filter(is_ignored) else {
            return Ok(());
        };
        let scope = self.scope(caller).await?;
        let served = self.served();
        let covering = served.model.covering_caller(&scope);
        let specs: Vec<_> = covering.iter().map(|it| &it.1.spec).collect();
        let Some(enforces) = enforces_registry_tags(&specs, schema) else {
            return Ok(());
        };
        self.pods.note_registry_tags(caller.holder());
        if enforces {
            return Err(Failure::unavailable(too_old(Feature::RegistryTags).message));
        }
        Ok(())
    }
}
