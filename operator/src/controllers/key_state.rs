//! What a key's stored generations amount to, and what is to be done about them next.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use jiff::Timestamp;
use topicveil_backends::{StoredGeneration, later_than};
use topicveil_crds::{EncryptionKeySpec, KeyStatus};

use crate::model::NotReady;

/// One Secret of a key.
#[derive(Clone)]
pub(super) struct GenerationSecret {
    pub secret: String,
    pub stored: StoredGeneration,
    /// The operator made it for this EncryptionKey. Otherwise it is a copy or an import.
    pub is_own: bool,
    pub since: Timestamp,
}

/// Each write leaves a state that is valid however long the next one takes.
#[derive(PartialEq)]
pub(super) enum Step<'a> {
    Generate { created: Timestamp },
    Rewrap(Vec<&'a StoredGeneration>),
    Destroy(&'a StoredGeneration),
    Prune(Vec<Prunable<'a>>),
}

/// A Secret whose generation has a better copy.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Prunable<'a> {
    pub secret: &'a str,
    pub kept: &'a StoredGeneration,
}

pub(super) struct KeyState<'a> {
    spec: &'a EncryptionKeySpec,
    now: Timestamp,
    /// The best copy of each generation, oldest first.
    best: Vec<&'a GenerationSecret>,
    prunable: Vec<Prunable<'a>>,
    pub status: KeyStatus,
}

impl<'a> KeyState<'a> {
    /// `copies` holds every Secret of this key. `status` is what was known before.
    pub fn new(
        spec: &'a EncryptionKeySpec,
        copies: &'a [GenerationSecret],
        status: KeyStatus,
        now: Timestamp,
    ) -> Self {
        let kms = spec.kms();
        let rank = |copy: &GenerationSecret| copy.stored.rank(kms.as_ref());
        let (markers, mut copies): (Vec<_>, Vec<_>) =
            copies.iter().partition(|it| it.stored.is_lost());
        copies.sort_by_key(|&it| (it.stored.created, it.stored.id, rank(it), &it.secret));
        let mut state = Self {
            spec,
            now,
            best: Vec::new(),
            prunable: Vec::new(),
            status,
        };
        for same in copies.chunk_by(|one, next| one.stored.id == next.stored.id) {
            let Some((&best, others)) = same.split_last() else {
                continue;
            };
            let kept = &best.stored;
            let is_final = kept.is_destroyed() || (kms.is_some() && kept.kms() == kms.as_ref());
            let outdated = others.iter().filter(|it| {
                let is_same_kms = kept.kms().is_some() && it.stored.kms() == kept.kms();
                (is_final || is_same_kms) && rank(it) < rank(best)
            });
            let outdated =
                outdated.map(|GenerationSecret { secret, .. }| Prunable { secret, kept });
            state.prunable.extend(outdated);
            state.best.push(best);
        }
        state.choose_current();
        state.record_generations();
        state.record_losses(&markers);
        state
    }

    fn stored(&self) -> impl DoubleEndedIterator<Item = &'a StoredGeneration> {
        self.best.iter().map(|&it| &it.stored)
    }

    fn is_usable(&self, stored: &StoredGeneration) -> bool {
        stored.is_deterministic() == Some(self.spec.deterministic)
    }

    fn usable(&self) -> impl DoubleEndedIterator<Item = &'a StoredGeneration> {
        self.stored().filter(|it| self.is_usable(it))
    }

    fn choose_current(&mut self) {
        let recorded: HashSet<_> =
            (self.status.generations.iter().chain(&self.status.lost)).collect();
        let is_new = |it: &&&GenerationSecret| {
            let is_recorded = recorded.contains(&it.stored.id.to_string());
            it.is_own && !is_recorded && self.is_usable(&it.stored)
        };
        let chosen = match (self.spec.deterministic, &self.status.current_generation) {
            // Equal values must go on giving the ciphertext that they first gave.
            (true, None) => self.usable().next(),
            (true, Some(_)) => None,
            (false, None) => self.usable().next_back(),
            // An import is known to another cluster, so writers never move to it.
            (false, Some(_)) => self.best.iter().rfind(is_new).map(|&it| &it.stored),
        };
        if let Some(chosen) = chosen {
            self.status.current_generation = Some(chosen.id.to_string());
        }
    }

    fn record_generations(&mut self) {
        let [live, destroyed]: [HashSet<String>; 2] =
            [&self.status.generations, &self.status.destroyed]
                .map(|ids| ids.iter().cloned().collect());
        for GenerationSecret { stored, .. } in &self.best {
            let (id, status) = (stored.id.to_string(), &mut self.status);
            status.lost.retain(|it| *it != id);
            if stored.is_destroyed() {
                if live.contains(&id) {
                    status.generations.retain(|it| *it != id);
                }
                status.current_generation.take_if(|it| *it == id);
            }
            if stored.is_destroyed() || status.current_generation.as_ref() == Some(&id) {
                status.retired.remove(&id);
            } else if !status.retired.contains_key(&id) {
                status.retired.insert(id.clone(), self.now.to_string());
            }
            let (list, listed) = match stored.is_destroyed() {
                true => (&mut status.destroyed, &destroyed),
                false => (&mut status.generations, &live),
            };
            if !listed.contains(&id) {
                list.push(id);
            }
        }
    }

    /// A marker counts only while there is no other copy. It is then pruned, so that a second loss
    /// is not taken as declared.
    fn record_losses(&mut self, markers: &[&'a GenerationSecret]) {
        for GenerationSecret { secret, stored, .. } in markers {
            let found = self.stored().find(|it| it.id == stored.id);
            if let Some(kept) = found {
                if kept.is_destroyed() || kept.is_deterministic().is_some() {
                    self.prunable.push(Prunable { secret, kept });
                }
                continue;
            }
            let (id, status) = (stored.id.to_string(), &mut self.status);
            status.generations.retain(|it| *it != id);
            status.retired.remove(&id);
            // A randomized key goes on naming it until it has a new one, and so never moves back.
            status
                .current_generation
                .take_if(|it| *it == id && self.spec.deterministic);
            if !status.lost.contains(&id) {
                status.lost.push(id);
            }
        }
    }

    /// An export from before a generation was wrapped may need a KMS, or a version of its key, that
    /// has since been retired.
    pub fn is_in_export(&self, made: Option<Timestamp>) -> bool {
        self.best
            .iter()
            .all(|GenerationSecret { stored, since, .. }| {
                stored.is_destroyed()
                    || (made >= Some(stored.created).max(stored.rewrapped)
                        && (stored.kms().is_none() || made >= Some(*since)))
            })
    }

    pub fn is_rewrapped_since(&self, time: Option<Timestamp>) -> bool {
        self.stored().any(|it| it.rewrapped > time)
    }

    pub fn current(&self) -> Option<&'a StoredGeneration> {
        self.usable()
            .find(|it| Some(it.id.to_string()) == self.status.current_generation)
    }

    /// What could be done next, the most urgent first. `replace` is the generation that someone
    /// has asked to be rotated out.
    pub fn steps(&self, replace: Option<&str>) -> Vec<Step<'a>> {
        let has_passed = |period: Option<Duration>, since: Timestamp| {
            let age = self.now.duration_since(since).try_into().ok();
            period.is_some() && age >= period
        };
        let (current, newest) = (self.current(), self.usable().next_back());
        let expired = self.usable().find(|it| {
            let retired = self.status.retired.get(&it.id.to_string());
            let retired = retired.and_then(|it| it.parse().ok());
            let subjects = self.status.subjects.as_ref();
            let is_free = subjects.map_or(self.spec.subjects.is_none(), |status| {
                status.released.contains(&it.id.to_string())
            });
            is_free
                && current.is_some()
                && retired.is_some_and(|at| has_passed(self.spec.retention(), at))
        });
        let kms = self.spec.kms();
        let is_due = current.is_some_and(|it| {
            let is_scheduled = has_passed(self.spec.rotation(), it.created)
                && self.spec.rotations_left(&self.status) > 0;
            // Backups of etcd hold in clear what was stored before the key had a KMS.
            let is_exposed = kms.is_some() && (it.kms().is_none() || it.exposed);
            // Exports take the newest for the current one, so a newer import brings on a rotation.
            is_scheduled || (!self.spec.deterministic && (is_exposed || newest != current))
        });
        let created = later_than(newest.map(|it| it.created), self.now);
        let is_asked = replace.is_some()
            && replace == self.status.current_generation.as_deref()
            && !self.spec.deterministic;
        let status = &self.status;
        let is_lost = status
            .current_generation
            .as_ref()
            .is_some_and(|it| status.lost.contains(it));
        // Material that is missing is never made again.
        let generates = status.generations.is_empty() || is_due || is_asked || is_lost;
        let unwrapped = Vec::from_iter(self.stored().filter(|it| {
            kms.is_some() && it.kms() != kms.as_ref() && it.is_deterministic().is_some()
        }));
        let steps = [
            generates.then_some(Step::Generate { created }),
            expired.map(Step::Destroy),
            (!self.prunable.is_empty()).then(|| Step::Prune(self.prunable.clone())),
            (!unwrapped.is_empty()).then_some(Step::Rewrap(unwrapped)),
        ];
        steps.into_iter().flatten().collect()
    }

    pub fn check_material(&self, key: &str) -> Result<(), NotReady> {
        let stored: HashMap<_, _> = self.stored().map(|it| (it.id.to_string(), it)).collect();
        self.status.generations.iter().try_for_each(|id| {
            let (reason, message) = match stored.get(id).map(|it| it.is_deterministic()) {
                Some(Some(kind)) if kind == self.spec.deterministic || self.current().is_some() => return Ok(()),
                Some(Some(kind)) => ("DeterministicChanged", format!("its stored material has `deterministic: {kind}`: say the same, or use another name")),
                Some(None) => ("MaterialUnreadable", format!("generation {id} was stored by a later version of Topicveil: upgrade the operator")),
                None => ("MaterialMissing", StoredGeneration::missing_message(key, id)),
            };
            Err(NotReady::new(reason, message))
        })
    }
}

#[cfg(test)]
mod tests;
