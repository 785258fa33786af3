//! Lost resources as commands see them: with the user's own rights, and with the operator down too.

use std::collections::BTreeMap;
use std::fmt;

use serde_json::json;
use topicveil_api::Warning;

use super::copy::{COPY_LABEL, ResourceCopy, config_map_name, name_of};
use super::definition::Definition;
use crate::installation::{Cluster, ClusterError, find_deployment};
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};

pub(super) const LOST: &str = "ResourceLost";
pub(super) const UNCONFIRMED: &str = "DeletionUnconfirmed";

/// A resource that went away with its CustomResourceDefinition.
#[derive(Clone, Debug, PartialEq)]
pub struct LostResource {
    pub(crate) kind: Kind,
    pub(crate) object: Object,
}

impl LostResource {
    /// For `topicveil status` and the Event.
    pub fn warning(&self) -> Warning {
        let effect = match self.kind {
            Kind::TopicMonitor => "its pods have stopped",
            _ => "its last version stays in force",
        };
        Warning {
            reason: LOST.into(),
            message: format!(
                "it went away with its CustomResourceDefinition, and {effect}: apply it again, \
                 or run `topicveil lost restore` or `topicveil lost discard`"
            ),
        }
    }

    /// Likewise, while it is not known whether it is lost or was deleted.
    pub(crate) fn unconfirmed_warning(&self) -> Warning {
        Warning {
            reason: UNCONFIRMED.into(),
            message: format!(
                "{self} is deleted and still in force, because the operator cannot read its \
                 CustomResourceDefinition: the operator's log says why, and `helm upgrade` \
                 restores its rights"
            ),
        }
    }

    /// As it would be applied.
    pub fn manifest(&self) -> kube::api::DynamicObject {
        let from = &self.object;
        let mut manifest = self
            .kind
            .object(from.name(), json!({"spec": from.data["spec"]}));
        manifest.metadata.namespace = from.metadata.namespace.clone();
        manifest.metadata.labels = from.metadata.labels.clone();
        manifest.metadata.annotations = from.metadata.annotations.clone();
        manifest
    }
}

/// `Kind/name` or `Kind/namespace/name`.
impl fmt::Display for LostResource {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}/", self.kind)?;
        if let Some(namespace) = self.object.namespace() {
            write!(out, "{namespace}/")?;
        }
        out.write_str(self.object.name())
    }
}

/// By kind, namespace and name. It needs the right to list ConfigMaps in the operator's namespace.
pub(crate) async fn find(
    client: &kube::Client,
    operator_namespace: &str,
) -> Result<Vec<LostResource>, KubernetesError> {
    find_of(client, operator_namespace, &Kind::OURS).await
}

pub(crate) async fn find_of(
    client: &kube::Client,
    operator_namespace: &str,
    kinds: &[Kind],
) -> Result<Vec<LostResource>, KubernetesError> {
    let config_maps = Collection::new(client, Kind::ConfigMap, Some(operator_namespace));
    let mut copies = Vec::new();
    let mut read = |config_map: Object| copies.extend(ResourceCopy::read(&config_map));
    config_maps.visit(Some(COPY_LABEL), &mut read).await?;
    copies.sort_by_key(|it| it.resource.metadata.creation_timestamp.clone());

    let mut lost = BTreeMap::new();
    for &kind in kinds {
        // Without the right to read definitions, the leader's labels are all there is to go by.
        let definition = Definition::read(client, kind).await.ok();
        let before = lost.len();
        for copy in copies.extract_if(.., |it| it.kind == kind) {
            let object = copy.resource;
            if copy.is_lost || definition.as_ref().is_some_and(|it| it.has_lost(&object)) {
                lost.insert(name_of(kind, &object), LostResource { kind, object });
            }
        }
        if lost.len() > before {
            let mut replace = |live: Object| drop(lost.remove(&name_of(kind, &live)));
            let live = Collection::new(client, kind, None);
            match live.visit(None, &mut replace).await {
                Err(error) if !error.is_not_found() => return Err(error),
                _ => {}
            }
        }
    }
    Ok(lost.into_values().collect())
}

/// `topicveil lost`.
pub struct LostResources {
    client: kube::Client,
    namespace: String,
}

impl LostResources {
    pub async fn connect(cluster: &Cluster) -> Result<Self, ClusterError> {
        let client = cluster.connect().await?;
        // Copies must not be taken from the namespace of a Deployment that only looks like ours.
        let (deployment, true) = find_deployment(&client).await? else {
            return Err(ClusterError::Kubernetes(
                "the webhook is missing: `helm upgrade` restores it".into(),
            ));
        };
        let namespace = deployment.namespace().unwrap_or_default().to_owned();
        Ok(Self { client, namespace })
    }

    pub async fn list(&self) -> Result<Vec<LostResource>, ClusterError> {
        Ok(find(&self.client, &self.namespace).await?)
    }

    /// Creates the resource again, through admission. The operator then removes the old copy.
    pub async fn restore(&self, lost: &LostResource) -> Result<(), ClusterError> {
        let collection = Collection::new(&self.client, lost.kind, lost.object.namespace());
        match collection.find(lost.object.name()).await {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Ok(collection.create(&lost.manifest()).await.map(drop)?),
            Err(error) if error.is_not_found() => Err(ClusterError::Kubernetes(
                "its CustomResourceDefinition is missing: `helm upgrade` restores that".into(),
            )),
            Err(error) => Err(error.into()),
        }
    }

    /// Ends its effect, as deleting the resource would have.
    pub async fn discard(&self, lost: &LostResource) -> Result<(), ClusterError> {
        let config_maps = Collection::new(&self.client, Kind::ConfigMap, Some(&self.namespace));
        match config_maps.delete(&config_map_name(&lost.object)).await {
            Err(error) if !error.is_not_found() => Err(error.into()),
            _ => Ok(()),
        }
    }
}
