//! The rules of one topic, and the stages that a record goes through.

use std::sync::{Arc, LazyLock};

use topicveil_crds::Direction;

use crate::crypto::mentions_envelope;
use crate::pass::{Mode, Stage};
use crate::plan::Plans;
use crate::rules::CompiledRule;
use crate::{Leaf, Need, Outcome, Record, Resources};

/// Envelopes grow by a third with each layer, so no record that we wrote has this many.
const MAX_ENVELOPE_LAYERS: usize = 64;

/// Decryption needs no rule: an envelope opens wherever it is found.
static EVERY_PART: LazyLock<Plans> = LazyLock::new(|| Plans::new(&[], Direction::Fetch));

#[derive(Clone)]
pub struct TopicRules(Arc<Directions>);

struct Directions {
    produce: Plans,
    fetch: Plans,
}

impl TopicRules {
    pub(crate) fn new(rules: &[Arc<CompiledRule>]) -> Self {
        Self(Arc::new(Directions {
            produce: Plans::new(rules, Direction::Produce),
            fetch: Plans::new(rules, Direction::Fetch),
        }))
    }

    /// No rule of either direction covers the topic.
    pub fn is_empty(&self) -> bool {
        self.0.produce.is_empty && self.0.fetch.is_empty
    }

    pub fn inspects_produce(&self) -> bool {
        !self.0.produce.is_empty
    }

    /// Whether `produce` may change or refuse a record.
    pub fn enforces_produce(&self) -> bool {
        self.0.produce.enforces
    }

    /// Whether `direction: fetch` rules may change or withhold a record.
    pub fn enforces_fetch(&self) -> bool {
        self.0.fetch.enforces
    }

    pub fn produce(
        &self,
        record: &Record,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        outcome.reset();
        run(Mode::Produce, &self.0.produce, record, resources, outcome)
    }

    /// Reports stored plaintext, decrypts what the reader may read, then applies fetch rules.
    pub fn fetch(
        &self,
        record: &Record,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        outcome.reset();
        run(Mode::Notice, &self.0.produce, record, resources, outcome)?;
        if resources.decrypts() && may_hold_envelope(record) {
            for _ in 0..MAX_ENVELOPE_LAYERS {
                outcome.work.uncovered_more = false;
                run(Mode::Decrypt, &EVERY_PART, record, resources, outcome)?;
                if !outcome.work.uncovered_more {
                    break;
                }
            }
        }
        run(Mode::Fetch, &self.0.fetch, record, resources, outcome)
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
        run(Mode::Observe, &self.0.produce, record, resources, outcome)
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
        let plans = &self.0.produce;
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

fn may_hold_envelope(record: &Record) -> bool {
    let headers = record.headers.iter().map(|header| header.value);
    [record.value, record.key]
        .into_iter()
        .chain(headers)
        .flatten()
        .any(mentions_envelope)
}
