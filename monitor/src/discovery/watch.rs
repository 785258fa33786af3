//! `discover: true`. It samples beside the monitor's group rather than within it, so that it sees
//! a topic's past after a restart or a change of rules, whatever has been committed.

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::mpsc::{Receiver, RecvTimeoutError, TryRecvError};
use std::time::{Duration, Instant};

use topicveil_api::{Report, RuleDigest, RuleDigests, Warning};
use topicveil_detect::Detectors;
use topicveil_rules::{Detector, Discovery};

use super::{Inventory, Sample, SampleError, Sampler};
use crate::session::ClientSettings;
use crate::supervisor::Supervisor;
use crate::topics::wants;

/// The most that is read of one topic's newest records in one round. Its first round also spreads
/// as many over the older ones.
const SAMPLE: u64 = 1000;
const PAUSE: Duration = Duration::from_secs(5);
/// However many topics there are, discovery rests this many times as long as it works.
const REST: u32 = 3;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Of a pod's findings. The operator keeps them until the records are known to be gone.
const LIFETIME: Duration = Duration::from_secs(600);
const INCOMPLETE: &str = Report::DISCOVERY_INCOMPLETE;

struct Watch<'a> {
    supervisor: &'a Supervisor,
    session: Receiver<()>,
    digests: RuleDigests,
    topics: BTreeMap<String, Watched>,
}

struct Watched {
    inventory: Inventory,
    /// Its rules say which values are masks.
    rules: RuleDigest,
    /// The newest records, as far back as all have been seen.
    seen: Option<Sample>,
    has_seen_all: bool,
    /// When a sample with findings is taken anew, since compaction may have removed them.
    expires: Instant,
}

impl Watched {
    fn new(topic: &str, rules: RuleDigest) -> Self {
        Self {
            inventory: Inventory::new(topic, Detectors::new(Detector::ALL)),
            rules,
            seen: None,
            has_seen_all: false,
            expires: Instant::now() + LIFETIME,
        }
    }

    fn is_outdated(&self, rules: RuleDigest) -> bool {
        self.rules.matching != rules.matching
            || (self.inventory.has_unprotected() && Instant::now() >= self.expires)
    }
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
    let sampler = match Sampler::for_monitor(access, supervisor.runtime.clone()) {
        Ok(sampler) => sampler,
        Err(error) => return warn(error.to_string()),
    };
    let mut watch = Watch {
        supervisor,
        session,
        digests: RuleDigests::new(inspector.policies().borrow().clone()),
        topics: BTreeMap::new(),
    };
    loop {
        let began = Instant::now();
        let round = watch.round(&sampler);
        if is_over(&watch.session) {
            return;
        }
        let partly_sampled = round.is_ok().then(|| watch.partly_sampled());
        let problems = round.unwrap_or_else(|error| vec![error.to_string()]);
        match &problems[..] {
            [] => inspector.clear_warning(INCOMPLETE),
            [only] => warn(only.clone()),
            [first, others @ ..] => warn(format!("{first} (and {} more)", others.len())),
        }
        inspector.report_samples(watch.unprotected(), partly_sampled);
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
        let policy = inspector.policies().borrow().clone();
        self.digests.follow(&policy);
        let rules = |name: &str| self.digests.of(&options.connection, name);
        (self.topics).retain(|name, it| listed.contains_key(name) && !it.is_outdated(rules(name)));

        let go_on = || match is_over(&self.session) {
            true => ControlFlow::Break(()),
            false => ControlFlow::Continue(()),
        };
        let (mut samples, mut failures) = (BTreeMap::new(), BTreeMap::new());
        let mut histories = BTreeMap::new();
        for (name, stored) in listed.keys().zip(sampler.choose_all(&listed, u64::MAX)) {
            let watched = (self.topics.entry(name.clone()))
                .or_insert_with(|| Watched::new(name, rules(name)));
            watched.has_seen_all = false;
            match stored {
                Ok(stored) => {
                    watched.inventory.keep_stored(&stored);
                    let mut sample = stored.newest(SAMPLE);
                    match &watched.seen {
                        Some(earlier) => sample.skip(earlier),
                        None => drop(histories.insert(name, stored.before(&sample).spread(SAMPLE))),
                    }
                    samples.insert(name, (sample, stored));
                }
                Err(error) => drop(failures.insert(name.clone(), error)),
            }
            if go_on().is_break() {
                return Ok(Vec::new());
            }
        }
        let policy_of = |name: &str| inspector.topic(&options.connection, name);
        sampler.read_all(
            (self.topics.iter_mut()).filter_map(|(name, watched)| {
                Some((&samples.get(name)?.0, &mut watched.inventory))
            }),
            &policy_of,
            &mut |_| go_on(),
            &mut |name, error| {
                failures.insert(name.into(), error);
                go_on()
            },
        );
        histories.retain(|&name, _| !failures.contains_key(name));
        let mut unread: BTreeMap<_, _> =
            histories.iter_mut().map(|(&name, it)| (name, it)).collect();
        sampler.read_spreads(
            (self.topics.iter_mut())
                .filter_map(|(name, watched)| Some((unread.remove(name)?, &mut watched.inventory))),
            &policy_of,
            &mut |_| go_on(),
            &mut |name, error| {
                failures.insert(name.into(), error);
                go_on()
            },
        );

        let mut problems = Vec::new();
        for (name, watched) in &mut self.topics {
            // No counts: they would make a new warning of every round.
            let blind_spot = watched.inventory.blind_spot();
            if let Some(error) = failures.get(name) {
                problems.push(error.to_string());
            } else if let Some((mut sample, stored)) = samples.remove(name) {
                if let Some(earlier) = &watched.seen {
                    sample.extend_back(earlier);
                } else if (histories.get(name)).is_some_and(|it| it.offsets_not_read() == 0) {
                    sample.ranges.clone_from(&stored.ranges);
                }
                watched.has_seen_all = stored.is_within(&sample) && blind_spot.is_none();
                watched.seen = Some(sample);
            }
            problems.extend(blind_spot.map(|reason| format!("{name}: {reason}")));
        }
        Ok(problems)
    }

    fn partly_sampled(&self) -> Vec<String> {
        let partly = self.topics.iter().filter(|(_, it)| !it.has_seen_all);
        partly.map(|(name, _)| name.clone()).collect()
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
