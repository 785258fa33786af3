//! This replica's copy of the objects it works from, kept current by watches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube::runtime::watcher::{Config, Event, watcher};
use tokio::sync::watch;
use topicveil_crds::GROUP;
use topicveil_rules::pod::MONITOR_LABEL;

use crate::kubernetes::{Collection, Fields, Kind, Object};
use crate::replica_status::REPLICA_STATUS_LABEL;

const RETRY: Duration = Duration::from_secs(2);
/// How long a watch on an API server that has vanished goes unnoticed.
const WATCH_SECONDS: u32 = 60;

/// Namespace (empty if there is none) and name.
type Key = (String, String);

/// A kind is absent until its first complete listing.
#[derive(Default)]
pub struct Objects {
    kinds: BTreeMap<Kind, BTreeMap<Key, Arc<Object>>>,
    /// Counts changes to namespaces and service accounts, whose labels decide what rules do.
    pub namespace_changes: u64,
}

pub type Store = watch::Receiver<Objects>;

impl Objects {
    pub fn all(&self, kind: Kind) -> Vec<Arc<Object>> {
        self.kinds
            .get(&kind)
            .into_iter()
            .flat_map(BTreeMap::values)
            .cloned()
            .collect()
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Object>> {
        self.kinds
            .get(&kind)?
            .get(&(namespace.to_owned(), name.to_owned()))
            .cloned()
    }

    pub fn namespace_labels(&self, name: &str) -> Option<BTreeMap<String, String>> {
        Some(
            self.get(Kind::Namespace, "", name)?
                .metadata
                .labels
                .clone()
                .unwrap_or_default(),
        )
    }

    fn edit(&mut self, kind: Kind) -> &mut BTreeMap<Key, Arc<Object>> {
        self.namespace_changes += u64::from(matches!(kind, Kind::Namespace | Kind::ServiceAccount));
        self.kinds.entry(kind).or_default()
    }
}

/// Starts the watches, and returns once every one has listed its objects. A policy built any
/// sooner would lack rules, and so let plaintext through.
pub async fn start(client: &kube::Client, namespace: &str) -> Store {
    let all = || Config::default().timeout(WATCH_SECONDS);
    let mut watches: Vec<_> = Kind::OURS.map(|kind| (kind, None, all())).into();
    watches.extend([
        (Kind::Namespace, None, all()),
        (Kind::ServiceAccount, None, all()),
        (Kind::Deployment, None, all().labels(MONITOR_LABEL)),
        (
            Kind::ConfigMap,
            Some(namespace),
            all().labels(REPLICA_STATUS_LABEL),
        ),
        (
            Kind::Secret,
            Some(namespace),
            all().fields("type!=helm.sh/release.v1"),
        ),
    ]);
    let count = watches.len();
    let (sender, mut store) = watch::channel(Objects::default());
    for (kind, namespace, config) in watches {
        let collection = Collection::new(client, kind, namespace);
        tokio::spawn(follow(kind, collection, config, sender.clone()));
    }
    // `sender` is alive, so this cannot fail.
    let _ = store.wait_for(|objects| objects.kinds.len() == count).await;
    store
}

async fn follow(kind: Kind, collection: Collection, config: Config, store: watch::Sender<Objects>) {
    let mut events = watcher(collection.api, config).boxed();
    // A new listing replaces the old only when it is complete.
    let mut listing = BTreeMap::new();
    while let Some(event) = events.next().await {
        match event {
            Ok(Event::Init) => listing.clear(),
            Ok(Event::InitApply(object)) => listing.extend([entry(object)]),
            Ok(Event::InitDone) => {
                store.send_modify(|it| *it.edit(kind) = std::mem::take(&mut listing))
            }
            Ok(Event::Apply(object)) => {
                store.send_modify(|it| it.edit(kind).extend([entry(object)]))
            }
            Ok(Event::Delete(object)) => {
                store.send_modify(|it| drop(it.edit(kind).remove(&key(&object))))
            }
            Err(error) => {
                tracing::warn!(?kind, %error, "watch interrupted; trying again");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

fn key(object: &Object) -> Key {
    (
        object.namespace().unwrap_or_default().to_owned(),
        object.name().to_owned(),
    )
}

fn entry(mut object: Object) -> (Key, Arc<Object>) {
    object.metadata.managed_fields = None;
    if let Some(annotations) = &mut object.metadata.annotations {
        annotations.retain(|name, _| name.starts_with(GROUP));
    }
    (key(&object), Arc::new(object))
}
