//! Users' own code: a writer half after the rules on produce, a reader half before them on fetch.

mod module;

use topicveil_crds::{Action, Part};

pub use module::Module;

use crate::findings::Draft;
use crate::{Lookup, Need, Outcome, Record, Resources};

const OUTRANKED: &str = "its reader is not run where a ClusterPiiRule has fetch rules, which it could evade: move it to a ClusterPiiRule";

#[derive(Clone)]
pub(crate) struct Processor {
    /// `shop/customer[caesar]`
    name: String,
    pub sha256: String,
    cluster: bool,
}

impl Processor {
    pub fn new(set: &str, cluster: bool, spec: &topicveil_crds::Processor) -> Self {
        Self {
            name: format!("{set}[{}]", spec.name),
            sha256: spec.sha256.clone(),
            cluster,
        }
    }

    pub fn write(
        &self,
        record: &Record,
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
        record: &Record,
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
        record: &Record,
        resources: &dyn Resources,
        outcome: &mut Outcome,
    ) -> Result<(), Need> {
        let input = outcome.done.over(record);
        let (Some(value), None) = (input.value, outcome.work.findings.blocking()) else {
            return Ok(());
        };
        let Lookup::Found(module) = resources.module(&self.sha256) else {
            return Err(Need::Module(self.sha256.clone()));
        };
        if !module.has(half) {
            return Ok(());
        }
        outcome.next.unset();
        let ran = objection.map_or_else(
            || module.run(half, value, input.headers, outcome.next.value.start()),
            Err,
        );
        if let Err(reason) = ran {
            outcome.next.unset();
            outcome.work.findings.add(&Draft {
                rule: &self.name,
                part: Part::Payload,
                record: None,
                field: "",
                message: ["Processor failed: ", reason],
                action: on_failure,
                dry_run: false,
            });
        }
        outcome.advance();
        Ok(())
    }
}
