//! One replica's account of the resources that its watches no longer show.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use futures::future::try_join_all;
use serde_json::Value;
use topicveil_rules::DEFAULT_KEY;

use super::LostResource;
use super::copy::{ResourceCopy, ResourceName, name_of, uid_of};
use super::definition::Definition;
use crate::kubernetes::{Collection, Fields, Kind, KubernetesError, Object};
use crate::store::Store;

/// Of one kind. If more have vanished, one listing is quicker than a request for each.
const MAX_SINGLE_READS: usize = 8;

pub type Resources = BTreeMap<Kind, Vec<Arc<Object>>>;

/// What the leader and admission must know of resources that are not in the API.
#[derive(Clone, Default, PartialEq)]
pub struct Vanished {
    pub lost: Vec<LostResource>,
    /// UIDs of those of `lost` whose copies do not say so yet.
    pub unreported: BTreeSet<String>,
    /// Gone, and still in force because the API server would not say why.
    pub unconfirmed: Vec<LostResource>,
    /// UIDs of resources that were deleted or applied again, and still have a copy.
    pub obsolete: BTreeSet<String>,
    /// UIDs of the keys that have no status yet, and no predecessor to take one from.
    pub first_keys: BTreeSet<String>,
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
    /// The kinds that the last [`Self::decide`] failed on.
    unreadable: BTreeSet<Kind>,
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
        self.unreadable.clear();
        for (&kind, resources) in &self.undecided {
            match fates(client, kind, resources).await {
                Ok(fates) => self.fates.extend(fates),
                Err(error) => {
                    self.unreadable.insert(kind);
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
        let keys = in_force.get(&Kind::EncryptionKey).into_iter().flatten();
        let new_keys = keys.filter(|it| it.data["status"].is_null());
        let mut new_keys: HashSet<_> = new_keys.map(|it| it.name().to_owned()).collect();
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
            // Only a key's status says which generations exist. It stays until its successor has one.
            if kind == Kind::EncryptionKey
                && fate != Some(Fate::Deleted)
                && new_keys.remove(resource.name())
            {
                let keys = in_force.entry(kind).or_default();
                keys.retain(|it| it.name() != resource.name());
            } else if !names.insert(name_of(kind, &resource)) || fate == Some(Fate::Deleted) {
                let has_copy = is_marked_lost.contains_key(&uid);
                vanished.obsolete.extend(has_copy.then_some(uid));
                continue;
            }
            if fate.is_none() {
                let undecided = self.undecided.entry(kind).or_default();
                undecided.push(resource.clone());
                if self.unreadable.contains(&kind) {
                    let object = Object::clone(&resource);
                    vanished.unconfirmed.push(LostResource { kind, object });
                }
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
        let first_keys = keys.clone().filter(|it| it.data["status"].is_null());
        vanished.first_keys = first_keys.map(|it| it.uid().to_owned()).collect();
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
    let existing = match existing_uids(client, kind, resources).await {
        // Also when the definition remains, and no longer serves our version.
        Err(error) if error.is_not_found() => None,
        listed => Some(listed?),
    };
    // Read last: a definition that is intact now was intact when they were deleted.
    let definition = Definition::read(client, kind).await?;
    let fates = resources.iter().filter_map(|it| {
        let fate = match &existing {
            Some(uids) if uids.contains(it.uid()) => return None,
            Some(_) if !definition.has_lost(it) => Fate::Deleted,
            _ => Fate::Lost,
        };
        Some((it.uid().to_owned(), fate))
    });
    Ok(fates.collect())
}

/// Of whatever has these resources' names now, and perhaps of others.
async fn existing_uids(
    client: &kube::Client,
    kind: Kind,
    resources: &[Arc<Object>],
) -> Result<HashSet<String>, KubernetesError> {
    let mut uids = HashSet::new();
    let mut add = |found: Object| uids.extend(found.metadata.uid);
    if resources.len() > MAX_SINGLE_READS {
        let all = Collection::new(client, kind, None);
        all.visit(None, &mut add).await?;
    } else {
        let mut reads = Vec::new();
        for resource in resources {
            let collection = Collection::new(client, kind, resource.namespace());
            reads.push(async move { collection.find(resource.name()).await });
        }
        let found = try_join_all(reads).await?;
        found.into_iter().flatten().for_each(add);
    }
    Ok(uids)
}

#[cfg(test)]
mod tests;
