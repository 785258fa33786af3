//! What a key's stored generations amount to, and what is to be done about them next.

use jiff::Timestamp;
use topicveil_control::StoredGeneration;
use topicveil_crds::{EncryptionKeySpec, KeyStatus};

use crate::model::Problem;

/// Each is one write, and leaves a state that is valid however long the next one takes.
#[derive(PartialEq)]
pub(super) enum Step<'a> {
    Generate,
    Rewrap(&'a StoredGeneration),
    Destroy(&'a StoredGeneration),
    /// Delete a Secret whose generation has a better copy.
    Prune {
        secret: &'a str,
        kept: &'a StoredGeneration,
    },
}

pub(super) struct Life<'a> {
    spec: &'a EncryptionKeySpec,
    /// The best copy of each generation, oldest first.
    pub stored: Vec<&'a StoredGeneration>,
    prunable: Option<Step<'a>>,
    pub status: KeyStatus,
}

impl<'a> Life<'a> {
    /// `copies` holds every Secret of this key, by name. `status` is what was known before.
    pub fn new(
        spec: &'a EncryptionKeySpec,
        copies: &'a [(String, StoredGeneration)],
        status: KeyStatus,
    ) -> Self {
        let kms = spec.kms();
        let mut copies: Vec<_> = copies.iter().collect();
        copies.sort_by_key(|(secret, it)| (it.created, it.id, it.rank(kms.as_ref()), secret));
        let mut life = Self {
            spec,
            stored: Vec::new(),
            prunable: None,
            status,
        };
        for same in copies.chunk_by(|one, next| one.1.id == next.1.id) {
            let Some(((_, kept), others)) = same.split_last() else {
                continue;
            };
            let is_final = kept.is_destroyed() || (kms.is_some() && kept.kms() == kms.as_ref());
            let outdated = others
                .iter()
                .find(|(_, it)| is_final && it.rank(kms.as_ref()) < kept.rank(kms.as_ref()));
            life.prunable = outdated
                .map(|(secret, _)| Step::Prune { secret, kept })
                .or(life.prunable);
            life.stored.push(kept);
        }
        life.choose_current();
        for generation in &life.stored {
            let (id, status) = (generation.id.to_string(), &mut life.status);
            if generation.is_destroyed() {
                status.generations.retain(|it| *it != id);
                status.current_generation.take_if(|it| *it == id);
            }
            let list = if generation.is_destroyed() {
                &mut status.destroyed
            } else {
                &mut status.generations
            };
            if !list.contains(&id) {
                list.push(id);
            }
        }
        life
    }

    fn usable(&self) -> impl DoubleEndedIterator<Item = &'a StoredGeneration> {
        self.stored
            .iter()
            .copied()
            .filter(|it| it.is_deterministic() == Some(self.spec.deterministic))
    }

    fn choose_current(&mut self) {
        let has_current = self.status.current_generation.is_some();
        let chosen = match self.spec.deterministic {
            // Equal values must go on giving the ciphertext that they first gave.
            true => self.usable().next().filter(|_| !has_current),
            false => self
                .usable()
                .next_back()
                .filter(|it| !has_current || !self.status.generations.contains(&it.id.to_string())),
        };
        if let Some(chosen) = chosen {
            self.status.current_generation = Some(chosen.id.to_string());
        }
    }

    pub fn current(&self) -> Option<&'a StoredGeneration> {
        self.usable()
            .find(|it| Some(it.id.to_string()) == self.status.current_generation)
    }

    /// `replace` is the generation that someone has asked to be rotated out.
    pub fn next_step(&mut self, replace: Option<&str>, now: Timestamp) -> Option<Step<'a>> {
        let is_older = |it: &StoredGeneration, period| {
            now.duration_since(it.created)
                .try_into()
                .is_ok_and(|age: std::time::Duration| age >= period)
        };
        let expired = self.stored.windows(2).find(|pair| {
            let is_retired = !pair[0].is_destroyed()
                && self
                    .current()
                    .is_some_and(|it| it.created > pair[0].created);
            is_retired
                && self
                    .spec
                    .retention()
                    .is_some_and(|period| is_older(pair[1], period))
        });
        let is_due = self
            .current()
            .zip(self.spec.rotation())
            .is_some_and(|(it, period)| is_older(it, period));
        let is_asked = replace.is_some()
            && replace == self.status.current_generation.as_deref()
            && !self.spec.deterministic;
        // Material that is missing is never made again.
        let generates = self.status.generations.is_empty() || is_due || is_asked;
        let kms = self.spec.kms();
        let unwrapped = self
            .usable()
            .find(|it| kms.is_some() && it.kms() != kms.as_ref());
        let others = expired
            .map(|pair| Step::Destroy(pair[0]))
            .or(generates.then_some(Step::Generate))
            .or(unwrapped.map(Step::Rewrap));
        self.prunable.take().or(others)
    }

    pub fn check_material(&self) -> Result<(), Problem> {
        self.status.generations.iter().try_for_each(|id| {
            let stored = self.stored.iter().find(|it| it.id.to_string() == *id);
            let (reason, message) = match stored.map(|it| it.is_deterministic()) {
                Some(Some(kind)) if kind == self.spec.deterministic || self.current().is_some() => return Ok(()),
                Some(Some(kind)) => ("DeterministicChanged", format!("its stored material has `deterministic: {kind}`: say the same, or use another name")),
                Some(None) => ("MaterialUnreadable", format!("generation {id} was stored by a later version of Topicveil: upgrade the operator")),
                None => ("MaterialMissing", format!("the Secret of generation {id} is gone, and is never made again: import it from an export")),
            };
            Err(Problem::new(reason, message))
        })
    }
}

#[cfg(test)]
mod tests {
    use topicveil_control::Material;
    use topicveil_crds::{KmsSpec, Vault};
    use topicveil_engine::Generation;

    use super::*;

    type Secrets = Vec<(String, StoredGeneration)>;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn made(deterministic: bool, second: i64) -> (String, StoredGeneration) {
        let generation = Generation::random(deterministic).unwrap();
        let id = generation.id();
        (
            id.to_string(),
            StoredGeneration::new("k", id, at(second), Material::Plain(generation)),
        )
    }

    /// Takes one step, as the controller would. False if there was none.
    fn step(spec: &EncryptionKeySpec, secrets: &mut Secrets, status: &KeyStatus, now: i64) -> bool {
        let before = secrets.clone();
        match Life::new(spec, &before, status.clone()).next_step(None, at(now)) {
            None => return false,
            Some(Step::Generate) => secrets.push(made(spec.deterministic, now)),
            Some(Step::Destroy(it)) => {
                secrets.push((format!("{}-gone", it.id), it.tombstone("", at(now))))
            }
            Some(Step::Prune { secret, .. }) => secrets.retain(|(name, _)| name != secret),
            Some(Step::Rewrap(it)) => {
                let material = Material::Wrapped {
                    kms: spec.kms().unwrap(),
                    ciphertext: String::new(),
                    deterministic: false,
                };
                secrets.push((
                    format!("{}-wrapped", it.id),
                    StoredGeneration::new("k", it.id, it.created, material),
                ));
            }
        }
        true
    }

    #[test]
    fn a_crash_after_any_write_loses_no_generation_before_its_time() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..50 {
            let mut spec = EncryptionKeySpec {
                rotate_every: Some("10s".into()),
                destroy_after: Some("25s".into()),
                ..Default::default()
            };
            let (mut secrets, mut status, mut used) =
                (Secrets::new(), KeyStatus::default(), Vec::new());
            for now in 0..80 {
                spec.vault = (now > 30).then(Vault::default);
                while step(&spec, &mut secrets, &status, now) && random.u8(..3) > 0 {}
                if random.bool() {
                    status = Life::new(&spec, &secrets, status).status;
                }
                let life = Life::new(&spec, &secrets, status.clone());
                used.extend(life.current().map(|it| (it.id, now)));
                let mut recent = used.iter().filter(|(_, when)| now - when < 25);
                assert!(recent.all(|(id, _)| life.usable().any(|it| it.id == *id)));
            }
            while step(&spec, &mut secrets, &status, 80) {}
            let vault = KmsSpec::Vault(Vault::default());
            assert!(
                secrets
                    .iter()
                    .all(|(_, it)| it.is_destroyed() || it.kms() == Some(&vault))
            );
            assert!((7..=9).contains(&secrets.len()) && secrets[0].1.is_destroyed());
        }
    }

    #[test]
    fn missing_material_is_an_error_and_is_not_made_again() {
        let spec = EncryptionKeySpec::default();
        let healthy = Life::new(&spec, &[made(false, 1)], KeyStatus::default()).status;
        let mut lost = Life::new(&spec, &[], healthy.clone());
        assert!(lost.next_step(None, at(2)).is_none());
        assert_eq!(
            (lost.check_material().unwrap_err().reason, lost.status),
            ("MaterialMissing", healthy)
        );
    }

    #[test]
    fn a_new_resource_adopts_its_secrets_and_a_restored_backup_displaces_nothing() {
        for (deterministic, current) in [(false, 1), (true, 0)] {
            let spec = EncryptionKeySpec {
                deterministic,
                ..Default::default()
            };
            let mut secrets = vec![made(deterministic, 2), made(deterministic, 3)];
            let status = Life::new(&spec, &secrets, KeyStatus::default()).status;
            secrets.push(made(deterministic, 1));
            let status = Life::new(&spec, &secrets, status).status;
            assert_eq!(
                (status.generations.len(), status.current_generation.as_ref()),
                (3, Some(&secrets[current].0))
            );
        }
    }

    #[test]
    fn material_of_the_other_kind_is_not_adopted() {
        let (spec, secrets) = (EncryptionKeySpec::default(), [made(true, 1)]);
        let life = Life::new(&spec, &secrets, KeyStatus::default());
        assert_eq!(
            (
                life.check_material().unwrap_err().reason,
                life.status.current_generation
            ),
            ("DeterministicChanged", None)
        );
    }
}
