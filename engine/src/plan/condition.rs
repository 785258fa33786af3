use std::sync::Arc;

use super::Plan;
use crate::condition::Condition;
use crate::rules::CompiledRule;

/// A condition, with the plan that finds the values that it names.
pub(crate) struct ConditionPlan {
    pub condition: Arc<Condition>,
    pub plan: Plan,
}

impl ConditionPlan {
    pub fn new(condition: Arc<Condition>) -> Self {
        let rules = condition.paths.iter().map(|it| CompiledRule::selecting(it));
        Self {
            plan: Plan::new(rules.map(Arc::new).collect()),
            condition,
        }
    }
}
