//! The rules of one topic, and the stages that a record goes through.

use std::collections::BTreeSet;
use std::sync::{Arc, LazyLock};

use topicveil_crds::{Action, Direction};

use crate::crypto::mentions_envelope;
use crate::pass::{Mode, Stage};
use crate::plan::{Conditional, Plans};
use crate::processor::Processor;
use crate::record::View;
use crate::rules::CompiledSet;
use crate::{Leaf, Lookup, Need, Outcome, Record, Resources};

/// Envelopes grow by a third with each layer, so no record that we wrote has this many.
const MAX_ENVELOPE_LAYERS: usize = 64;

/// Decryption needs no rule: an envelope opens wherever it is found.
static EVERY_PART: LazyLock<Plans> = LazyLock::new(|| Plans::new(&[], Direction::Fetch));

#[derive(Clone)]
pub struct TopicRules(Arc<Directions>);

struct Directions {
    produce: Conditional,
    fetch: Conditional,
    /// In the order of their writers: the cluster's last, so that nothing undoes them.
    processors: Vec<Processor>,
    /// A ClusterPiiRule limits what readers get.
    cluster_filters: bool,
}

impl TopicRules {
    pub(crate) fn new(sets: &[&CompiledSet]) -> Self {
        let rules: Vec<_> = sets.iter().flat_map(|set| set.rules.clone()).collect();
        let mut of_cluster = sets
            .iter()
            .filter(|set| set.cluster)
            .flat_map(|set| &set.rules);
        Self(Arc::new(Directions {
            produce: Conditional::new(&rules, Direction::Produce),
            fetch: Conditional::new(&rules, Direction::Fetch),
            processors: sets
                .iter()
                .rev()
                .flat_map(|set| set.processors.clone())
                .collect(),
            cluster_filters: of_cluster
                .any(|rule| rule.direction == Direction::Fetch && rule.enforces()),
        }))
    }

    pub fn has_processors(&self) -> bool {
        !self.0.processors.is_empty()
    }

    /// The rules whose path no record has had so far, which is how a typo shows.
    pub fn unseen(&self, direction: Direction) -> impl Iterator<Item = &str> {
        let rules = if direction == Direction::Produce {
            &self.0.produce
        } else {
            &self.0.fetch
        };
        rules
            .rules()
            .filter(|rule| !rule.was_seen() && rule.when.is_none())
            .map(|rule| rule.name.as_str())
    }

    /// Every field name that some rule or condition spells.
    pub fn names(&self) -> BTreeSet<&str> {
        let rules = self.0.produce.rules().chain(self.0.fetch.rules());
        let names = rules.flat_map(|rule| {
            rule.path.names().chain(
                rule.when
                    .iter()
                    .flat_map(|it| it.paths.iter().flatten().map(String::as_str)),
            )
        });
        names.collect()
    }

    /// Whether fetch rules or processors could change a top-level field, or decide anything by it.
    pub fn fetch_reads(&self, field: &str) -> bool {
        let names_it = |path: &Vec<String>| path.first().is_none_or(|first| first == field);
        self.has_processors()
            || self.0.fetch.rules().any(|rule| {
                let in_condition = rule
                    .when
                    .as_ref()
                    .is_some_and(|it| it.paths.iter().any(names_it));
                in_condition || rule.path.may_start_with(field)
            })
    }

    /// No rule of either direction covers the topic.
    pub fn is_empty(&self) -> bool {
        !self.inspects_produce() && self.0.fetch.all.is_empty
    }

    pub fn inspects_produce(&self) -> bool {
        !self.0.produce.all.is_empty || self.has_processors()
    }

    /// Whether `produce` may change or refuse a record.
    pub fn enforces_produce(&self) -> bool {
        self.0.produce.all.enforces || self.has_processors()
    }

    /// Whether `direction: fetch` rules may change or withhold a record.
    pub fn enforces_fetch(&self) -> bool {
        self.0.fetch.all.enforces
    }

    pub fn produce(
        &self,
        record: &Record,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        outcome.reset();
        apply(Mode::Produce, &self.0.produce, record, resources, outcome)?;
        self.0
            .processors
            .iter()
            .try_for_each(|it| it.write(record, resources, outcome))
    }

    /// Reports stored plaintext, decrypts what the reader may read, then applies fetch rules.
    pub fn fetch(
        &self,
        record: &Record,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        outcome.reset();
        // Fetch rules could not be trusted to find their fields in what a reader failed on.
        let on_failure = if self.enforces_fetch() {
            Action::Block
        } else {
            Action::Report
        };
        for processor in self.0.processors.iter().rev() {
            processor.read(
                self.0.cluster_filters,
                on_failure,
                record,
                resources,
                outcome,
            )?;
        }
        apply(Mode::Notice, &self.0.produce, record, resources, outcome)?;
        if (resources.decrypts() || resources.masks_ungranted())
            && may_hold_envelope(outcome.done.over(record))
        {
            for _ in 0..MAX_ENVELOPE_LAYERS {
                outcome.work.uncovered_more = false;
                run(Mode::Decrypt, &EVERY_PART, record, resources, outcome)?;
                if !outcome.work.uncovered_more {
                    break;
                }
            }
        }
        apply(Mode::Fetch, &self.0.fetch, record, resources, outcome)
    }

    /// Reports stored plaintext that produce rules match. Envelopes and masks are no violation.
    /// Unlike `fetch`, it returns a [`Need`] for whatever is unavailable.
    pub fn observe(
        &self,
        record: &Record,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        outcome.reset();
        for processor in self.0.processors.iter().rev() {
            processor.read(false, Action::Report, record, resources, outcome)?;
        }
        apply(Mode::Observe, &self.0.produce, record, resources, outcome)
    }

    /// Visits every non-null value of the key, value and headers, except envelopes. Nothing is
    /// visited if a [`Need`] is returned. `Some` says why part of the record could not be read.
    pub fn survey(
        &self,
        record: &Record,
        resources: &dyn Resources,
        visit: &mut dyn FnMut(&Leaf),
    ) -> Result<Option<String>, Need> {
        let Outcome { work, next, .. } = &mut Outcome::default();
        let plans = &self.0.produce.all;
        let stage = Stage {
            mode: Mode::Survey,
            plans,
            resources,
            record: record.into(),
        };
        stage.require_schemas()?;
        stage.run(work, next, visit)?;
        Ok(work.unsurveyed.take())
    }
}

/// Runs the rules whose conditions hold or cannot be evaluated.
fn apply(
    mode: Mode,
    rules: &Conditional,
    record: &Record,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<(), Need> {
    if rules.conditions.is_empty() {
        return run(mode, &rules.all, record, resources, outcome);
    }
    let Outcome { work, done, next } = outcome;
    let is_actor = matches!(mode, Mode::Produce | Mode::Fetch);
    let plans = rules.choose(|condition| {
        match condition.evaluate(done.over(record), resources, is_actor, (work, next)) {
            // The rules themselves know whether they must wait for what is unavailable.
            Err(Need::Schema(id)) if matches!(resources.schema(&id), Lookup::Unavailable) => {
                Ok(true)
            }
            evaluated => Ok(evaluated?.unwrap_or(true)),
        }
    })?;
    run(mode, &plans, record, resources, outcome)
}

fn run(
    mode: Mode,
    plans: &Plans,
    record: &Record,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<(), Need> {
    if plans.is_empty && mode != Mode::Decrypt {
        return Ok(());
    }
    let stage = Stage {
        mode,
        plans,
        resources,
        record: outcome.done.over(record),
    };
    stage.run(&mut outcome.work, &mut outcome.next, &mut |_| {})?;
    outcome.advance();
    Ok(())
}

fn may_hold_envelope(record: View) -> bool {
    let headers = record.headers.iter().map(|header| header.value);
    [record.value, record.key]
        .into_iter()
        .chain(headers)
        .flatten()
        .any(mentions_envelope)
}
