//! Kubernetes Events on vanished resources. The leader writes them, and `topicveil status` reads
//! them for a user who may not read the copies.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use serde_json::json;
use topicveil_api::Warning;

use super::copy::our_kind;
use super::resources::{LOST, UNCONFIRMED};
use super::{LostResource, Vanished};
use crate::kubernetes::{Fields, Object};

/// The API server keeps an Event for an hour.
const REPEAT: Duration = Duration::from_secs(1800);
const ENDED: &str = "NoLongerKept";

pub struct Announcer {
    recorder: Recorder,
    /// By UID: the subject, reason and time of its last Event.
    announced: HashMap<String, (ObjectReference, String, Instant)>,
}

impl Announcer {
    pub fn new(client: &kube::Client, pod_name: &str) -> Self {
        let reporter = Reporter {
            controller: "topicveil.dev/operator".into(),
            instance: Some(pod_name.into()),
        };
        Self {
            recorder: Recorder::new(client.clone(), reporter),
            announced: HashMap::new(),
        }
    }

    pub async fn announce(&mut self, vanished: &Vanished) {
        let mut earlier = std::mem::take(&mut self.announced);
        let mut kept = Vec::new();
        kept.extend(vanished.lost.iter().map(|it| (it, it.warning())));
        kept.extend((vanished.unconfirmed.iter()).map(|it| (it, it.unconfirmed_warning())));
        for (resource, warning) in kept {
            let uid = resource.object.uid();
            let last = match earlier.remove(uid) {
                Some(last) if last.1 == warning.reason && last.2.elapsed() < REPEAT => last,
                _ => {
                    tracing::warn!(%resource, "{}", warning.message);
                    let subject = resource.object.object_ref(&resource.kind.resource());
                    self.publish(EventType::Warning, &warning, &subject).await;
                    (subject, warning.reason, Instant::now())
                }
            };
            self.announced.insert(uid.into(), last);
        }
        let ended = Warning {
            reason: ENDED.into(),
            message: "the version that was kept is no longer in force".into(),
        };
        for (subject, ..) in earlier.into_values() {
            self.publish(EventType::Normal, &ended, &subject).await;
        }
    }

    async fn publish(&self, type_: EventType, text: &Warning, subject: &ObjectReference) {
        let event = Event {
            type_,
            reason: text.reason.clone(),
            note: Some(text.message.clone()),
            action: "Keep".into(),
            secondary: None,
        };
        if let Err(error) = self.recorder.publish(&event, subject).await {
            tracing::info!(%error, reason = event.reason, "could not record an Event");
        }
    }
}

/// The resources whose last Event says that they are kept. `events` are of the core API.
pub fn kept_in_events(mut events: Vec<Object>) -> Vec<(LostResource, Warning)> {
    events.sort_by(|a, b| (a.data["eventTime"].as_str()).cmp(&b.data["eventTime"].as_str()));
    let read = |event: &Object| {
        let subject = &event.data["involvedObject"];
        let kind = our_kind(subject["kind"].as_str()?)?;
        let mut object = kind.object(subject["name"].as_str()?, json!({}));
        object.metadata.namespace = subject["namespace"].as_str().map(Into::into);
        let resource = LostResource { kind, object };
        let warning = match event.data["reason"].as_str()? {
            LOST => Some(resource.warning()),
            UNCONFIRMED => Some(resource.unconfirmed_warning()),
            ENDED => None,
            _ => return None,
        };
        Some((resource.to_string(), warning.map(|it| (resource, it))))
    };
    let mut last = BTreeMap::new();
    last.extend(events.iter().filter_map(read));
    last.into_values().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::Kind;

    #[test]
    fn a_resource_is_kept_until_a_later_event_ends_that() {
        let events = [
            ("discarded", "2", ENDED),
            ("discarded", "1", LOST),
            ("again", "1", ENDED),
            ("again", "2", LOST),
            ("again", "3", "Unrelated"),
            ("deleted", "1", UNCONFIRMED),
        ]
        .map(|(name, time, reason)| {
            let subject = json!({"kind": "PiiRule", "namespace": "shop", "name": name});
            let fields = json!({"involvedObject": subject, "eventTime": time, "reason": reason});
            Kind::CoreEvent.object("event", fields)
        });
        let kept = kept_in_events(events.into());
        let kept: Vec<_> = (kept.iter().map(|it| (it.0.object.name(), &*it.1.reason))).collect();
        assert_eq!(kept, [("again", LOST), ("deleted", UNCONFIRMED)]);
    }
}
