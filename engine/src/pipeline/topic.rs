//! The rules of one topic, and the stages that a record goes through.

use std::collections::BTreeSet;
use std::sync::Arc;

use topicveil_rules::{Action, Direction};

use super::streams::StreamsState;
use super::{Outcome, quarantine};
use crate::condition::{Condition, Variable};
use crate::need::Need;
use crate::plan::{Conditional, Plans};
use crate::record::Record;
use crate::resources::Resources;
use crate::rules::{CompiledSet, Processor, SetOptions};
use crate::visitors::enforce::{self, Mode};
use crate::visitors::survey::{self, Leaf};
use crate::visitors::{Protection, RecordState, View, collect};

#[derive(Clone)]
pub struct TopicRules(Arc<Directions>);

struct Directions {
    produce: Conditional,
    fetch: Conditional,
    /// In the order of their writers: the cluster's last, so that nothing undoes them.
    processors: Vec<Processor>,
    /// A ClusterPiiRule limits what readers get.
    cluster_filters: bool,
    /// The sets that can quarantine, in order of precedence.
    quarantining: Vec<Arc<SetOptions>>,
    /// Takes the place of all rules.
    streams_state: Option<StreamsState>,
}

impl TopicRules {
    pub(super) fn new(sets: &[&CompiledSet]) -> Self {
        Self::build(sets, None)
    }

    /// For an internal topic of a Kafka Streams application. Values and headers are encrypted whole
    /// with the first of `keys`, and record keys with the first that is deterministic.
    pub fn of_streams_state(application: &str, keys: &[String]) -> Self {
        Self::build(&[], Some(StreamsState::new(application, keys)))
    }

    fn build(sets: &[&CompiledSet], streams_state: Option<StreamsState>) -> Self {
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
            quarantining: sets
                .iter()
                .map(|set| set.options.clone())
                .filter(|set| set.quarantine_key.is_some())
                .collect(),
            streams_state,
        }))
    }

    /// Whether some produce rule has a `when`.
    pub fn has_produce_conditions(&self) -> bool {
        !self.0.produce.conditions.is_empty()
    }

    /// An enforcing produce rule whose `when` reads this variable, which is not `record`.
    pub fn produce_rule_reading(&self, variable: &str) -> Option<&str> {
        let reads = |it: &Arc<Condition>| it.variables.iter().any(|it| it == variable);
        let mut rules = self.0.produce.rules().filter(|rule| rule.enforces());
        let found = rules.find(|rule| rule.when.as_ref().is_some_and(reads));
        found.map(|rule| rule.name.as_str())
    }

    /// If so, a record that cannot be inspected must be neither delivered nor skipped.
    pub fn is_streams_state(&self) -> bool {
        self.0.streams_state.is_some()
    }

    /// Whether `produce` may quarantine a record.
    pub fn quarantines(&self) -> bool {
        !self.0.quarantining.is_empty()
    }

    pub fn has_processors(&self) -> bool {
        !self.0.processors.is_empty()
    }

    /// The rules whose path no record has had so far, which is how a typo shows.
    pub fn unseen(&self, direction: Direction) -> impl Iterator<Item = &str> {
        self.conditional(direction)
            .rules()
            .filter(|rule| !rule.was_seen() && rule.when.is_none())
            .map(|rule| rule.name.as_str())
    }

    pub(super) fn conditional(&self, direction: Direction) -> &Conditional {
        match direction {
            Direction::Produce => &self.0.produce,
            Direction::Fetch => &self.0.fetch,
        }
    }

    /// Whether a produce rule leaves pseudonyms that a second hop would hash again.
    pub fn has_unmarked_pseudonyms(&self) -> bool {
        let rules = self.0.produce.rules().filter(|rule| rule.enforces());
        (rules.filter_map(|rule| rule.final_pseudonym())).any(|it| !it.format.is_marked())
    }

    /// Every field name that some rule or condition spells.
    pub fn names(&self) -> BTreeSet<&str> {
        let rules = self.0.produce.rules().chain(self.0.fetch.rules());
        let names = rules.flat_map(|rule| {
            let subject = rule.subject.iter().flat_map(|it| it.split('.'));
            rule.path.names().chain(subject).chain(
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
                let subject = rule.subject.as_ref().and_then(|it| it.split('.').next());
                in_condition || subject == Some(field) || rule.path.may_start_with(field)
            })
    }

    /// No rule of either direction covers the topic.
    pub fn is_empty(&self) -> bool {
        !self.inspects_produce() && self.0.fetch.all.is_empty
    }

    pub fn inspects_produce(&self) -> bool {
        !self.0.produce.all.is_empty || self.has_processors() || self.is_streams_state()
    }

    /// Whether [`Self::observe`] looks for anything. A processor alone does not say what is PII.
    pub fn has_produce_rules(&self) -> bool {
        !self.0.produce.all.is_empty
    }

    /// Whether `produce` may change or refuse a record.
    pub fn enforces_produce(&self) -> bool {
        self.0.produce.all.enforces || self.has_processors() || self.is_streams_state()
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
        self.produce_view(record.into(), resources, outcome)
    }

    pub(super) fn produce_view(
        &self,
        record: View,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        outcome.reset();
        if let Some(state) = &self.0.streams_state {
            return state.write(record, resources, outcome);
        }
        apply(Mode::Produce, &self.0.produce, record, resources, outcome)?;
        quarantine::apply(&self.0.quarantining, record, resources, outcome)?;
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
        self.fetch_view(record.into(), resources, outcome)
    }

    pub(super) fn fetch_view(
        &self,
        record: View,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        outcome.reset();
        if let Some(state) = &self.0.streams_state {
            return state.read(record, resources, outcome);
        }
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
        if quarantine::withholds(record, resources, outcome)? {
            return Ok(());
        }
        apply(Mode::Notice, &self.0.produce, record, resources, outcome)?;
        let (rules, masks) = (&self.0.fetch, resources.masks_ungranted());
        // A condition must see the envelope, or it would take the empty value for the real one.
        let masks_later = masks && !rules.conditions.is_empty();
        if resources.decrypts() || (masks && !masks_later) {
            outcome.decrypt(record, resources, masks && !masks_later)?;
        }
        if outcome.is_erased() {
            return Ok(());
        }
        let chosen = choose(Mode::Fetch, rules, record, resources, outcome)?;
        if masks_later {
            outcome.decrypt(record, resources, true)?;
        }
        let plans = chosen.as_deref().unwrap_or(&rules.all);
        run(Mode::Fetch, plans, record, resources, outcome)
    }

    /// Reports stored plaintext that produce rules match. Envelopes and masks are no violation.
    /// Unlike `fetch`, it returns a [`Need`] for whatever is unavailable.
    pub fn observe(
        &self,
        record: &Record,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        self.observe_view(record.into(), resources, outcome)
    }

    pub(super) fn observe_view(
        &self,
        record: View,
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
        self.survey_view(record.into(), resources, visit)
    }

    pub(super) fn survey_view(
        &self,
        record: View,
        resources: &dyn Resources,
        visit: &mut dyn FnMut(&Leaf),
    ) -> Result<Option<String>, Need> {
        survey::run(&self.0.produce.all, record, resources, visit)
    }
}

#[inline(always)]
fn apply(
    mode: Mode,
    rules: &Conditional,
    record: View,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<(), Need> {
    let chosen = choose(mode, rules, record, resources, outcome)?;
    let plans = chosen.as_deref().unwrap_or(&rules.all);
    run(mode, plans, record, resources, outcome)
}

/// The rules whose conditions hold or cannot be evaluated. None if no rule has a condition.
#[inline(always)]
fn choose(
    mode: Mode,
    rules: &Conditional,
    record: View,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<Option<Arc<Plans>>, Need> {
    if rules.conditions.is_empty() {
        return Ok(None);
    }
    evaluate_conditions(mode, rules, record, resources, outcome).map(Some)
}

fn evaluate_conditions(
    mode: Mode,
    rules: &Conditional,
    record: View,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<Arc<Plans>, Need> {
    let (view, work) = (outcome.done.over(record), &mut outcome.work);
    let masks = if mode.acts() { &[][..] } else { &rules.masks };
    // The rules themselves know whether they must wait for what is unavailable.
    let collect = |values, work: &mut RecordState| {
        collect::run_after_masks(values, masks, view, resources, false, work)
    };
    // A value in doubt voids the whole tree, so each condition then looks for its own.
    let shared = rules.shared_values.as_ref().map(|it| collect(it, work));
    let shared = shared.transpose()?.flatten();
    let shared = shared.map(|tree| Variable::of_tree(Some(tree)));
    rules.choose(|condition_plan| {
        work.protections.clear();
        let values = match &shared {
            Some(shared) if condition_plan.can_share_values() => shared.clone(),
            _ => Variable::of_tree(collect(&condition_plan.values, work)?),
        };
        let holds = condition_plan.condition.evaluate_hiding(
            &values,
            view.headers,
            &mut |header| {
                let protection = Protection::of_header(header, masks);
                work.protections.extend(protection);
                protection.is_some()
            },
            resources.circumstances(),
            mode.acts(),
        );
        if holds.is_none() && mode == Mode::Observe {
            for protection in &work.protections {
                let rules = rules.rules_under(condition_plan);
                let assumed = rules.map(|it| (it.clone(), protection.mask(masks).cloned()));
                work.assumed_rules.extend(assumed);
            }
        }
        Ok(holds.unwrap_or(true))
    })
}

#[inline(always)]
fn run(
    mode: Mode,
    plans: &Plans,
    record: View,
    resources: &dyn Resources,
    outcome: &mut Outcome,
) -> Result<(), Need> {
    if plans.is_empty {
        return Ok(());
    }
    let Outcome {
        work, done, next, ..
    } = outcome;
    enforce::run(mode, plans, done.over(record), resources, work, next)?;
    outcome.advance();
    Ok(())
}
