use std::sync::Arc;

use serde_json::Value as Json;

use super::Outcome;
use crate::condition::{Bound, Condition, Variable};
use crate::formats::Unframed;
use crate::need::Need;
use crate::plan::ConditionPlan;
use crate::record::Record;
use crate::resources::Resources;
use crate::visitors::{View, collect};

/// A condition by itself, to choose records with.
pub struct Filter(ConditionPlan);

impl Filter {
    pub fn new(text: &str) -> Result<Self, String> {
        Ok(Self(ConditionPlan::new(Arc::new(Condition::new(text)?))))
    }

    /// None if it cannot be evaluated. `scratch` is only lent for its memory.
    pub fn test(
        &self,
        record: &Record,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        self.test_view(record.into(), resources, scratch)
    }

    pub fn test_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        self.test_view(value.into(), resources, scratch)
    }

    fn test_view(
        &self,
        record: View,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<bool>, Need> {
        let values = collect::run(&self.0.values, record, resources, true, &mut scratch.work)?;
        let (condition, values) = (&self.0.condition, Variable::of_tree(values));
        Ok(condition.evaluate(&values, record.headers, resources.circumstances(), true))
    }

    /// The values that it names, as a tree of the record. None if they cannot be told.
    pub fn values(
        &self,
        record: &Record,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<Json>, Need> {
        collect::run(
            &self.0.values,
            record.into(),
            resources,
            true,
            &mut scratch.work,
        )
    }

    pub fn values_unframed(
        &self,
        value: Unframed,
        resources: &dyn Resources,
        scratch: &mut Outcome,
    ) -> Result<Option<Json>, Need> {
        collect::run(
            &self.0.values,
            value.into(),
            resources,
            true,
            &mut scratch.work,
        )
    }

    /// The paths below `record` that it reads. An empty one is the whole record.
    pub fn paths(&self) -> &[Vec<String>] {
        &self.0.condition.paths
    }

    /// Comparisons of a top-level field with a constant that must all hold for it to be true.
    pub fn bounds(&self) -> Vec<Bound> {
        self.0.condition.bounds()
    }
}
