//! What one batch lacks of people's keys, and the answers that it has had.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use topicveil_api::{
    ControlError, LastErasure, MAX_SUBJECTS_PER_REQUEST, SecretState, SecretsRequest, Warning,
    WritersRequest,
};
use topicveil_engine::{
    Lookup, Need, SecretId, SecretRef, SubjectAccess, SubjectDigest, SubjectWriter,
};

use crate::inspector::ask::timed;
use crate::inspector::{Inspector, TopicPolicy};
use crate::lock;

const UNAVAILABLE: &str = "SubjectKeysUnavailable";
/// After a restore, until the process hears of it.
const STALE_PAUSE: Duration = Duration::from_millis(50);

/// By EncryptionKey.
#[derive(Default)]
pub(in crate::inspector) struct PeopleMisses(Mutex<HashMap<String, Wanted>>);

#[derive(Default)]
pub(in crate::inspector) struct Wanted {
    writers: HashSet<SubjectDigest>,
    secrets: HashSet<SecretRef>,
    /// Each with the secret that is in hand for that person.
    erasures: HashMap<SubjectDigest, Option<SecretId>>,
}

impl Clone for PeopleMisses {
    fn clone(&self) -> Self {
        Self::default()
    }
}

impl PeopleMisses {
    fn add(&self, key: &str, add: impl FnOnce(&mut Wanted) -> bool) {
        let mut all = lock(&self.0);
        match all.get_mut(key) {
            Some(wanted) => add(wanted),
            None => add(all.entry(key.into()).or_default()),
        };
    }

    pub fn take(&self) -> HashMap<String, Wanted> {
        std::mem::take(&mut lock(&self.0))
    }
}

/// By EncryptionKey. They serve if the tables have had no room, and hold what those never do.
#[derive(Clone, Default)]
pub(in crate::inspector) struct PeoplePins(Option<Arc<HashMap<String, Pinned>>>);

/// Each key is with the version of the tables for which it holds.
#[derive(Clone, Default)]
struct Pinned {
    writers: HashMap<SubjectDigest, (u64, SubjectWriter)>,
    secrets: HashMap<SecretRef, (u64, SecretState)>,
    /// Each with the secret that was in hand before it was read.
    erasures: HashMap<SubjectDigest, (Option<SecretId>, Option<LastErasure>)>,
    failure: Option<ControlError>,
}

impl PeoplePins {
    fn of(&self, key: &str) -> Option<&Pinned> {
        self.0.as_ref()?.get(key)
    }

    fn add(&mut self, key: String, new: Pinned) {
        let all = Arc::make_mut(self.0.get_or_insert_default());
        let Some(pinned) = all.get_mut(&key) else {
            return drop(all.insert(key, new));
        };
        pinned.writers.extend(new.writers);
        pinned.secrets.extend(new.secrets);
        pinned.erasures.extend(new.erasures);
        pinned.failure = new.failure;
    }
}

impl TopicPolicy {
    /// `written` is the time of a stored record, which is emptied if its person has since been erased.
    pub(in crate::inspector) fn find_subject_writer(
        &self,
        key: &str,
        subject: &SubjectDigest,
        written: Option<Timestamp>,
    ) -> Lookup<Option<SubjectWriter>> {
        let pinned = || self.people_pins.of(key);
        let found = self.cache.people.get(key).and_then(|held| {
            held.writer(subject).or_else(|| {
                let (version, writer) = pinned()?.writers.get(subject)?;
                (*version == held.version()).then(|| writer.clone())
            })
        });
        if let Some(written) = written {
            let secret = found.as_ref().map(|it| it.secret.id);
            match pinned().and_then(|it| it.erasures.get(subject)) {
                Some((_, Some(last))) if written <= last.at => return Lookup::Found(None),
                // A secret that came after that answer may have been made after an erasure.
                Some((earlier, _)) if secret.is_none() || secret == *earlier => {}
                _ => return self.miss(key, |it| it.erasures.insert(*subject, secret).is_none()),
            }
        }
        match found {
            Some(writer) => Lookup::Found(Some(writer)),
            None => self.miss(key, |it| it.writers.insert(*subject)),
        }
    }

    pub(in crate::inspector) fn find_erasure_marker(
        &self,
        key: &str,
        subject: &SubjectDigest,
    ) -> Option<SecretRef> {
        let (_, last) = self.people_pins.of(key)?.erasures.get(subject)?;
        last.map(|it| it.marker)
    }

    pub(in crate::inspector) fn find_subject_secret(
        &self,
        secret: &SecretRef,
    ) -> Lookup<SubjectAccess> {
        if let Some((id, own)) = &self.only_subject {
            return Lookup::Found(match *id == secret.id {
                true => SubjectAccess::Granted {
                    secret: own.clone(),
                    any_field: true,
                },
                false => SubjectAccess::Known,
            });
        }
        let Some(key) = self.key_of(&secret.generation) else {
            return Lookup::Unavailable;
        };
        let Some(any_field) = self.any_field_of(key) else {
            return Lookup::Found(SubjectAccess::Known);
        };
        let found = self.cache.people.get(key).and_then(|held| {
            held.secret(&secret.id).or_else(|| {
                let (version, state) = self.people_pins.of(key)?.secrets.get(secret)?;
                let is_live = matches!(state, SecretState::Live(_));
                (!is_live || *version == held.version()).then(|| state.clone())
            })
        });
        match found {
            Some(SecretState::Live(secret)) => {
                Lookup::Found(SubjectAccess::Granted { secret, any_field })
            }
            Some(SecretState::Erased) => Lookup::Found(SubjectAccess::Erased),
            Some(SecretState::Invalid) => Lookup::Unknown,
            Some(SecretState::Absent) => Lookup::Unavailable,
            None => self.miss(key, |it| it.secrets.insert(*secret)),
        }
    }

    fn miss<T>(&self, key: &str, add: impl FnOnce(&mut Wanted) -> bool) -> Lookup<T> {
        let has_failed = (self.people_pins.of(key)).is_some_and(|it| it.failure.is_some());
        if has_failed || self.pins.is_late {
            return Lookup::Unavailable;
        }
        self.people_misses.add(key, add);
        Lookup::Missing
    }

    /// One request for each key. Each runs to its end, so that a batch which runs out of time has
    /// less to ask for when it comes again.
    pub(in crate::inspector) fn ask_for_people(
        &self,
        wanted: HashMap<String, Wanted>,
    ) -> impl Future<Output = PeopleAnswers> + use<> {
        let start = |(key, wanted): (String, Wanted)| {
            let inspector = self.inspector.clone();
            let name = key.clone();
            let task = tokio::spawn(async move { inspector.ask_for_people(&name, wanted).await });
            async move {
                let cut_short = |_| Pinned {
                    failure: Some(ControlError::Unavailable("the lookup was cut short".into())),
                    ..Pinned::default()
                };
                (key, task.await.unwrap_or_else(cut_short))
            }
        };
        let asking = futures::future::join_all(wanted.into_iter().map(start));
        async { PeopleAnswers(asking.await) }
    }

    pub(in crate::inspector) fn pin_people(&mut self, answers: PeopleAnswers) {
        for (key, pinned) in answers.0 {
            self.people_pins.add(key, pinned);
        }
    }

    /// Why a person's key is out of reach, if a lookup has said.
    pub(in crate::inspector) fn people_failure(&self, need: &Need) -> Option<ControlError> {
        let (key, secret) = match need {
            Need::SubjectWriter(key) => (key.as_str(), None),
            Need::SubjectSecret(secret) => (self.key_of(&secret.generation)?, Some(secret)),
            _ => return None,
        };
        let pinned = self.people_pins.of(key)?;
        match secret.and_then(|it| Some((it.id, pinned.secrets.get(it)?))) {
            Some((id, (_, SecretState::Absent))) => Some(absent(key, id)),
            _ => pinned.failure.clone(),
        }
    }
}

fn absent(key: &str, id: impl std::fmt::Display) -> ControlError {
    ControlError::Unavailable(format!(
        "the store of the key {key} cannot give the secret {id}, which was not erased: restore a later backup, or give it up with `topicveil subjects declare-lost --key {key} {id}`"
    ))
}

pub(in crate::inspector) struct PeopleAnswers(Vec<(String, Pinned)>);

impl Inspector {
    async fn ask_for_people(self: &Arc<Self>, key: &str, wanted: Wanted) -> Pinned {
        let mut pinned = Pinned::default();
        pinned.failure = self.fill(key, wanted, &mut pinned).await.err();
        let mut secrets = pinned.secrets.iter();
        let lacking = secrets.find(|(_, (_, state))| matches!(state, SecretState::Absent));
        match (pinned.failure.clone()).or(lacking.map(|(it, _)| absent(key, it.id))) {
            // Each would name another secret.
            Some(_) if lock(&self.warnings).contains_key(UNAVAILABLE) => {}
            Some(error) => self.set_warning(Warning {
                reason: UNAVAILABLE.into(),
                message: format!("records wait for people's keys under {key}: {error}"),
            }),
            None => self.clear_warning(UNAVAILABLE),
        }
        pinned
    }

    async fn fill(
        self: &Arc<Self>,
        key: &str,
        wanted: Wanted,
        pinned: &mut Pinned,
    ) -> Result<(), ControlError> {
        let (control, identity) = self.subject_control()?;
        for people in Vec::from_iter(wanted.erasures).chunks(MAX_SUBJECTS_PER_REQUEST) {
            let (subjects, in_hand): (Vec<_>, Vec<_>) = people.iter().copied().unzip();
            let last = control.last_erasures(key, &subjects).await?;
            check_length(subjects.len(), last.len())?;
            let answers = in_hand.into_iter().zip(last);
            pinned.erasures.extend(subjects.into_iter().zip(answers));
        }
        for subjects in Vec::from_iter(wanted.writers).chunks(MAX_SUBJECTS_PER_REQUEST) {
            let request = WritersRequest {
                writer: identity.writer.clone(),
                subjects: subjects.into(),
            };
            let ask = async {
                let held = self.held_keys(key, true).await?;
                loop {
                    let answer = control.writers(key, &request).await?;
                    check_length(subjects.len(), answer.keys.len())?;
                    match held.add_writers(subjects, &answer) {
                        Some(version) => return Ok(Some((version, answer))),
                        None => tokio::time::sleep(STALE_PAUSE).await,
                    }
                }
            };
            if let Some((version, answer)) = timed("subject_writers", ask).await? {
                let keys = answer.keys.iter();
                let keys = keys.map(|it| (version, it.writer(answer.generation, answer.salt)));
                pinned.writers.extend(subjects.iter().copied().zip(keys));
            }
        }
        for secrets in Vec::from_iter(wanted.secrets).chunks(MAX_SUBJECTS_PER_REQUEST) {
            let request = SecretsRequest {
                secrets: secrets.into(),
            };
            let ask = async {
                let held = self.held_keys(key, false).await?;
                loop {
                    let answer = control.secrets(key, &request).await?;
                    check_length(secrets.len(), answer.secrets.len())?;
                    match held.add_secrets(secrets, &answer) {
                        Some(version) => return Ok(Some((version, answer))),
                        None => tokio::time::sleep(STALE_PAUSE).await,
                    }
                }
            };
            if let Some((version, answer)) = timed("subject_secrets", ask).await? {
                let states = answer.secrets.into_iter().map(|it| (version, it));
                pinned.secrets.extend(secrets.iter().copied().zip(states));
            }
        }
        Ok(())
    }
}

fn check_length(asked: usize, given: usize) -> Result<(), ControlError> {
    match asked == given {
        true => Ok(()),
        false => Err(ControlError::Unavailable(format!(
            "{asked} people's keys were asked for, and {given} came"
        ))),
    }
}
