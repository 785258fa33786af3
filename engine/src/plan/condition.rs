use std::sync::Arc;

use super::Plan;
use crate::condition::Condition;
use crate::formats::connect::{PAYLOAD, SCHEMA};
use crate::rules::CompiledRule;

/// A condition, with the plan that finds the values that it names.
pub(crate) struct ConditionPlan {
    pub condition: Arc<Condition>,
    pub values: ValuesPlan,
}

impl ConditionPlan {
    pub fn new(condition: Arc<Condition>) -> Self {
        Self {
            values: ValuesPlan::new(condition.paths.clone(), false),
            condition,
        }
    }

    /// Whether it sees the same in a tree that holds other conditions' values too. The whole record,
    /// and the members of Connect's wrapper, are put together for the paths that name them.
    pub fn can_share_values(&self) -> bool {
        let is_field =
            |path: &Vec<String>| path.first().is_some_and(|it| it != PAYLOAD && it != SCHEMA);
        !self.values.paths.is_empty() && self.values.paths.iter().all(is_field)
    }
}

pub(crate) struct ValuesPlan {
    /// Below `record`. An empty one is all of it.
    pub paths: Vec<Vec<String>>,
    pub plan: Plan,
    /// The paths are those of several conditions.
    pub is_shared: bool,
}

impl ValuesPlan {
    pub fn new(paths: Vec<Vec<String>>, is_shared: bool) -> Self {
        let rules = paths.iter().map(|it| CompiledRule::selecting(it));
        Self {
            plan: Plan::new(rules.map(Arc::new).collect()),
            paths,
            is_shared,
        }
    }
}
