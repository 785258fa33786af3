use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;
use topicveil_api::{LaterDiscoveries, Warning};

use super::{ConnectedPods, ENTRY, PodGroup, REPLICA_STATUS_LABEL, ReplicaStatus};
use crate::Settings;
use crate::kubernetes::{Collection, Kind, KubernetesError};
use crate::model::Models;
use crate::store::Store;

/// Lets the reports that answer one policy change arrive together, and bounds the rate of writes.
const DEBOUNCE: Duration = Duration::from_millis(500);
const RENEW: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(5);
/// A ConfigMap holds 1 MiB.
const MAX_BYTES: usize = 900 * 1024;

/// Keeps this replica's status in its ConfigMap.
pub struct ReplicaStatusWriter {
    config_maps: Collection,
    replica: String,
    /// The replica's pod, with which the ConfigMap is removed.
    owner: Option<OwnerReference>,
}

impl ReplicaStatusWriter {
    pub fn new(client: &kube::Client, settings: &Settings, pod_uid: Option<String>) -> Self {
        let owner = pod_uid.map(|uid| OwnerReference {
            api_version: "v1".into(),
            kind: "Pod".into(),
            name: settings.pod_name.clone(),
            uid,
            ..Default::default()
        });
        let config_maps = Collection::new(client, Kind::ConfigMap, Some(&settings.namespace));
        Self {
            config_maps,
            replica: settings.pod_name.clone(),
            owner,
        }
    }

    /// Never returns.
    pub async fn follow(&self, pods: &Arc<ConnectedPods>, mut models: Models, store: Store) {
        let mut written: Option<(ReplicaStatus, Instant)> = None;
        loop {
            let served = models.borrow_and_update().clone();
            let labels = |namespace: &str| store.namespace_labels(namespace).unwrap_or_default();
            let mut status = pods.summarise(&served.model, &labels);
            pods.topic_use
                .add_warnings(&mut status, &served.model, &store);
            drop(served);
            if !written
                .as_ref()
                .is_some_and(|(last, at)| *last == status && at.elapsed() < RENEW)
            {
                match self
                    .write(ReplicaStatus {
                        renewed: Timestamp::now(),
                        ..status.clone()
                    })
                    .await
                {
                    Ok(()) => written = Some((status, Instant::now())),
                    Err(error) => tracing::warn!(%error, "sidecar counts are out of date"),
                }
            }
            tokio::select! {
                () = pods.changed.notified() => {}
                Ok(()) = models.changed() => {}
                () = tokio::time::sleep(RETRY) => {}
            }
            tokio::time::sleep(DEBOUNCE).await;
        }
    }

    /// Leaves a status that has already expired.
    pub async fn withdraw(&self) -> Result<(), KubernetesError> {
        self.write(ReplicaStatus::default()).await
    }

    async fn write(&self, mut status: ReplicaStatus) -> Result<(), KubernetesError> {
        status.replica = self.replica.clone();
        status.version = env!("CARGO_PKG_VERSION").into();
        let name = format!("{}-roster", self.replica);
        let mut config_map =
            Kind::ConfigMap.object(&name, json!({"data": {ENTRY: to_bounded_json(status)}}));
        config_map.metadata.labels =
            Some([(REPLICA_STATUS_LABEL.to_owned(), "true".to_owned())].into());
        config_map.metadata.owner_references = self.owner.clone().map(|owner| vec![owner]);
        self.config_maps.apply(&config_map).await.map(drop)
    }
}

/// The status as JSON. If it is too large, the largest groups lose their details, so that one
/// namespace cannot stop the counts of all.
fn to_bounded_json(mut status: ReplicaStatus) -> String {
    for it in &mut status.groups {
        it.later_discoveries = LaterDiscoveries::set_aside(&mut it.discoveries, &mut it.warnings);
    }
    let text = json!(status).to_string();
    let mut size = text.len();
    if size <= MAX_BYTES {
        return text;
    }
    let details = |group: &PodGroup| {
        json!([
            group.warnings,
            group.discoveries,
            group.later_discoveries,
            group.unread,
            group.findings,
            group.partly_sampled
        ])
        .to_string()
        .len()
    };
    let mut groups: Vec<_> = status
        .groups
        .iter_mut()
        .map(|group| (details(group), group))
        .collect();
    groups.sort_by_key(|(details, _)| *details);
    while size > MAX_BYTES
        && let Some((before, group)) = groups.pop()
    {
        let message =
            "too many warnings and counts of unread records to keep: see the pod's log and metrics"
                .into();
        group.warnings = vec![Warning {
            reason: "DetailsDropped".into(),
            message,
        }];
        group.discoveries.clear();
        group.later_discoveries = LaterDiscoveries::default();
        group.unread.clear();
        (group.findings, group.partly_sampled) = (None, None);
        size = size + details(group) - before;
    }
    json!(status).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_that_an_older_replica_does_not_know_is_kept_out_of_its_way() {
        let found = json!({"topic": "t", "field": "password", "kind": "secret"});
        let status = json!({"groups": [{"discoveries": [found]}]});
        let status: ReplicaStatus = serde_json::from_value(status).unwrap();
        let text = to_bounded_json(status.clone());
        let written: serde_json::Value = serde_json::from_str(&text).unwrap();
        assert_eq!(written["groups"][0]["discoveries"], json!([]));
        assert_eq!(
            written["groups"][0]["warnings"][0]["reason"],
            "DiscoveryIncomplete"
        );
        let config_map = Kind::ConfigMap.object("r", json!({"data": {ENTRY: text}}));
        assert!(ReplicaStatus::read(&config_map, status.renewed) == Some(status));
    }

    #[test]
    fn an_oversized_status_trims_only_the_largest_groups() {
        let group = |count| PodGroup {
            pods: vec!["pod".into()],
            warnings: vec![
                Warning {
                    reason: "Noisy".into(),
                    message: "x".repeat(500)
                };
                count
            ],
            ..Default::default()
        };
        let groups = [vec![group(1)], vec![group(16); 200]].concat();
        let text = to_bounded_json(ReplicaStatus {
            groups,
            ..Default::default()
        });
        let status: ReplicaStatus = serde_json::from_str(&text).unwrap();
        assert!(text.len() <= MAX_BYTES);
        assert_eq!(
            (
                status.groups.len(),
                status.groups[0].warnings[0].reason.as_str()
            ),
            (201, "Noisy")
        );
    }
}
