//! What is in force, worked out from the watched objects. Every replica builds the same model, and
//! answers sidecars from it alone.

mod access;
mod compatibility;
mod connections;
mod keys;
mod new_envelopes;
mod policy;
mod quarantine;
mod rule_sets;
mod served_policy;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use topicveil_rules::{AccessPolicySpec, Grant, PiiRuleSpec};

pub use access::{access_policy, last_valid_restriction};
pub use compatibility::{enforces_registry_tags, too_old};
pub use connections::{ConnectionState, RegistrySettings, resolve_connection};
pub use keys::Keys;
pub use new_envelopes::{KeyTopics, granted};
pub use policy::{Labels, Scope, ServedModel};
pub use rule_sets::{RuleSet, RuleSetVersion};
pub use served_policy::ServedPolicy;

use self::quarantine::Quarantines;
use crate::kubernetes::{Fields, Kind, Object};
use crate::lost::{Tracker, Vanished};
use crate::metrics;
use crate::replica_status::ReplicaStatus;
use crate::store::Store;

/// How soon the API server is asked again why a resource has vanished.
const RETRY: Duration = Duration::from_secs(2);

/// Why a resource is not ready, as its condition says it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NotReady {
    pub reason: &'static str,
    pub message: String,
}

impl NotReady {
    pub fn new(reason: &'static str, message: impl ToString) -> Self {
        Self {
            reason,
            message: message.to_string(),
        }
    }

    pub fn invalid(message: impl ToString) -> Self {
        Self::new("Invalid", message)
    }
}

#[derive(Default, PartialEq)]
pub struct Model {
    /// By namespace; ClusterPiiRules are under the empty name. Each list is ordered by name.
    pub rule_sets: BTreeMap<String, Vec<Arc<RuleSet>>>,
    pub connections: BTreeMap<String, ConnectionState>,
    /// An invalid AccessPolicy is here with its restrictions, and no grants.
    pub access: Vec<AccessPolicySpec>,
    pub keys: Keys,
    pub vanished: Vanished,
    suspended_streams: Vec<Grant>,
    quarantines: Quarantines,
    new_envelopes: KeyTopics,
    old_readers: KeyTopics,
    namespace_changes: u64,
}

/// The objects that a model is built from.
#[derive(Default)]
pub struct Sources {
    pub rules: Vec<Arc<Object>>,
    pub connections: Vec<Arc<Object>>,
    pub access: Vec<Arc<Object>>,
    pub keys: Vec<Arc<Object>>,
    pub secrets: Vec<Arc<Object>>,
    /// What is granted to connected sidecars that cannot open envelopes of version 2.
    pub old_readers: KeyTopics,
    pub namespace_changes: u64,
    pub vanished: Vanished,
}

impl Model {
    /// `previous` saves validating unchanged rules again, and remembers last valid versions.
    pub fn build(sources: &Sources, previous: &Model) -> Self {
        let known: HashMap<&str, &Arc<RuleSet>> = previous
            .rule_sets
            .values()
            .flatten()
            .map(|set| (set.uid.as_str(), set))
            .collect();
        let mut rule_sets = BTreeMap::<String, Vec<Arc<RuleSet>>>::new();
        for object in &sources.rules {
            let set = RuleSet::read(object, known.get(object.uid()).copied());
            rule_sets
                .entry(object.namespace().unwrap_or_default().to_owned())
                .or_default()
                .push(set);
        }
        let connections = sources.connections.iter().filter_map(|object| {
            let last = || previous.connections.get(object.name()).cloned();
            let state = resolve_connection(object, &sources.secrets)
                .ok()
                .or_else(last)?;
            Some((object.name().to_owned(), state))
        });
        let in_force = rule_sets.values().flatten().flat_map(|set| &set.in_force);
        let in_force = in_force.map(|version| &version.spec);
        let new_envelopes = new_envelopes::written(in_force.clone());
        // The rest would only wake every stream as old sidecars come and go.
        let mut old_readers = sources.old_readers.clone();
        old_readers.retain(|read| new_envelopes.iter().any(|it| it.0 == read.0));
        Self {
            quarantines: Quarantines::of(in_force),
            new_envelopes,
            old_readers,
            rule_sets,
            connections: connections.collect(),
            access: sources
                .access
                .iter()
                .flat_map(|it| access::access_in_force(it))
                .collect(),
            suspended_streams: sources
                .access
                .iter()
                .flat_map(|it| access::suspended_streams(it))
                .collect(),
            keys: Keys::read(&sources.keys, &sources.secrets),
            vanished: sources.vanished.clone(),
            namespace_changes: sources.namespace_changes,
        }
    }

    /// The topics on which these rules must wait, as a connected reader could not open what they write.
    pub fn topics_with_old_readers(&self, spec: &PiiRuleSpec) -> BTreeSet<String> {
        if self.old_readers.is_empty() || spec.dry_run {
            return BTreeSet::new();
        }
        new_envelopes::shared_topics(
            &new_envelopes::written([spec].into_iter()),
            &self.old_readers,
        )
    }

    pub fn rule_set(&self, namespace: Option<&str>, name: &str) -> Option<&Arc<RuleSet>> {
        let sets = self.rule_sets.get(namespace.unwrap_or_default())?;
        sets.get(
            sets.binary_search_by(|set| set.name.as_str().cmp(name))
                .ok()?,
        )
    }
}

pub type Models = watch::Receiver<Arc<ServedModel>>;

/// Builds the first model, then follows the store. Receivers wake only when what is in force
/// changes, and not for a status write.
pub async fn start(client: kube::Client, mut store: Store) -> Models {
    let mut tracker = Tracker::default();
    let first = gather(&client, &mut store, &mut tracker).await;
    let first = rebuild(first, Arc::default()).await;
    let (sender, models) = watch::channel(first);
    tokio::spawn(async move {
        loop {
            tokio::select! {
                changed = store.changed() => if changed.is_err() { return },
                () = tokio::time::sleep(RETRY), if tracker.has_undecided() => {}
            }
            let sources = gather(&client, &mut store, &mut tracker).await;
            let previous = sender.borrow().clone();
            let next = rebuild(sources, previous.clone()).await;
            if next.model != previous.model {
                sender.send_replace(next);
            }
        }
    });
    models
}

async fn gather(client: &kube::Client, store: &mut Store, tracker: &mut Tracker) -> Sources {
    store.mark_seen();
    let (mut resources, mut vanished) = tracker.read(store);
    if tracker.has_undecided() {
        tracker.decide(client).await;
        (resources, vanished) = tracker.read(store);
    }
    for kind in Kind::OURS {
        for (gauges, resources) in [
            (&metrics::LOST, &vanished.lost),
            (&metrics::UNCONFIRMED, &vanished.unconfirmed),
        ] {
            let count = resources.iter().filter(|it| it.kind == kind).count();
            gauges
                .get_or_create(&vec![("kind", format!("{kind:?}"))])
                .set(count as i64);
        }
    }
    let mut take = |kind| resources.remove(&kind).unwrap_or_default();
    let (replicas, now) = (store.all(Kind::ConfigMap), jiff::Timestamp::now());
    let replicas = replicas
        .iter()
        .filter_map(|it| ReplicaStatus::read(it, now));
    Sources {
        old_readers: replicas.flat_map(|it| it.old_readers).collect(),
        namespace_changes: store.namespace_changes(),
        rules: [take(Kind::ClusterPiiRule), take(Kind::PiiRule)].concat(),
        connections: take(Kind::KafkaConnection),
        access: take(Kind::AccessPolicy),
        keys: take(Kind::EncryptionKey),
        secrets: store.all(Kind::Secret),
        vanished,
    }
}

async fn rebuild(sources: Sources, previous: Arc<ServedModel>) -> Arc<ServedModel> {
    // Validation compiles regexes, which must not hold up admission or the streams.
    let build = move || Arc::new(ServedModel::new(Model::build(&sources, &previous.model)));
    tokio::task::spawn_blocking(build)
        .await
        .unwrap_or_else(|error| {
            // Serving a model that can no longer change would hide every later rule.
            tracing::error!(%error, "cannot build the policy");
            std::process::exit(2)
        })
}
