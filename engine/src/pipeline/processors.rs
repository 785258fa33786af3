//! Users' own code: a writer half after the rules on produce, a reader half before them on fetch.

use topicveil_rules::{Action, Part};

use super::Outcome;
use crate::need::{Lookup, Need};
use crate::resources::Resources;
use crate::rules::Processor;
use crate::visitors::{FindingRef, View};

const OUTRANKED: &str = "its reader is not run where a ClusterPiiRule has fetch rules, which it could evade: move it to a ClusterPiiRule";

impl Processor {
    pub fn write(
        &self,
        record: View,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        self.run("writer", None, Action::Block, record, resources, outcome)
    }

    /// `on_failure` is done to a record that it cannot turn back.
    pub fn read(
        &self,
        cluster_filters: bool,
        on_failure: Action,
        record: View,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        let objection = (cluster_filters && !self.cluster).then_some(OUTRANKED);
        self.run("reader", objection, on_failure, record, resources, outcome)
    }

    fn run(
        &self,
        half: &str,
        objection: Option<&str>,
        on_failure: Action,
        record: View,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        let input = outcome.done.over(record);
        if input.value.is_none() || outcome.work.findings.blocking().is_some() {
            return Ok(());
        }
        let Lookup::Found(module) = resources.module(&self.sha256) else {
            return Err(Need::Module(self.sha256.clone()));
        };
        if !module.has(half) {
            return Ok(());
        }
        outcome.next.unset();
        let mut buffer = Vec::new();
        let value = match input.is_row() {
            true => input.whole_value(&mut buffer),
            false => input.value.unwrap_or_default(),
        };
        let ran = objection.map_or_else(
            || module.run(half, value, input.headers, outcome.next.value.start()),
            Err,
        );
        if let Err(reason) = ran {
            outcome.next.unset();
            let message = ["Processor failed: ", reason];
            outcome.work.findings.add(&FindingRef::of_record(
                &self.name,
                Part::Payload,
                on_failure,
                message,
            ));
        } else if let Some(made) = outcome.next.value.get().filter(|it| !input.can_hold(it)) {
            let is_changed = made != value;
            let changes = (is_changed && input.is_row()).then(|| input.with_whole_value(made));
            outcome.next.unset();
            match changes.flatten() {
                Some(changes) => outcome.next.value.start().extend(changes),
                None if is_changed => outcome.work.refuse_replacement(&self.name),
                None => {}
            }
        }
        outcome.advance();
        Ok(())
    }
}
