//! `discover: true`. It samples beside the monitor's group rather than within it, so that it sees
//! a topic's recent past after a restart or a change of rules, whatever has been committed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use topicveil_api::{Policy, Warning};
use topicveil_detect::Detectors;
use topicveil_rules::{Detector, Discovery};

use super::{Inventory, Sample, SampleError, Sampler};
use crate::session::ClientSettings;
use crate::supervisor::Supervisor;
use crate::topics::wants;

/// The most that is read of one topic in one round.
const SAMPLE: u64 = 1000;
const PAUSE: Duration = Duration::from_secs(5);
/// However many topics there are, discovery rests this many times as long as it works.
const REST: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
const INCOMPLETE: &str = "DiscoveryIncomplete";

struct Watch<'a> {
    supervisor: &'a Supervisor,
    session: Receiver<()>,
    /// The rules that `topics` were judged by.
    rules: Vec<String>,
    topics: BTreeMap<String, Watched>,
}

struct Watched {
    inventory: Inventory,
    last_sample: Option<Sample>,
}

/// Returns when the sender of `session` is dropped.
pub(crate) fn watch(supervisor: &Supervisor, access: &ClientSettings, session: Receiver<()>) {
    let inspector = &supervisor.inspector;
    let warn = |message| {
        inspector.set_warning(Warning {
            reason: INCOMPLETE.into(),
            message,
        })
    };
    let sampler = match Sampler::connect(
        &access.connection,
        &access.credentials,
        supervisor.runtime.clone(),
    ) {
        Ok(sampler) => sampler.without_retries(),
        Err(error) => return warn(error.to_string()),
    };
    let mut watch = Watch {
        supervisor,
        session,
        rules: Vec::new(),
        topics: BTreeMap::new(),
    };
    loop {
        let began = Instant::now();
        let problems = watch
            .round(&sampler)
            .unwrap_or_else(|error| vec![error.to_string()]);
        if is_over(&watch.session) {
            return;
        }
        inspector.report_discoveries(watch.unprotected());
        match &problems[..] {
            [] => inspector.clear_warning(INCOMPLETE),
            [only] => warn(only.clone()),
            [first, others @ ..] => warn(format!("{first} (and {} more)", others.len())),
        }
        let pause = (began.elapsed() * REST).clamp(PAUSE, LONGEST_PAUSE);
        if watch.session.recv_timeout(pause) != Err(RecvTimeoutError::Timeout) {
            return;
        }
    }
}

impl Watch<'_> {
    /// Reads what is new in every topic, and returns what stood in the way.
    fn round(&mut self, sampler: &Sampler) -> Result<Vec<String>, SampleError> {
        let Supervisor {
            inspector, options, ..
        } = self.supervisor;
        let mut listed = sampler.topics()?;
        listed.retain(|name, _| wants(&options.spec, name));
        let rules = rule_texts(&inspector.policies().borrow());
        self.topics
            .retain(|name, _| rules == self.rules && listed.contains_key(name));
        self.rules = rules;

        let go_on = || match is_over(&self.session) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        let (mut samples, mut failures) = (BTreeMap::new(), BTreeMap::new());
        for (name, chosen) in listed.keys().zip(sampler.choose_all(&listed, SAMPLE)) {
            let watched = self.topics.entry(name.clone()).or_insert_with(|| Watched {
                inventory: Inventory::new(name, Detectors::new(Detector::ALL)),
                last_sample: None,
            });
            match chosen {
                Ok(mut sample) => {
                    if let Some(earlier) = &watched.last_sample {
                        sample.skip(earlier);
                    }
                    samples.insert(name, sample);
                }
                Err(error) => drop(failures.insert(name.clone(), error)),
            }
            if go_on().is_break() {
                return Ok(Vec::new());
            }
        }
        sampler.read_all(
            (self.topics.iter_mut())
                .filter_map(|(name, watched)| Some((samples.get(name)?, &mut watched.inventory))),
            &|name| inspector.topic(&options.connection, name),
            &mut |_| go_on(),
            &mut |name, error| {
                failures.insert(name.into(), error);
                go_on()
            },
        );

        let mut problems = Vec::new();
        for (name, watched) in &mut self.topics {
            match failures.get(name) {
                Some(error) => problems.push(error.to_string()),
                None => watched.last_sample = samples.remove(name),
            }
            // No counts: they would make a new warning of every round.
            let blind_spot = watched.inventory.blind_spot();
            problems.extend(blind_spot.map(|reason| format!("{name}: {reason}")));
        }
        Ok(problems)
    }

    fn unprotected(&self) -> Vec<Discovery> {
        let mut found = Vec::new();
        for (topic, watched) in &self.topics {
            for (place, field) in watched.inventory.findings() {
                found.extend(field.kinds().filter(|(_, kind)| kind.is_unprotected).map(
                    |(kind, _)| Discovery {
                        topic: topic.clone(),
                        part: place.part,
                        record: Some(place.record.clone()).filter(|record| !record.is_empty()),
                        field: place.field.clone(),
                        kind,
                    },
                ));
            }
        }
        found
    }
}

fn is_over(session: &Receiver<()>) -> bool {
    session.try_recv() == Err(TryRecvError::Disconnected)
}

fn rule_texts(policy: &Policy) -> Vec<String> {
    policy
        .rule_sets
        .iter()
        .map(|set| set.spec.get().to_owned())
        .collect()
}
