//! Keeps a copy of each resource, reports those that are lost, and audits the changes that
//! admission did not see.
//!
//! The replica that audits a request also brings the copy up to date. So a copy that stays behind
//! its resource shows a change that nobody has audited.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use topicveil_api::{AuditEvent, AuditKind};

use super::{Controllers, RETRY};
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::lost::copy::{ResourceCopy, config_map_name, uid_of};
use crate::lost::{Announcer, LostResource, Vanished, changes, resource_event};

const DEBOUNCE: Duration = Duration::from_millis(500);
/// How long the replica that admitted a change has to audit it, with its author.
const GRACE: Duration = Duration::from_secs(10);

enum Write {
    /// A conflict, unless the ConfigMap has this version, or is absent if there is none.
    Store(Box<ResourceCopy>, Option<String>),
    Delete,
}

struct Repair {
    config_map: String,
    write: Write,
    /// To audit once it is written.
    events: Vec<AuditEvent>,
    delay: Duration,
}

impl Repair {
    fn version(&self) -> Option<String> {
        match &self.write {
            Write::Store(_, version) => version.clone(),
            Write::Delete => None,
        }
    }
}

impl Controllers {
    pub(super) async fn keep_copies(self: Arc<Self>) {
        let (mut store, mut models) = (self.store.clone(), self.models.clone());
        let mut announcer = Announcer::new(&self.client, &self.settings.pod_name);
        // By a copy's name and version: when it is to be repaired.
        let mut due = HashMap::<(String, Option<String>), Instant>::new();
        loop {
            store.mark_seen();
            let served = models.borrow_and_update().clone();
            let vanished = &served.model.vanished;
            let earlier = std::mem::take(&mut due);
            for repair in self.repairs(vanished) {
                let key = (repair.config_map.clone(), repair.version());
                let mut at = earlier.get(&key).copied();
                if *at.get_or_insert(Instant::now() + repair.delay) <= Instant::now() {
                    self.repair(repair).await;
                    at = Some(Instant::now() + RETRY);
                }
                due.extend(at.map(|at| (key, at)));
            }
            announcer.announce(vanished).await;
            drop(served);

            tokio::time::sleep(DEBOUNCE).await;
            tokio::select! {
                Ok(()) = store.changed() => {}
                Ok(()) = models.changed() => {}
                () = tokio::time::sleep(RETRY) => {}
            }
        }
    }

    fn repairs(&self, vanished: &Vanished) -> Vec<Repair> {
        let config_maps = self.store.all(Kind::CopyConfigMap);
        let by_uid: HashMap<&str, &Object> =
            config_maps.iter().map(|it| (uid_of(it), &**it)).collect();
        let store = |copy: ResourceCopy, events, delay| {
            let stored = by_uid.get(copy.resource.uid());
            let version = stored.and_then(|it| it.metadata.resource_version.clone());
            Repair {
                config_map: config_map_name(&copy.resource),
                write: Write::Store(Box::new(copy), version),
                events,
                delay,
            }
        };
        let read = |uid: &str| ResourceCopy::read(by_uid.get(uid)?);

        let mut repairs = Vec::new();
        for LostResource { kind, object } in &vanished.lost {
            let uid = object.uid();
            if vanished.unreported.contains(uid) && !read(uid).is_some_and(|it| it.is_lost) {
                let event = resource_event(AuditKind::ResourceLost, *kind, object);
                let copy = ResourceCopy::of(*kind, object, true);
                repairs.push(store(copy, vec![event], Duration::ZERO));
            }
        }
        for copy in vanished.obsolete.iter().filter_map(|uid| read(uid)) {
            let deleted = Some(&copy.resource).filter(|_| !copy.is_lost);
            let events = changes(copy.kind, deleted, None);
            repairs.push(Repair {
                config_map: config_map_name(&copy.resource),
                write: Write::Delete,
                delay: delay_for(&events),
                events,
            });
        }
        for kind in Kind::OURS {
            for live in self.store.all(kind) {
                let (wanted, stored) = (ResourceCopy::of(kind, &live, false), read(live.uid()));
                let is_current = stored
                    .as_ref()
                    .is_some_and(|it| *it == wanted || it.is_newer_than(&live));
                if !is_current && live.metadata.deletion_timestamp.is_none() {
                    let events = changes(kind, stored.as_ref().map(|it| &it.resource), Some(&live));
                    let delay = delay_for(&events);
                    repairs.push(store(wanted, events, delay));
                }
            }
        }
        repairs
    }

    async fn repair(&self, repair: Repair) {
        match self.write_copy(&repair).await {
            Ok(()) => {
                for event in repair.events {
                    self.services.audit_change(event);
                }
            }
            // Another replica was quicker.
            Err(error) if error.is_conflict() || error.is_not_found() => {}
            Err(error) => {
                tracing::warn!(name = repair.config_map, %error, "a resource's copy is out of date");
            }
        }
    }

    async fn write_copy(&self, repair: &Repair) -> Result<(), KubernetesError> {
        let namespace = Some(self.settings.namespace.as_str());
        let config_maps = Collection::new(&self.client, Kind::ConfigMap, namespace);
        match &repair.write {
            Write::Store(copy, version) => copy.store(&config_maps, version.clone()).await,
            Write::Delete => config_maps.delete(&repair.config_map).await,
        }
    }
}

fn delay_for(events: &[AuditEvent]) -> Duration {
    match events {
        [] => Duration::ZERO,
        _ => GRACE,
    }
}
