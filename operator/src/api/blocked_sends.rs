//! Turns the violation events of blocked sends into Kubernetes Events on the sender's pod.

use std::collections::BTreeSet;

use tokio::sync::mpsc;
use topicveil_api::{Violation, Warning, Workload};
use topicveil_rules::{Action, Direction};

use crate::status::pod_events::{BLOCKED_SENDS, PodEvent, PodEvents};

/// What comes while this many wait is dropped: the violation events have it all.
const MAX_WAITING: usize = 1024;
const MAX_PER_REQUEST: usize = 8;
const MAX_NAME_BYTES: usize = 330;

pub(super) struct BlockedSends(mpsc::Sender<PodEvent>);

impl BlockedSends {
    pub fn start(client: &kube::Client) -> Self {
        let (sender, mut waiting) = mpsc::channel(MAX_WAITING);
        let mut events = PodEvents::new(client, BLOCKED_SENDS);
        tokio::spawn(async move {
            let mut taken = Vec::new();
            while waiting.recv_many(&mut taken, MAX_WAITING).await > 0 {
                events.forget_old();
                for event in taken.drain(..) {
                    if events.is_due(&event) {
                        events.record(&event).await;
                    }
                }
            }
        });
        Self(sender)
    }

    pub fn note(&self, workload: &Workload, violations: &[Violation]) {
        let Some(pod) = &workload.pod else { return };
        let blocks: BTreeSet<_> = violations
            .iter()
            .filter(|it| (it.action, it.direction) == (Action::Block, Direction::Produce))
            .filter(|it| !it.dry_run)
            .map(|it| (cut(&it.topic), cut(&it.rule)))
            .collect();
        for (topic, rule) in blocks.into_iter().take(MAX_PER_REQUEST) {
            let _ = self.0.try_send(PodEvent {
                namespace: workload.namespace.clone(),
                pod: pod.clone(),
                warning: Warning {
                    reason: "SendBlocked".into(),
                    message: Violation::describe_block(topic, rule),
                },
            });
        }
    }
}

fn cut(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}
