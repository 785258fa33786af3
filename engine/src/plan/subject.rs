use std::collections::BTreeSet;
use std::sync::Arc;

use topicveil_rules::{Action, KeySubject, PseudonymFormat};

use super::ValuesPlan;
use crate::rules::CompiledRule;

/// Finds the ID that some rules' `subject` names.
pub(crate) struct SubjectPlan {
    /// As the rules spell it.
    pub subject: String,
    /// None if it is in the value.
    pub key: Option<KeySubject>,
    pub values: ValuesPlan,
    /// What one of these has left is no ID that anybody could ask to have erased.
    pub masks: Vec<Arc<CompiledRule>>,
}

impl SubjectPlan {
    pub fn of_rules<'a>(rules: impl Iterator<Item = &'a Arc<CompiledRule>> + Clone) -> Vec<Self> {
        let subjects: BTreeSet<_> = rules.clone().filter_map(|it| it.subject.as_ref()).collect();
        let is_known_mask = |rule: &&Arc<CompiledRule>| match rule.final_pseudonym() {
            // Every numeric ID has this form.
            Some(pseudonym) => pseudonym.format != PseudonymFormat::Digits,
            None => rule.action == Action::Mask,
        };
        let plan = |subject: &String| {
            let key = KeySubject::of(subject);
            let names = subject.split('.').filter(|_| key.is_none());
            let masks = rules.clone().filter(is_known_mask);
            Self {
                subject: subject.clone(),
                key,
                values: ValuesPlan::new(vec![names.map(Into::into).collect()], false),
                masks: masks.filter(|it| it.enforces()).cloned().collect(),
            }
        };
        subjects.into_iter().map(plan).collect()
    }
}
