//! What is amiss in a workload's use of a topic. Its tenant reads the messages, so they name no
//! other namespace, and no rule or grant but the workload's own.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use topicveil_api::{Warning, Workload};
use topicveil_rules::{Action, Direction, Part, PiiRuleSpec, Rule, topics_match};

use crate::model::{Labels, Model};

const MAX_NAMED_TOPICS: usize = 5;

/// By topic, the namespaces that write to it under rules for all topics.
pub type Writers = BTreeMap<String, BTreeSet<String>>;

/// Answers for one model, and remembers them: many pods write the same topics.
pub(super) struct Coverage<'a> {
    model: &'a Model,
    labels: &'a dyn Fn(&str) -> Labels,
    writers: &'a Writers,
    by_namespace: HashMap<&'a str, Vec<&'a PiiRuleSpec>>,
    by_topic: HashMap<&'a str, Vec<&'a PiiRuleSpec>>,
    answers: HashMap<(&'a str, &'a str), bool>,
}

impl<'a> Coverage<'a> {
    pub fn new(model: &'a Model, labels: &'a dyn Fn(&str) -> Labels, writers: &'a Writers) -> Self {
        Self {
            model,
            labels,
            writers,
            by_namespace: HashMap::new(),
            by_topic: HashMap::new(),
            answers: HashMap::new(),
        }
    }

    pub fn has_rules_for_all_topics(&mut self, namespace: &'a str) -> bool {
        self.of_namespace(namespace)
            .iter()
            .any(|it| is_for_all_topics(it))
    }

    pub fn protected_elsewhere(
        &mut self,
        namespace: &'a str,
        written: &'a BTreeSet<String>,
    ) -> Option<Warning> {
        let topics = written.iter().filter(|topic| {
            let known = self.answers.get(&(namespace, topic.as_str())).copied();
            let answer = known.unwrap_or_else(|| self.is_protected_elsewhere(namespace, topic));
            *self.answers.entry((namespace, topic)).or_insert(answer)
        });
        Some(Warning {
            reason: "ProtectedElsewhere".into(),
            message: format!(
                "it writes to {}, which only the rules of other namespaces protect, and those do not \
                 act on its records: cover this namespace with a ClusterPiiRule, or add a PiiRule to it",
                listed(topics)?
            ),
        })
    }

    /// Rules for all topics say nothing of any one. Elsewhere they count only for the topics that
    /// their workloads write, and here only for the fields that they name.
    fn is_protected_elsewhere(&mut self, namespace: &'a str, topic: &'a str) -> bool {
        let mut own = self.of_namespace(namespace).to_vec();
        own.retain(|set| topics_match(&set.topics, topic));
        if own.iter().any(|set| !is_for_all_topics(set)) {
            return false;
        }
        let own: Vec<&Rule> = own.into_iter().flat_map(protecting).collect();
        let mut others = self.of_topic(topic).iter().flat_map(|set| protecting(set));
        others.any(|other| !own.iter().any(|rule| stands_for(rule, other)))
    }

    fn of_namespace(&mut self, namespace: &'a str) -> &[&'a PiiRuleSpec] {
        self.by_namespace.entry(namespace).or_insert_with(|| {
            let sets = self.model.covering(namespace, &(self.labels)(namespace));
            let specs = sets.into_iter().map(|(_, version)| &version.spec);
            specs.filter(|it| protecting(it).next().is_some()).collect()
        })
    }

    fn of_topic(&mut self, topic: &'a str) -> &[&'a PiiRuleSpec] {
        if !self.by_topic.contains_key(topic) {
            let mut sets: Vec<_> = in_force(self.model)
                .filter(|it| !is_for_all_topics(it) && topics_match(&it.topics, topic))
                .collect();
            for namespace in self.writers.get(topic).into_iter().flatten() {
                let theirs = self.of_namespace(namespace).iter();
                sets.extend(theirs.filter(|it| is_for_all_topics(it)));
            }
            self.by_topic.insert(topic, sets);
        }
        &self.by_topic[topic]
    }
}

fn in_force(model: &Model) -> impl Iterator<Item = &PiiRuleSpec> {
    let sets = model.rule_sets.values().flatten();
    sets.flat_map(|set| &set.in_force).map(|it| &it.spec)
}

fn is_for_all_topics(set: &PiiRuleSpec) -> bool {
    set.topics.is_empty()
        || set
            .topics
            .iter()
            .any(|it| it.trim_matches(['*', '?']).is_empty())
}

/// The rules that keep something out of the topic.
fn protecting(set: &PiiRuleSpec) -> impl Iterator<Item = &Rule> {
    let acts = |rule: &&Rule| rule.action != Action::Report && rule.direction == Direction::Produce;
    set.rules.iter().filter(acts).filter(|_| !set.dry_run)
}

fn stands_for(rule: &Rule, other: &Rule) -> bool {
    fn target(rule: &Rule) -> impl PartialEq {
        let names = [&rule.record, &rule.field, &rule.pointer, &rule.tag];
        (rule.part, names)
    }
    let hides_value =
        (rule.part, rule.action, &rule.when) == (Part::Payload, Action::Encrypt, &None);
    target(rule) == target(other) || (hides_value && other.part == Part::Value)
}

/// For a reader whose grant would open what it reads, if its pod declared one of its purposes. A
/// purpose that some other grant on the topic lists is a choice of view, and no mistake.
pub(super) fn missing_purpose(
    model: &Model,
    workload: &Workload,
    purpose: Option<&str>,
    read: &BTreeSet<String>,
    refused: &BTreeSet<String>,
) -> Option<Warning> {
    if read.is_empty() && refused.is_empty() {
        return None;
    }
    let all = model.access.iter();
    let with_purposes: Vec<_> = all
        .flat_map(|policy| policy.grants.iter().map(move |it| (policy, it)))
        .filter(|(_, it)| !it.purposes.is_empty())
        .filter(|(_, it)| it.covers(&workload.namespace, &workload.service_account))
        .collect();
    if with_purposes.is_empty() {
        return None;
    }
    let held = model.grants(workload, purpose);
    let (mut topics, mut purposes) = (Vec::new(), BTreeSet::new());
    for topic in read.union(refused) {
        let held: Vec<_> = held.iter().filter(|it| it.covers_topic(topic)).collect();
        let is_closed = |key: &String| {
            let mut sets =
                in_force(model).filter(|it| !it.dry_run && topics_match(&it.topics, topic));
            !held.iter().any(|it| it.names_key(key))
                && sets.any(|set| set.key_names().any(|it| it == key))
        };
        let is_refused = held.is_empty() && refused.contains(topic);
        let mut wanted = with_purposes
            .iter()
            .filter(|(policy, _)| topics_match(&policy.topics, topic))
            .filter(|(_, grant)| is_refused || grant.keys.iter().any(is_closed))
            .flat_map(|(_, grant)| &grant.purposes)
            .peekable();
        if held.iter().all(|it| it.purpose.is_none()) && wanted.peek().is_some() {
            topics.push(topic);
            purposes.extend(wanted);
        }
    }
    let declared = purpose.map_or("no purpose".into(), |it| format!("the purpose {it}"));
    Some(Warning {
        reason: "PurposeMissing".into(),
        message: format!(
            "it reads {} with {declared}, so its grant does not hold, and it gets envelopes, masks or \
             a refusal: set the pod's annotation topicveil.dev/purpose to one that is granted ({})",
            listed(topics.into_iter())?,
            listed(purposes.into_iter())?
        ),
    })
}

/// `None` if there are no names.
fn listed<'a>(mut names: impl Iterator<Item = &'a String>) -> Option<String> {
    let first = names.by_ref().take(MAX_NAMED_TOPICS);
    let first = first.map(String::as_str).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => (!first.is_empty()).then_some(first),
        more => Some(format!("{first} and {more} more")),
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;
    use crate::kubernetes::example;
    use crate::model::Sources;

    fn model(rules: &[(&str, Value)], access: &[Value]) -> Model {
        let object = |name, spec: &Value| Arc::new(example(name, 1, json!({"spec": spec})));
        let sources = Sources {
            rules: rules.iter().map(|(name, it)| object(name, it)).collect(),
            access: access.iter().map(|it| object("a", it)).collect(),
            ..Default::default()
        };
        Model::build(&sources, &Model::default())
    }

    fn encrypting(field: &str, topics: &[&str]) -> Value {
        json!({"topics": topics, "rules": [{"field": field, "action": "encrypt"}]})
    }

    fn people() -> BTreeSet<String> {
        ["people".to_owned()].into()
    }

    /// Whether `crm` is warned for writing to `people`, where `writers` write too.
    fn warns(rules: &[(&str, Value)], writers: &[&str]) -> bool {
        let writers = writers.iter().map(|it| it.to_string()).collect();
        let (model, writers) = (model(rules, &[]), [("people".to_owned(), writers)].into());
        let written = people();
        let mut coverage = Coverage::new(&model, &|_| Labels::new(), &writers);
        coverage.protected_elsewhere("crm", &written).is_some()
    }

    #[test]
    fn a_writer_is_warned_unless_its_own_rules_protect_the_topic() {
        let theirs = || ("shop/a", encrypting("ssn", &["peo*"]));
        let mut rehearsal = encrypting("ssn", &["people"]);
        rehearsal["dryRun"] = json!(true);
        let mut selective = encrypting("ssn", &["people"]);
        selective["namespaceSelector"] = json!({"matchLabels": {"tier": "pci"}});
        assert!(warns(&[theirs()], &[]));
        assert!(warns(&[("a", selective)], &[]));
        assert!(warns(&[theirs(), ("crm/a", rehearsal.clone())], &[]));
        assert!(warns(&[theirs(), ("a", encrypting("card", &[]))], &[]));
        assert!(!warns(&[theirs(), ("a", encrypting("ssn", &[]))], &[]));
        assert!(!warns(
            &[theirs(), ("crm/a", encrypting("id", &["people"]))],
            &[]
        ));
        assert!(!warns(&[("shop/a", rehearsal)], &[]));
        assert!(!warns(&[("shop/a", encrypting("ssn", &["orders"]))], &[]));
    }

    #[test]
    fn rules_for_all_topics_count_only_where_their_workloads_write() {
        let rules = [("shop/a", encrypting("ssn", &[]))];
        assert!(!warns(&rules, &[]));
        assert!(warns(&rules, &["shop"]));
    }

    #[test]
    fn a_reader_is_warned_only_if_a_purpose_would_open_what_it_reads() {
        let warns = |encrypted: &str, purpose, other: Value| {
            let grant =
                json!({"serviceAccounts": ["crm/*"], "keys": ["default"], "purposes": ["billing"]});
            let rules = [("shop/a", encrypting("ssn", &[encrypted]))];
            let model = model(
                &rules,
                &[json!({"grants": [grant]}), json!({"grants": other})],
            );
            let workload = Workload {
                namespace: "crm".into(),
                ..Default::default()
            };
            missing_purpose(&model, &workload, purpose, &people(), &BTreeSet::new()).is_some()
        };
        let lesser = json!([{"serviceAccounts": ["crm/*"], "purposes": ["directory"]}]);
        let outright = json!([{"serviceAccounts": ["crm/*"], "keys": ["default"]}]);
        assert!(warns("people", None, json!([])));
        assert!(warns("people", Some("biling"), json!([])));
        assert!(!warns("people", Some("billing"), json!([])));
        assert!(!warns("orders", None, json!([])));
        assert!(!warns("people", Some("directory"), lesser));
        assert!(!warns("people", None, outright));
    }
}
