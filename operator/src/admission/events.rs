//! Kubernetes Events and metrics about what admission did.

use std::sync::LazyLock;

use k8s_openapi::api::core::v1::ObjectReference;
use kube::runtime::events::{Event, EventType, Recorder, Reporter};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use serde_json::Value;
use topicveil_telemetry::register;

use super::json::{items, name, text};
use super::refusal::Refusal;

const MAX_NOTE_BYTES: usize = 1024;

type Labels = [(&'static str, &'static str); 2];

static ADMISSIONS: LazyLock<Family<Labels, Counter>> = LazyLock::new(|| {
    register(
        "admissions",
        "Admission requests answered",
        Family::default(),
    )
});

pub fn count(hook: &'static str, allowed: bool) {
    let outcome = if allowed { "allowed" } else { "refused" };
    ADMISSIONS
        .get_or_create(&[("hook", hook), ("outcome", outcome)])
        .inc();
}

pub struct Events(Recorder);

impl Events {
    pub fn new(client: kube::Client, pod_name: &str) -> Self {
        let reporter = Reporter {
            controller: "topicveil.dev/admission".into(),
            instance: Some(pod_name.into()),
        };
        Self(Recorder::new(client, reporter))
    }

    pub fn injected(&self, namespace: &str, pod: &Value, note: String) {
        let subject = reference(namespace, pod, &pod["metadata"]);
        self.publish(subject, EventType::Normal, "SidecarInjected".into(), note);
    }

    /// A pod that was never created is looked for at its controller.
    pub fn refused(&self, namespace: &str, pod: &Value, is_new: bool, refusal: &Refusal) {
        let owners = items(&pod["metadata"]["ownerReferences"]);
        let subject = match owners
            .iter()
            .find(|owner| is_new && owner["controller"] == true)
        {
            Some(owner) => reference(namespace, owner, owner),
            None => reference(namespace, pod, &pod["metadata"]),
        };
        let note = format!("pod refused: {}", refusal.message);
        self.publish(
            subject,
            EventType::Warning,
            format!("{:?}", refusal.reason),
            note,
        );
    }

    /// In the background, so that admission neither waits for an Event nor fails with it.
    fn publish(
        &self,
        subject: ObjectReference,
        type_: EventType,
        reason: String,
        mut note: String,
    ) {
        note.truncate(note.floor_char_boundary(MAX_NOTE_BYTES));
        let event = Event {
            type_,
            reason,
            note: Some(note),
            action: "Admit".into(),
            secondary: None,
        };
        let recorder = self.0.clone();
        tokio::spawn(async move {
            if let Err(error) = recorder.publish(&event, &subject).await {
                tracing::info!(%error, reason = event.reason, "could not record an Event");
            }
        });
    }
}

fn reference(namespace: &str, kind: &Value, identity: &Value) -> ObjectReference {
    let name = match name(identity) {
        "" => text(&identity["generateName"]).trim_end_matches(['-', '.']),
        name => name,
    };
    ObjectReference {
        api_version: Some(text(&kind["apiVersion"]).into()),
        kind: Some(text(&kind["kind"]).into()),
        namespace: Some(namespace.into()),
        name: Some(name.into()),
        uid: identity["uid"].as_str().map(String::from),
        ..Default::default()
    }
}
