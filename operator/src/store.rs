//! This replica's copy of the objects it works from: one reflector for each kind.
//!
//! The objects are untyped, so one that this version cannot parse is kept like any other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::{self, BoxStream};
use kube::runtime::WatchStreamExt;
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, ObjectRef, reflector};
use kube::runtime::watcher::{self, Config, Event, watcher};
use tokio::sync::{broadcast, watch};
use topicveil_crds::GROUP;
use topicveil_rules::pod::MONITOR_LABEL;

use crate::kubernetes::{Collection, Fields, Kind, Object};
use crate::lost::copy::COPY_LABEL;
use crate::replica_status::REPLICA_STATUS_LABEL;

const RETRY: Duration = Duration::from_secs(2);
/// How long a watch on an API server that has vanished goes unnoticed.
const WATCH_SECONDS: u32 = 60;

/// How many events an observer may fall behind before it misses some.
const OBSERVED_BACKLOG: usize = 1024;

/// One version of an object, as a watch has shown it.
#[derive(Clone)]
pub struct Observed {
    pub kind: Kind,
    pub object: Arc<Object>,
    pub is_deleted: bool,
}

pub type Watch = BoxStream<'static, watcher::Result<Event<Object>>>;

#[derive(Clone)]
pub struct Store {
    kinds: Arc<BTreeMap<Kind, reflector::Store<Object>>>,
    /// Signalled after each change of any kind. Its value is [`Self::namespace_changes`].
    changes: watch::Receiver<u64>,
    observers: broadcast::Sender<Observed>,
}

impl Store {
    /// Starts the watches, and returns once every one has listed its objects. A policy built any
    /// sooner would lack rules, and so let plaintext through.
    pub async fn start(client: &kube::Client, namespace: &str) -> Self {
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
                Kind::CopyConfigMap,
                Some(namespace),
                all().labels(COPY_LABEL),
            ),
            (
                Kind::Secret,
                Some(namespace),
                all().fields("type!=helm.sh/release.v1"),
            ),
        ]);
        let watches = watches.into_iter().map(|(kind, namespace, config)| {
            let api = Collection::new(client, kind, namespace).api;
            let start = move || watcher(api.clone(), config.clone()).boxed();
            (kind, empty_while_not_served(kind, start))
        });
        Self::from_watches(watches.collect()).await
    }

    pub async fn from_watches(watches: Vec<(Kind, Watch)>) -> Self {
        let (sender, changes) = watch::channel(0);
        let observers = broadcast::Sender::new(OBSERVED_BACKLOG);
        let mut kinds = BTreeMap::new();
        for (kind, events) in watches {
            let writer = Writer::new(kind.resource());
            kinds.insert(kind, writer.as_reader());
            let events = reflector(writer, events.modify(trim)).boxed();
            tokio::spawn(signal_changes(
                kind,
                events,
                sender.clone(),
                observers.clone(),
            ));
        }
        for objects in kinds.values() {
            if objects.wait_until_ready().await.is_err() {
                // A watch never ends. If its task has panicked, this replica must not serve.
                std::future::pending::<()>().await;
            }
        }
        Self {
            kinds: Arc::new(kinds),
            changes,
            observers,
        }
    }

    /// By namespace and name, so that every replica builds the same policies.
    pub fn all(&self, kind: Kind) -> Vec<Arc<Object>> {
        let mut objects = self
            .kinds
            .get(&kind)
            .map(|it| it.state())
            .unwrap_or_default();
        objects.sort_unstable_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
        objects
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Object>> {
        let reference = ObjectRef::new_with(name, kind.resource()).within(namespace);
        self.kinds.get(&kind)?.get(&reference)
    }

    pub fn namespace_labels(&self, name: &str) -> Option<BTreeMap<String, String>> {
        let reference = ObjectRef::new_with(name, Kind::Namespace.resource());
        let namespace = self.kinds.get(&Kind::Namespace)?.get(&reference)?;
        Some(namespace.metadata.labels.clone().unwrap_or_default())
    }

    /// Counts changes to namespaces and service accounts, whose labels decide what rules do.
    pub fn namespace_changes(&self) -> u64 {
        *self.changes.borrow()
    }

    /// Each later version of any object, however briefly it lasts.
    pub fn observe(&self) -> broadcast::Receiver<Observed> {
        self.observers.subscribe()
    }

    /// Call it before reading, so that [`Self::changed`] misses nothing that the read missed.
    pub fn mark_seen(&mut self) {
        self.changes.mark_unchanged();
    }

    pub async fn changed(&mut self) -> Result<(), watch::error::RecvError> {
        self.changes.changed().await
    }
}

/// A kind whose definition is deleted lists as empty, so that a replica starts without it. Each new
/// attempt begins with a listing, since a watch that resumed would miss what had been there.
fn empty_while_not_served(kind: Kind, start: impl Fn() -> Watch + Send + 'static) -> Watch {
    let state = (start(), start, true);
    let batches = stream::unfold(
        state,
        move |(mut events, start, mut is_served)| async move {
            let batch = match events.next().await? {
                Err(
                    watcher::Error::InitialListFailed(kube::Error::Api(status))
                    | watcher::Error::WatchStartFailed(kube::Error::Api(status)),
                ) if status.code == 404 && Kind::OURS.contains(&kind) => {
                    events = start();
                    if std::mem::take(&mut is_served) {
                        tracing::warn!(
                            ?kind,
                            "its definition is missing: `helm upgrade` restores it"
                        );
                        vec![Ok(Event::Init), Ok(Event::InitDone)]
                    } else {
                        tokio::time::sleep(RETRY).await;
                        Vec::new()
                    }
                }
                event => {
                    is_served |= matches!(event, Ok(Event::InitDone));
                    vec![event]
                }
            };
            Some((stream::iter(batch), (events, start, is_served)))
        },
    );
    batches.flatten().boxed()
}

/// Drives a reflector, which has stored each event by the time it yields it.
async fn signal_changes(
    kind: Kind,
    mut events: Watch,
    changes: watch::Sender<u64>,
    observers: broadcast::Sender<Observed>,
) {
    let is_counted = matches!(kind, Kind::Namespace | Kind::ServiceAccount);
    while let Some(event) = events.next().await {
        match event {
            // A new listing replaces the old only when it is complete.
            Ok(Event::Init | Event::InitApply(_)) => {}
            Ok(event) => {
                changes.send_modify(|count| *count += u64::from(is_counted));
                let is_deleted = matches!(event, Event::Delete(_));
                if let Event::Apply(object) | Event::Delete(object) = event {
                    let object = Arc::new(object);
                    // Most of the time nobody observes.
                    let _ = observers.send(Observed {
                        kind,
                        object,
                        is_deleted,
                    });
                }
            }
            Err(error) => {
                tracing::warn!(?kind, %error, "watch interrupted; trying again");
                tokio::time::sleep(RETRY).await;
            }
        }
    }
}

/// Drops the metadata that nothing here reads, which is most of an object's size.
fn trim(object: &mut Object) {
    object.metadata.managed_fields = None;
    if let Some(annotations) = &mut object.metadata.annotations {
        annotations.retain(|name, _| name.starts_with(GROUP));
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;
    use futures::channel::mpsc;
    use serde_json::json;

    use super::*;
    use crate::kubernetes::example;

    fn rule(name: &str) -> Object {
        example(name, 1, json!({"spec": {"rules": "not a list"}}))
    }

    fn names(store: &Store) -> Vec<String> {
        let rules = store.all(Kind::PiiRule);
        rules
            .iter()
            .map(|it| it.uid().replace("uid-of-", ""))
            .collect()
    }

    #[tokio::test]
    async fn a_listing_counts_only_when_complete_and_keeps_what_does_not_parse_in_order() {
        let (sender, events) = mpsc::unbounded();
        let send = |event| sender.unbounded_send(Ok(event)).unwrap();
        let watches = vec![(Kind::PiiRule, events.boxed())];
        let mut starting = Box::pin(Store::from_watches(watches));
        let ordered = ["a/x", "a/y", "a/z", "a-b/a", "b/a", "b/b"];
        send(Event::Init);
        for name in ordered.iter().rev() {
            send(Event::InitApply(rule(name)));
        }
        assert!((&mut starting).now_or_never().is_none());
        tokio::task::yield_now().await;
        assert!((&mut starting).now_or_never().is_none());
        send(Event::InitDone);
        let mut store = starting.await;
        assert_eq!(names(&store), ordered);

        store.mark_seen();
        send(Event::Init);
        send(Event::InitApply(rule("b/b")));
        tokio::task::yield_now().await;
        assert!(store.changed().now_or_never().is_none());
        assert_eq!(names(&store), ordered);
        send(Event::InitDone);
        store.changed().await.unwrap();
        assert_eq!(names(&store), ["b/b"]);
        assert!(store.get(Kind::PiiRule, "b", "b").is_some());
        assert!(store.get(Kind::PiiRule, "a", "b").is_none());
        assert_eq!(store.namespace_changes(), 0);
    }

    #[tokio::test]
    async fn a_namespaces_new_labels_are_readable_when_its_change_is_counted() {
        let (sender, events) = mpsc::unbounded();
        sender.unbounded_send(Ok(Event::InitDone)).unwrap();
        let mut store = Store::from_watches(vec![(Kind::Namespace, events.boxed())]).await;
        store.mark_seen();
        let before = store.namespace_changes();
        let mut namespace = example("shop", 1, json!({}));
        namespace.metadata.labels = Some([("tier".into(), "pci".into())].into());
        sender.unbounded_send(Ok(Event::Apply(namespace))).unwrap();
        store.changed().await.unwrap();
        assert_eq!(store.namespace_changes(), before + 1);
        assert_eq!(store.namespace_labels("shop").unwrap()["tier"], "pci");
    }
}
