//! What tells a resource that was deleted from one that went with its definition.

use topicveil_crds::GROUP;

use crate::kubernetes::{Collection, Kind, KubernetesError, Object};

/// A kind's CustomResourceDefinition, if it has one.
pub struct Definition(pub Option<Object>);

impl Definition {
    pub async fn read(client: &kube::Client, kind: Kind) -> Result<Self, KubernetesError> {
        let definitions = Collection::new(client, Kind::CustomResourceDefinition, None);
        let name = format!("{}.{GROUP}", kind.resource().plural);
        definitions.get(&name).await.map(Self)
    }

    /// Whether the definition that the resource was made under is gone or going.
    pub fn has_lost(&self, resource: &Object) -> bool {
        self.0.as_ref().is_none_or(|definition| {
            definition.metadata.deletion_timestamp.is_some()
                || definition.metadata.creation_timestamp > resource.metadata.creation_timestamp
        })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
    use serde_json::json;

    use super::*;
    use crate::kubernetes::example;

    fn created(second: i64) -> Object {
        let mut object = example("a", 1, json!({}));
        object.metadata.creation_timestamp = Some(Time(Timestamp::from_second(second).unwrap()));
        object
    }

    #[test]
    fn a_definition_that_is_absent_terminating_or_newer_has_lost_the_resource() {
        let mut terminating = created(1);
        terminating.metadata.deletion_timestamp = Some(Time(Timestamp::UNIX_EPOCH));
        for (definition, has_lost) in [
            (None, true),
            (Some(terminating), true),
            (Some(created(6)), true),
            (Some(created(5)), false),
        ] {
            assert_eq!(Definition(definition).has_lost(&created(5)), has_lost);
        }
    }
}
