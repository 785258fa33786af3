//! Makes a [`ReplicaStatus`] of the connected pods.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use topicveil_api::{Report, Workload};

use super::pods::ConnectedPod;
use super::{ConnectedPods, PodGroup, ReplicaStatus, RuleSetHolders};
use crate::model::{Labels, Model, too_old};

/// The metric counts them all.
const MAX_UNCONFIRMED: usize = 50;

impl ConnectedPods {
    /// Sums up the pods. A report counts only for rule sets
    /// that cover its sender, so no namespace can change the figures of another's.
    pub(super) fn summarise(
        &self,
        model: &Model,
        labels: &dyn Fn(&str) -> Labels,
    ) -> ReplicaStatus {
        let unconfirmed = model.vanished.unconfirmed.iter().take(MAX_UNCONFIRMED);
        let mut status = ReplicaStatus {
            warnings: unconfirmed.map(|it| it.unconfirmed_warning()).collect(),
            old_readers: self.visit(|pods| {
                let connected = pods.values().filter(|it| it.streams > 0);
                connected.flat_map(|it| it.old_grants.clone()).collect()
            }),
            ..Default::default()
        };
        for (mut group, report) in self.visit(groups) {
            if let Some(report) = report {
                let held: HashMap<_, _> = report
                    .rule_sets
                    .iter()
                    .map(|it| ((it.name.as_str(), it.generation), it))
                    .collect();
                group.current = true;
                for (set, version) in model.covering(&group.namespace, &labels(&group.namespace)) {
                    let generation = version.served.generation;
                    let Some(held) = held.get(&(version.served.name.as_str(), generation)) else {
                        group.current = false;
                        continue;
                    };
                    let new = || RuleSetHolders {
                        generation,
                        ..Default::default()
                    };
                    let holding = status.rule_sets.entry(set.uid.clone()).or_insert_with(new);
                    holding.holders += group.pods.len();
                    let rules = version.spec.rules.len();
                    holding
                        .seen
                        .extend(held.seen_rules.iter().filter(|&&index| index < rules));
                }
                group.version = Some(report.version.clone());
                group.warnings.extend(report.warnings.iter().cloned());
                if group.monitor.is_some() {
                    group.discoveries = report.discoveries.clone();
                    group.partly_sampled = report.partly_sampled.clone();
                    group.findings = report.findings.clone();
                }
            }
            if !group.pods.is_empty() {
                status.groups.push(group);
            }
        }
        status
            .groups
            .sort_by(|a, b| (&a.namespace, &a.pods).cmp(&(&b.namespace, &b.pods)));
        status
    }
}

/// A pod that has just left makes a group with no pods: a short Job's last report still says
/// which rules it saw.
fn groups(pods: &HashMap<Workload, ConnectedPod>) -> Vec<(PodGroup, Option<Arc<Report>>)> {
    let mut groups = BTreeMap::new();
    for (workload, pod) in pods {
        let key = (
            &workload.namespace,
            &pod.monitor,
            pod.report.as_ref().map(Arc::as_ptr),
            pod.missed_features(),
        );
        let (group, _) = groups.entry(key).or_insert_with(|| {
            let (namespace, monitor) = (workload.namespace.clone(), pod.monitor.clone());
            (
                PodGroup {
                    namespace,
                    monitor,
                    warnings: pod.missed_features().iter().map(too_old).collect(),
                    ..Default::default()
                },
                pod.report.clone(),
            )
        });
        if pod.streams > 0 {
            let name = workload.pod.clone().unwrap_or_default();
            if !pod.unread.is_empty() {
                group.unread.insert(name.clone(), pod.unread.clone());
            }
            group.pods.push(name);
        }
    }
    groups.values_mut().for_each(|(group, _)| group.pods.sort());
    groups.into_values().collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use topicveil_api::HeldRuleSet;

    use super::super::pods::tests::pod;
    use super::*;
    use crate::kubernetes::example;
    use crate::model::Sources;

    fn holding(generation: i64, seen_rules: Vec<usize>) -> Vec<u8> {
        let held = HeldRuleSet {
            name: "shop/a".into(),
            cluster: false,
            generation,
            seen_rules,
        };
        serde_json::to_vec(&Report {
            rule_sets: vec![held],
            ..Default::default()
        })
        .unwrap()
    }

    #[test]
    fn only_connected_pods_that_a_rule_covers_count_as_holding_it() {
        let rule = example(
            "shop/a",
            2,
            json!({"spec": {"rules": [{"field": "a"}, {"field": "b"}]}}),
        );
        let sources = Sources {
            rules: vec![Arc::new(rule)],
            ..Default::default()
        };
        let model = Model::build(&sources, &Model::default());
        let pods = Arc::new(ConnectedPods::default());
        let mut connected = Vec::new();
        for (workload, report) in [
            (pod("shop", "behind"), holding(1, vec![1])),
            (pod("shop", "current"), holding(2, vec![])),
            (pod("other", "liar"), holding(2, vec![1])),
            (pod("shop", "gone"), holding(2, vec![0, 7])),
        ] {
            connected.push(pods.join(&workload).unwrap());
            pods.report(&workload, &report).unwrap();
        }
        connected.pop();

        let status = pods.summarise(&model, &|_| Labels::new());

        let holding = &status.rule_sets["uid-of-shop/a"];
        assert_eq!(
            (holding.generation, holding.holders, &holding.seen),
            (2, 1, &[0].into())
        );
        let groups: Vec<_> = status
            .groups
            .iter()
            .map(|it| (it.pods[0].as_str(), it.current))
            .collect();
        assert_eq!(
            groups,
            [("liar", true), ("behind", false), ("current", true)]
        );
    }

    #[test]
    fn pods_that_differ_only_in_their_unread_counts_stay_one_group() {
        let pods = Arc::new(ConnectedPods::default());
        let mut connected = Vec::new();
        for (name, records) in [("a", 1), ("b", 2), ("b", 5)] {
            let unread = json!([{"topic": "people", "reason": "no-schema", "records": records}]);
            let report = json!({"version": "1", "unread": unread}).to_string();
            connected.push(pods.join(&pod("shop", name)));
            pods.report(&pod("shop", name), report.as_bytes()).unwrap();
        }
        let status = pods.summarise(&Model::default(), &|_| Labels::new());
        let [group] = &status.groups[..] else {
            panic!("expected one group")
        };
        let records = |pod: &str| group.unread[pod][0].records;
        assert_eq!((records("a"), records("b")), (1, 5));
    }
}
