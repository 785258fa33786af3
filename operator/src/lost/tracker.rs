//! One replica's account of the resources that its watches no longer show.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt};
use serde_json::Value;
use topicveil_rules::DEFAULT_KEY;

use super::LostResource;
use super::copy::{ResourceCopy, ResourceName, name_of, uid_of};
use super::definition::Definition;
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::store::Store;

const CONCURRENT_READS: usize = 8;

pub type Resources = BTreeMap<Kind, Vec<Arc<Object>>>;

/// What the leader and admission must know of resources that are not in the API.
#[derive(Clone, Default, PartialEq)]
pub struct Vanished {
    pub lost: Vec<LostResource>,
    /// UIDs of those of `lost` whose copies do not say so yet.
    pub unreported: BTreeSet<String>,
    /// UIDs of resources that were deleted or applied again, and still have a copy.
    pub obsolete: BTreeSet<String>,
    /// The last spec of the key `default`, which is created again with it.
    pub default_key: Option<Value>,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Deleted,
    Lost,
}

#[derive(Default)]
pub struct Tracker {
    /// By UID: what the watches have shown, for as long as it may be in force with no copy marked lost.
    seen: HashMap<String, (Kind, Arc<Object>)>,
    fates: HashMap<String, Fate>,
    undecided: Resources,
    default_key: Option<Value>,
}

impl Tracker {
    /// What is in force, by namespace and name. That includes what awaits [`Self::decide`].
    pub fn read(&mut self, store: &Store) -> (Resources, Vanished) {
        let live = Kind::OURS.map(|kind| (kind, store.all(kind)));
        self.merge(live.into(), &store.all(Kind::CopyConfigMap))
    }

    pub fn has_undecided(&self) -> bool {
        !self.undecided.is_empty()
    }

    /// Asks the API server why each has vanished. One that it cannot tell stays in force.
    pub async fn decide(&mut self, client: &kube::Client) {
        for (&kind, resources) in &self.undecided {
            match fates(client, kind, resources).await {
                Ok(fates) => self.fates.extend(fates),
                Err(error) => {
                    tracing::warn!(?kind, %error, "deleted resources stay in force until their definition can be read");
                }
            }
        }
    }

    fn merge(&mut self, mut in_force: Resources, copies: &[Arc<Object>]) -> (Resources, Vanished) {
        let mut missing = std::mem::take(&mut self.seen);
        let mut names = BTreeSet::<ResourceName>::new();
        for (&kind, resources) in &in_force {
            for resource in resources {
                missing.remove(resource.uid());
                names.insert(name_of(kind, resource));
                self.seen
                    .insert(resource.uid().into(), (kind, resource.clone()));
            }
        }
        let remembered: HashSet<String> = missing.keys().cloned().collect();
        let mut is_marked_lost = HashMap::new();
        let orphans = copies
            .iter()
            .filter(|it| !self.seen.contains_key(uid_of(it)));
        for copy in orphans.filter_map(|it| ResourceCopy::read(it)) {
            let uid = copy.resource.uid().to_owned();
            is_marked_lost.insert(uid.clone(), copy.is_lost);
            if copy.is_lost || !remembered.contains(&uid) {
                missing.insert(uid, (copy.kind, Arc::new(copy.resource)));
            }
        }
        self.fates.retain(|uid, _| missing.contains_key(uid));
        self.undecided.clear();

        // Of several with one name, the newest counts.
        let mut missing: Vec<_> = missing.into_iter().collect();
        missing.sort_by_key(|(uid, (_, it))| (it.metadata.creation_timestamp.clone(), uid.clone()));
        let mut vanished = Vanished::default();
        let mut copied_default_key = None;
        for (uid, (kind, resource)) in missing.into_iter().rev() {
            let is_reported = is_marked_lost.get(&uid) == Some(&true);
            let fate = match is_reported {
                true => Some(Fate::Lost),
                false => self.fates.get(&uid).copied(),
            };
            if kind == Kind::EncryptionKey && resource.name() == DEFAULT_KEY {
                copied_default_key.get_or_insert_with(|| resource.data["spec"].clone());
            }
            if !names.insert(name_of(kind, &resource)) || fate == Some(Fate::Deleted) {
                let has_copy = is_marked_lost.contains_key(&uid);
                vanished.obsolete.extend(has_copy.then_some(uid));
                continue;
            }
            if fate.is_none() {
                let undecided = self.undecided.entry(kind).or_default();
                undecided.push(resource.clone());
            } else {
                let object = Object::clone(&resource);
                vanished.lost.push(LostResource { kind, object });
                vanished
                    .unreported
                    .extend((!is_reported).then(|| uid.clone()));
            }
            // Once the copy is marked, it alone counts, so that deleting it ends the resource.
            if !is_reported && remembered.contains(&uid) {
                self.seen.insert(uid, (kind, resource.clone()));
            }
            in_force.entry(kind).or_default().push(resource);
        }
        for resources in in_force.values_mut() {
            resources.sort_by(|a, b| (a.namespace(), a.name()).cmp(&(b.namespace(), b.name())));
        }

        let mut keys = in_force.get(&Kind::EncryptionKey).into_iter().flatten();
        let default_key = keys.find(|it| it.name() == DEFAULT_KEY);
        self.default_key = default_key
            .map(|it| it.data["spec"].clone())
            .or(self.default_key.take())
            .or(copied_default_key);
        vanished.default_key = self.default_key.clone();
        (in_force, vanished)
    }
}

/// By UID. A resource that still exists, and that the watch has yet to show, has none.
async fn fates(
    client: &kube::Client,
    kind: Kind,
    resources: &[Arc<Object>],
) -> Result<Vec<(String, Fate)>, KubernetesError> {
    let mut reads = Vec::new();
    for resource in resources {
        reads.push(apparent_fate(client, kind, resource));
    }
    let apparent: Vec<_> = futures::stream::iter(reads)
        .buffered(CONCURRENT_READS)
        .try_collect()
        .await?;
    // Read last: a definition that is intact now was intact when they were deleted.
    let definition = Definition::read(client, kind).await?;
    let fates = resources.iter().zip(apparent).filter_map(|(it, fate)| {
        let lost = definition.has_lost(it).then_some(Fate::Lost);
        Some((it.uid().to_owned(), fate.and(lost.or(fate))?))
    });
    Ok(fates.collect())
}

async fn apparent_fate(
    client: &kube::Client,
    kind: Kind,
    resource: &Object,
) -> Result<Option<Fate>, KubernetesError> {
    let collection = Collection::new(client, kind, resource.namespace());
    match collection.find(resource.name()).await {
        Ok(Some(found)) if found.uid() == resource.uid() => Ok(None),
        Ok(_) => Ok(Some(Fate::Deleted)),
        // Also when the definition remains, and no longer serves our version.
        Err(error) if error.is_not_found() => Ok(Some(Fate::Lost)),
        Err(error) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::example;

    fn rule(uid: &str) -> Arc<Object> {
        let mut rule = example("shop/r", 1, json!({"spec": {}}));
        rule.metadata.uid = Some(uid.into());
        Arc::new(rule)
    }

    fn copy(uid: &str, is_lost: bool) -> Arc<Object> {
        Arc::new(ResourceCopy::of(Kind::PiiRule, &rule(uid), is_lost).config_map())
    }

    /// The UIDs in force.
    fn merge(tracker: &mut Tracker, live: &[&str], copies: &[Arc<Object>]) -> (String, Vanished) {
        let live = live.iter().map(|it| rule(it)).collect();
        let (in_force, vanished) = tracker.merge([(Kind::PiiRule, live)].into(), copies);
        let uids = in_force[&Kind::PiiRule].iter().map(|it| it.uid());
        (uids.collect(), vanished)
    }

    #[test]
    fn a_vanished_rule_is_in_force_until_it_is_known_to_be_deleted() {
        let (mut tracker, copies) = (Tracker::default(), [copy("a", false)]);
        merge(&mut tracker, &["a"], &copies);
        let (in_force, vanished) = merge(&mut tracker, &[], &copies);
        assert!(in_force == "a" && vanished == Vanished::default() && tracker.has_undecided());

        tracker.fates.insert("a".into(), Fate::Deleted);
        for _ in 0..2 {
            let (in_force, vanished) = merge(&mut tracker, &[], &copies);
            assert!(in_force.is_empty() && vanished.obsolete.contains("a"));
        }
        merge(&mut tracker, &[], &[]);
        assert!(tracker.seen.is_empty() && tracker.fates.is_empty());
    }

    #[test]
    fn a_lost_rule_needs_no_copy_at_first_and_ends_when_its_marked_copy_is_deleted() {
        let mut tracker = Tracker::default();
        merge(&mut tracker, &["a"], &[]);
        tracker.fates.insert("a".into(), Fate::Lost);
        for _ in 0..2 {
            let (in_force, vanished) = merge(&mut tracker, &[], &[]);
            assert!(in_force == "a" && vanished.unreported.contains("a"));
        }
        let (in_force, vanished) = merge(&mut tracker, &[], &[copy("a", true)]);
        assert!(in_force == "a" && vanished.lost.len() == 1 && vanished.unreported.is_empty());
        assert_eq!(merge(&mut tracker, &[], &[]).0, "");
    }

    #[test]
    fn a_new_replica_serves_a_copy_until_the_rule_is_applied_again() {
        for is_lost in [false, true] {
            let (mut tracker, copies) = (Tracker::default(), [copy("a", is_lost)]);
            assert_eq!(merge(&mut tracker, &[], &copies).0, "a");
            let (in_force, vanished) = merge(&mut tracker, &["b"], &copies);
            assert!(in_force == "b" && vanished.lost.is_empty() && vanished.obsolete.contains("a"));
        }
    }
}
