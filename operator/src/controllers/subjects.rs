//! Sets up each key's store of people's secrets, and moves those to the key's current generation.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use topicveil_api::ControlError;
use topicveil_crds::{EncryptionKeySpec, KeyStatus, SubjectsStatus};
use topicveil_engine::GenerationId;

use super::Controllers;
use crate::model::{Model, NotReady};
use crate::subjects::ClusterKey;

/// A restore can bring back secrets of a generation that was released.
const RECHECK: Duration = Duration::from_secs(5);
/// Of rewrapping, before the other keys get their turn.
const TURN: Duration = Duration::from_secs(5);

/// By key, what its store last said. It is apart from the keys' own loop, which a slow database
/// must not hold up.
#[derive(Default)]
pub(super) struct SubjectChecks(Mutex<HashMap<String, Result<SubjectsStatus, ControlError>>>);

impl SubjectChecks {
    fn of(&self, key: &str) -> Option<Result<SubjectsStatus, ControlError>> {
        let checks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        checks.get(key).cloned()
    }

    /// Returns whether that is news.
    fn set(&self, new: HashMap<String, Result<SubjectsStatus, ControlError>>) -> bool {
        let mut checks = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        std::mem::replace(&mut *checks, new.clone()) != new
    }

    /// Brings the status up to date, and says whether the store can be used.
    pub(super) fn apply(
        &self,
        key: &str,
        spec: &EncryptionKeySpec,
        status: &mut KeyStatus,
    ) -> Result<(), NotReady> {
        let known = status.subjects.as_ref().map(|it| it.store.clone());
        let problem = match (&spec.subjects, self.of(key)) {
            (None, _) if known.is_none() => return Ok(()),
            (None, _) => NotReady::new(
                "SubjectsRemoved",
                "what it encrypted for people opens only with their store: give it `subjects` again",
            ),
            (_, Some(Ok(checked))) if known.as_ref().is_none_or(|it| *it == checked.store) => {
                status.subjects = Some(checked);
                return Ok(());
            }
            (_, Some(Err(error))) => NotReady::new("StoreUnavailable", error),
            // This replica has only just come to lead.
            _ if known.is_some() => return Ok(()),
            _ => NotReady::new("Pending", "its store of people's secrets is being set up"),
        };
        // Nothing is destroyed on the word of a store that cannot be asked.
        status
            .subjects
            .iter_mut()
            .for_each(|it| it.released.clear());
        Err(problem)
    }
}

impl Controllers {
    pub(super) async fn tend_subjects(self: Arc<Self>) {
        let mut models = self.models.clone();
        self.subject_checks.set(HashMap::new());
        loop {
            let served = models.borrow_and_update().clone();
            let keys = &served.model.keys;
            let has_subjects = |it: &&str| {
                keys.spec(it).is_some_and(|it| it.subjects.is_some()) && keys.current(it).is_some()
            };
            let (names, started) = (
                Vec::from_iter(keys.names().filter(has_subjects)),
                Instant::now(),
            );
            let checks = names.iter().map(|it| self.check_store(&served.model, it));
            let checks = futures::future::join_all(Vec::from_iter(checks)).await;
            let names = names.into_iter().map(String::from);
            if self.subject_checks.set(names.zip(checks).collect()) {
                self.checked.notify_waiters();
            }
            tokio::select! {
                Ok(()) = models.changed() => {}
                () = tokio::time::sleep(RECHECK.saturating_sub(started.elapsed())) => {}
            }
            tokio::time::sleep(super::DEBOUNCE).await;
        }
    }

    async fn check_store(&self, model: &Model, name: &str) -> Result<SubjectsStatus, ControlError> {
        let key = ClusterKey::new(&self.services, model, name)?;
        let mut people = key.people_in(model.keys.known_store(name));
        let mut status = SubjectsStatus {
            store: people.initialise().await?,
            released: Vec::new(),
        };
        key.log.forget_old_holders(name).await?;
        // One that is stored and not yet in the status may be about to become the current one.
        let is_replaced = |id: &&GenerationId| model.keys.is_retired(name, id);
        let (mut replaced, started) = (
            Vec::from_iter(model.keys.stored.keys().filter(is_replaced)),
            Instant::now(),
        );
        replaced.sort();
        for &generation in replaced {
            let mut is_released = people.release_step(generation).await?;
            while !is_released && started.elapsed() < TURN {
                is_released = people.release_step(generation).await?;
            }
            status
                .released
                .extend(is_released.then(|| generation.to_string()));
        }
        Ok(status)
    }
}
