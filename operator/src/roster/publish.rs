use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde_json::json;
use topicveil_api::Warning;

use super::{ENTRY, Group, Members, ROSTER_LABEL, Roster};
use crate::Settings;
use crate::kubernetes::{Collection, Kind, KubernetesError};
use crate::model::Models;
use crate::store::Store;

/// Lets the reports that answer one policy change arrive together, and bounds the rate of writes.
const SETTLE: Duration = Duration::from_millis(500);
const RENEW: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_secs(5);
/// A ConfigMap holds 1 MiB.
const MAX_BYTES: usize = 900 * 1024;

/// Keeps this replica's roster in its ConfigMap.
pub struct RosterWriter {
    config_maps: Collection,
    replica: String,
    /// The replica's pod, with which the ConfigMap is removed.
    owner: Option<OwnerReference>,
}

impl RosterWriter {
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
    pub async fn follow(&self, members: &Arc<Members>, mut models: Models, store: Store) {
        let mut written: Option<(Roster, Instant)> = None;
        loop {
            let served = models.borrow_and_update().clone();
            let labels = |namespace: &str| {
                store
                    .borrow()
                    .namespace_labels(namespace)
                    .unwrap_or_default()
            };
            let roster = members.roster(&served.model, &labels);
            drop(served);
            if !written
                .as_ref()
                .is_some_and(|(last, at)| *last == roster && at.elapsed() < RENEW)
            {
                match self
                    .write(Roster {
                        renewed: Timestamp::now(),
                        ..roster.clone()
                    })
                    .await
                {
                    Ok(()) => written = Some((roster, Instant::now())),
                    Err(error) => tracing::warn!(%error, "sidecar counts are out of date"),
                }
            }
            tokio::select! {
                () = members.changed.notified() => {}
                Ok(()) = models.changed() => {}
                () = tokio::time::sleep(RETRY) => {}
            }
            tokio::time::sleep(SETTLE).await;
        }
    }

    /// Leaves a roster that has already expired.
    pub async fn withdraw(&self) -> Result<(), KubernetesError> {
        self.write(Roster::default()).await
    }

    async fn write(&self, mut roster: Roster) -> Result<(), KubernetesError> {
        roster.replica = self.replica.clone();
        roster.version = env!("CARGO_PKG_VERSION").into();
        let name = format!("{}-roster", self.replica);
        let mut config_map =
            Kind::ConfigMap.object(&name, json!({"data": {ENTRY: fitted(roster)}}));
        config_map.metadata.labels = Some([(ROSTER_LABEL.to_owned(), "true".to_owned())].into());
        config_map.metadata.owner_references = self.owner.clone().map(|owner| vec![owner]);
        self.config_maps.apply(&config_map).await.map(drop)
    }
}

/// The roster as JSON. If it is too large, the wordiest groups lose their details, so that one
/// namespace cannot stop the counts of all.
fn fitted(mut roster: Roster) -> String {
    let text = json!(roster).to_string();
    let mut size = text.len();
    if size <= MAX_BYTES {
        return text;
    }
    let details = |group: &Group| {
        json!([group.warnings, group.discoveries, group.unread])
            .to_string()
            .len()
    };
    let mut groups: Vec<_> = roster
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
        group.unread.clear();
        size = size + details(group) - before;
    }
    json!(roster).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_oversized_roster_sheds_only_the_wordiest_groups() {
        let group = |count| Group {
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
        let text = fitted(Roster {
            groups,
            ..Default::default()
        });
        let roster: Roster = serde_json::from_str(&text).unwrap();
        assert!(text.len() <= MAX_BYTES);
        assert_eq!(
            (
                roster.groups.len(),
                roster.groups[0].warnings[0].reason.as_str()
            ),
            (201, "Noisy")
        );
    }
}
