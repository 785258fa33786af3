//! Kubernetes Events on pods. The operator writes them, and `topicveil status` reads them for a
//! user who may not read the replicas' statuses.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::MicroTime;
use serde_json::json;
use topicveil_api::Warning;

use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};

const CONTROLLER: &str = "topicveil.dev/operator";
pub const ACTION_LABEL: &str = "topicveil.dev/event";
const WITHDRAWN_ANNOTATION: &str = "topicveil.dev/withdrawn";
/// An Event that has not been renewed for this long is over.
const LIFETIME: Duration = Duration::from_secs(12 * 60);
/// Of one stream, within [`LIFETIME`].
const MAX_PER_POD: usize = 24;
// The API server's limits.
const MAX_NOTE_BYTES: usize = 1024;
const MAX_REASON_BYTES: usize = 128;

/// A sort of Event, and the least time between two writes of one.
#[derive(Clone, Copy)]
pub struct Stream {
    pub action: &'static str,
    interval: Duration,
}

pub const WARNINGS: Stream = Stream {
    action: "Warn",
    interval: Duration::from_secs(5 * 60),
};
pub const BLOCKED_SENDS: Stream = Stream {
    action: "Block",
    interval: Duration::from_secs(60),
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PodEvent {
    pub namespace: String,
    pub pod: String,
    pub warning: Warning,
}

/// kube's `Recorder` is not used: it takes Events that differ only in their note for one.
pub struct PodEvents {
    client: kube::Client,
    stream: Stream,
    /// By namespace and pod.
    written: HashMap<(String, String), Vec<Written>>,
}

struct Written {
    warning: Warning,
    at: Instant,
    /// `None` if the write failed.
    stored: Option<Stored>,
    is_withdrawn: bool,
}

struct Stored {
    name: String,
    pod_uid: String,
    count: i32,
}

impl PodEvents {
    pub fn new(client: &kube::Client, stream: Stream) -> Self {
        Self {
            client: client.clone(),
            stream,
            written: HashMap::new(),
        }
    }

    pub fn is_due(&self, event: &PodEvent) -> bool {
        let written = self.written.get(&event.key());
        let written = written.map_or(&[][..], Vec::as_slice);
        match written.iter().find(|it| it.warning == event.warning) {
            Some(it) => it.is_withdrawn || it.at.elapsed() >= self.stream.interval,
            None => written.len() < MAX_PER_POD,
        }
    }

    /// Creates the Event, or counts it again. A failure is logged.
    pub async fn record(&mut self, event: &PodEvent) {
        let written = self.written.entry(event.key()).or_default();
        let place = written.iter().position(|it| it.warning == event.warning);
        let earlier = place.and_then(|place| written.swap_remove(place).stored);
        let stored = self.write(event, earlier).await.unwrap_or_else(|error| {
            tracing::info!(%error, reason = event.warning.reason, "could not record an Event");
            None
        });
        self.written.entry(event.key()).or_default().push(Written {
            warning: event.warning.clone(),
            at: Instant::now(),
            stored,
            is_withdrawn: false,
        });
    }

    /// Marks up to `most` Events as over, of those that are not `current`.
    pub async fn withdraw_others(&mut self, current: &HashSet<PodEvent>, mut most: usize) {
        for ((namespace, pod), all) in &mut self.written {
            for written in all.iter_mut().filter(|it| !it.is_withdrawn) {
                let event = PodEvent {
                    namespace: namespace.clone(),
                    pod: pod.clone(),
                    warning: written.warning.clone(),
                };
                if most == 0 || current.contains(&event) {
                    continue;
                }
                most -= 1;
                written.is_withdrawn = true;
                if let Some(stored) = &written.stored {
                    let events = Collection::new(&self.client, Kind::Event, Some(namespace));
                    // If this fails, the Event runs out all the same.
                    let _ = events
                        .annotate(&stored.name, WITHDRAWN_ANNOTATION, "true")
                        .await;
                }
            }
        }
    }

    pub fn forget_old(&mut self) {
        self.written.retain(|_, written| {
            written.retain(|it| it.at.elapsed() < LIFETIME);
            !written.is_empty()
        });
    }

    /// `None` if the pod has gone.
    async fn write(
        &self,
        event: &PodEvent,
        earlier: Option<Stored>,
    ) -> Result<Option<Stored>, KubernetesError> {
        let collection = |kind| Collection::new(&self.client, kind, Some(&event.namespace));
        // `kubectl describe` finds a pod's Events by its UID.
        let Some(pod) = collection(Kind::Pod).get(&event.pod).await? else {
            return Ok(None);
        };
        let (events, now) = (collection(Kind::Event), MicroTime(Timestamp::now()));
        if let Some(mut stored) = earlier.filter(|it| it.pod_uid == pod.uid()) {
            stored.count = stored.count.saturating_add(1);
            let patch = json!({
                "metadata": {"annotations": {WITHDRAWN_ANNOTATION: null}},
                "series": {"count": stored.count, "lastObservedTime": now},
            });
            match events.merge(&stored.name, patch).await {
                Err(error) if error.is_not_found() => {}
                outcome => return outcome.map(|()| Some(stored)),
            }
        }
        let cut = |text: &str, bytes| text[..text.floor_char_boundary(bytes)].to_owned();
        let name = format!("topicveil.{:032x}", fastrand::u128(..));
        let fields = json!({
            "eventTime": now,
            "type": "Warning",
            "action": self.stream.action,
            "reason": cut(&event.warning.reason, MAX_REASON_BYTES),
            "note": cut(&event.warning.message, MAX_NOTE_BYTES),
            "reportingController": CONTROLLER,
            "reportingInstance": "topicveil",
            "regarding": {
                "apiVersion": "v1",
                "kind": "Pod",
                "namespace": event.namespace,
                "name": event.pod,
                "uid": pod.uid(),
            },
        });
        let mut object = Kind::Event.object(&name, fields);
        object.metadata.labels = Some([(ACTION_LABEL.into(), self.stream.action.into())].into());
        events.create(&object).await?;
        Ok(Some(Stored {
            name,
            pod_uid: pod.uid().into(),
            count: 1,
        }))
    }
}

impl PodEvent {
    fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.pod.clone())
    }
}

/// The UID of its pod and its warning, unless that is over. `event` is of the core API.
pub(super) fn read(event: &Object, now: Timestamp) -> Option<(String, Warning)> {
    let data = &event.data;
    let last = data["series"]["lastObservedTime"].as_str();
    let last: Timestamp = last.or(data["eventTime"].as_str())?.parse().ok()?;
    let is_recent = now.duration_since(last).as_secs_f64() < LIFETIME.as_secs_f64();
    let warning = super::warning(data["reason"].as_str()?, data["message"].as_str()?);
    let pod = data["involvedObject"]["uid"].as_str()?;
    (is_recent && event.annotation(WITHDRAWN_ANNOTATION).is_none()).then(|| (pod.into(), warning))
}
