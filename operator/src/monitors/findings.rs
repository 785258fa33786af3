//! Puts what a monitor's pods have found in its status. A finding goes only when the records are
//! known to be gone: neither a restart nor a new rule makes a topic look clean.

use std::collections::BTreeSet;

use topicveil_api::{MonitorReport, Report, Warning};
use topicveil_crds::{MonitorStatus, TopicMonitorSpec};
use topicveil_rules::{
    Detector, Direction, Discovery, MatchType, Part, PiiRuleSpec, Rule, TopicState, TopicStatus,
    glob_matches, topics_match,
};

use crate::model::NotReady;
use crate::replica_status::PodGroup;

const MAX_UNPROTECTED_FIELDS: usize = 500;

/// What is known of one monitor now.
pub struct Evidence<'a> {
    pub spec: &'a TopicMonitorSpec,
    /// Those that cover its namespace: the name, the generation and the spec.
    pub rule_sets: Vec<(&'a str, i64, &'a PiiRuleSpec)>,
    pub pods: Vec<&'a PodGroup>,
    /// No pod of an earlier spec is left.
    pub is_rolled_out: bool,
}

impl Evidence<'_> {
    /// Fills in `topics`, `omittedTopics` and `unprotectedFields`, and returns the `Clean` condition.
    pub fn update(
        &self,
        earlier: MonitorStatus,
        status: &mut MonitorStatus,
    ) -> Result<(), NotReady> {
        let report = self.current_report();
        (status.topics, status.omitted_topics) = match report {
            Some(report) => (report.topics.clone(), report.omitted_topics),
            None => {
                let mut topics = outdated(earlier.topics);
                topics.retain(|it| topics_match(&self.spec.topics, &it.name));
                (topics, earlier.omitted_topics)
            }
        };
        if self.spec.discover {
            let kept = earlier.unprotected_fields.into_iter();
            let kept = kept.filter(|found| self.may_remain(found, &status.topics));
            let reported = self.pods.iter().flat_map(|it| it.discoveries.clone());
            let all: BTreeSet<Discovery> = kept.chain(reported).collect();
            status.unprotected_fields = all.into_iter().take(MAX_UNPROTECTED_FIELDS).collect();
        }
        if let Some(first) = problems(status).next() {
            return Err(first);
        }
        let Some(report) = report else {
            let message = "no pod has reported under the current rules and spec";
            return Err(NotReady::new("NotReported", message));
        };
        if let Some(topic) = (status.topics.iter()).find(|it| it.state == TopicState::NoRules) {
            let name = &topic.name;
            let message = format!(
                "no rule covers the topic {name}, so it is not read: add one, or narrow `topics`"
            );
            return Err(NotReady::new("NoRules", message));
        }
        // This also keeps a pod of an earlier spec, while it stops, from speaking for a new topic.
        if let Some(entry) = (self.spec.topics.iter()).find(|it| !report.matched.contains(it)) {
            let message = format!(
                "it reads no topic that matches {entry}: correct `topics`, or let its login describe the topic"
            );
            return Err(NotReady::new("NoTopics", message));
        }
        self.check_discovery()
    }

    /// That no field is listed says nothing until some pod has sampled every topic.
    fn check_discovery(&self) -> Result<(), NotReady> {
        let is_gap = |it: &&Warning| it.reason == Report::DISCOVERY_INCOMPLETE;
        let gap = |pod: &&PodGroup| pod.warnings.iter().find(is_gap).cloned();
        let has_sampled = |pod: &&PodGroup| pod.partly_sampled.is_some() && gap(pod).is_none();
        if !self.spec.discover || self.pods.iter().any(has_sampled) {
            return Ok(());
        }
        Err(match self.pods.iter().find_map(gap) {
            Some(gap) => NotReady::new(Report::DISCOVERY_INCOMPLETE, gap.message),
            None => NotReady::new("NotReported", "discovery has not yet sampled the topics"),
        })
    }

    /// Each pod reports for the whole group. Where they differ, the worst news counts.
    fn current_report(&self) -> Option<&MonitorReport> {
        let in_force: BTreeSet<_> = self.rule_sets.iter().map(|it| (it.0, it.1)).collect();
        let is_current = |report: &&MonitorReport| {
            let held = report.rule_sets.iter().map(|it| (it.0.as_str(), it.1));
            // The operator adds sets of its own to a policy. No resource's name has a colon.
            let held = held.filter(|it| !it.0.contains(':'));
            self.is_rolled_out && held.collect::<BTreeSet<_>>() == in_force
        };
        // A pod that cannot read a rule set names it in its findings, and is not `current`.
        let pods = self.pods.iter().filter(|it| it.current);
        let reports = pods.filter_map(|it| it.findings.as_ref());
        reports.filter(is_current).max_by_key(|report| {
            let count = |state| report.topics.iter().filter(|it| it.state == state).count();
            use TopicState::{Plaintext, Reading, Skipped, Unread};
            [Plaintext, Unread, Reading, Skipped].map(count)
        })
    }

    /// For a finding that no pod may be reporting any more.
    fn may_remain(&self, found: &Discovery, topics: &[TopicStatus]) -> bool {
        let has_seen_all = |pod: &&PodGroup| {
            let partly = pod.partly_sampled.as_ref();
            self.is_rolled_out
                && partly.is_some_and(|it| !it.iter().any(|it| glob_matches(it, &found.topic)))
        };
        let is_clean = |it: &TopicStatus| it.name == found.topic && it.state == TopicState::Clean;
        let would_be_counted = || self.rule_sets.iter().any(|it| matches_all_of(it.2, found));
        topics_match(&self.spec.topics, &found.topic)
            && !self.pods.iter().any(has_seen_all)
            && !(topics.iter().any(is_clean) && would_be_counted())
    }
}

/// What was found stays, and nothing is called read.
pub fn outdated(mut topics: Vec<TopicStatus>) -> Vec<TopicStatus> {
    for topic in &mut topics {
        topic.read_everything = false;
        if topic.state == TopicState::Clean {
            topic.state = TopicState::Reading;
        }
    }
    topics
}

/// Whether a rule is sure to match every value of this finding. If in doubt, no.
fn matches_all_of(spec: &PiiRuleSpec, found: &Discovery) -> bool {
    let matches = |rule: &Rule| {
        let detectors = match &rule.detectors[..] {
            [] => Detector::DEFAULT,
            named => named,
        };
        let finds = match rule.match_type {
            MatchType::Always => true,
            // Discovery tells the later kinds by a field's neighbours too, which a rule never sees.
            MatchType::Detect => found.kind.is_original() && detectors.contains(&found.kind),
            MatchType::PatternMatch | MatchType::ProperNameMatch => false,
        };
        let names_it = |field: &str| match field.strip_prefix("**.") {
            Some(end) => found.field == end || found.field.ends_with(&field[2..]),
            None => found.field == field || found.field.starts_with(&format!("{field}.")),
        };
        let selects = rule.part == found.part
            && (rule.record.is_none() || rule.record == found.record)
            && (rule.pointer.is_none() && rule.tag.is_none())
            && rule.field.as_deref().is_none_or(names_it);
        let takes_all = rule.part == Part::Payload
            && rule.match_type == MatchType::Always
            && found.part == Part::Value;
        rule.direction == Direction::Produce
            && rule.when.is_none()
            && finds
            && (selects || takes_all)
    };
    topics_match(&spec.topics, &found.topic) && spec.rules.iter().any(matches)
}

/// What `topicveil status` says of a monitor's findings.
pub fn warnings(status: &MonitorStatus) -> Vec<Warning> {
    let warning = |it: NotReady| Warning {
        reason: it.reason.into(),
        message: it.message,
    };
    problems(status).map(warning).collect()
}

/// The worst first.
fn problems(status: &MonitorStatus) -> impl Iterator<Item = NotReady> {
    let is_in_clear = |it: &&TopicStatus| it.state == TopicState::Plaintext;
    let (in_clear, others): (Vec<_>, Vec<_>) = status.topics.iter().partition(is_in_clear);
    let fields = status.unprotected_fields.iter().map(|found| {
        let field = match found.field.as_str() {
            "" => found.part.name(),
            field => field,
        };
        let message = format!(
            "{} in {field} of the topic {} is stored in clear: a rule protects new records, and `topicveil migrate` those already there",
            found.kind, found.topic
        );
        NotReady::new("UnprotectedField", message)
    });
    let of_topics = |topics: Vec<_>| topics.into_iter().filter_map(problem);
    of_topics(in_clear).chain(fields).chain(of_topics(others))
}

fn problem(topic: &TopicStatus) -> Option<NotReady> {
    let TopicStatus {
        name,
        records,
        plaintext,
        unread,
        skipped,
        ..
    } = topic;
    let (reason, message) = match topic.state {
        TopicState::Plaintext => (
            "PlaintextStored",
            format!(
                "{plaintext} of the {records} records read in the topic {name} hold plaintext: `topicveil migrate` rewrites them"
            ),
        ),
        TopicState::Unread => (
            "UnreadStored",
            format!(
                "{unread} of the {records} records in the topic {name} could not be read, and may hold plaintext: `topicveil verify` says why"
            ),
        ),
        TopicState::Reading => (
            "HistoryNotRead",
            format!("the topic {name} has not yet been read to its end under the current rules"),
        ),
        TopicState::Skipped => (
            "HistoryNotRead",
            format!(
                "`startFrom: latest` skipped {skipped} offsets of the topic {name}: remove it, or run `topicveil verify`"
            ),
        ),
        TopicState::Clean | TopicState::NoRules => return None,
    };
    Some(NotReady::new(reason, message))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse<T: serde::de::DeserializeOwned>(value: Value) -> T {
        serde_json::from_value(value).unwrap()
    }

    fn pod(generation: i64, state: &str) -> PodGroup {
        let topic = json!({"name": "orders", "state": state, "readEverything": true});
        let findings =
            json!({"ruleSets": [["r", generation]], "topics": [topic], "matched": ["*"]});
        parse(json!({"current": true, "findings": findings, "partlySampled": ["orders"]}))
    }

    /// After a status that had an email in `user.email`, under generation 2 of this rule.
    fn next(rule: Value, pods: &[PodGroup]) -> (MonitorStatus, &'static str) {
        let earlier = parse(json!({
            "topics": [{"name": "orders", "state": "Clean", "readEverything": true}],
            "unprotectedFields": [{"topic": "orders", "field": "user.email", "kind": "email"}],
        }));
        let rules = parse(json!({"rules": [rule]}));
        let evidence = Evidence {
            spec: &parse(json!({"topics": ["*"], "discover": true})),
            rule_sets: vec![("r", 2, &rules)],
            pods: pods.iter().collect(),
            is_rolled_out: true,
        };
        let mut status = MonitorStatus::default();
        let clean = evidence.update(earlier, &mut status);
        (status, clean.err().map_or("", |it| it.reason))
    }

    #[test]
    fn a_finding_outlives_a_rule_until_every_record_is_read_and_none_is_in_clear() {
        let rule = || json!({"field": "**.email", "action": "mask"});
        assert_eq!(next(rule(), &[pod(2, "Clean")]).1, "");
        for (pods, reason) in [
            (vec![], "UnprotectedField"),
            (vec![pod(1, "Clean")], "UnprotectedField"),
            (vec![pod(2, "Reading")], "UnprotectedField"),
            (
                vec![pod(2, "Plaintext"), pod(2, "Clean")],
                "PlaintextStored",
            ),
        ] {
            let (status, found) = next(rule(), &pods);
            assert_eq!((found, status.unprotected_fields.len()), (reason, 1));
            assert_ne!(status.topics[0].state, TopicState::Clean);
        }
    }

    #[test]
    fn a_topic_that_is_clean_under_other_rules_says_nothing_of_the_finding() {
        for rule in [
            json!({"field": "user.ssn"}),
            json!({"field": "email"}),
            json!({"field": "user.email", "in": "key"}),
            json!({"field": "user.email", "when": "record.vip"}),
            json!({"field": "user.email", "type": "pattern-match", "regex": "a.*"}),
            json!({"type": "detect", "detectors": ["iban"]}),
        ] {
            assert_eq!(next(rule, &[pod(2, "Clean")]).1, "UnprotectedField");
        }
    }

    #[test]
    fn a_detector_that_judges_by_more_than_the_value_vouches_for_no_finding() {
        let matches = |kind: &str| {
            let spec = parse(json!({"rules": [{"type": "detect", "detectors": [kind]}]}));
            matches_all_of(
                &spec,
                &parse(json!({"topic": "t", "field": "f", "kind": kind})),
            )
        };
        assert_eq!(["email", "postcode"].map(matches), [true, false]);
    }

    #[test]
    fn a_finding_with_no_rule_goes_once_a_pod_has_sampled_all_that_is_left() {
        let left = |partly: Value| {
            let pods = [parse(json!({"partlySampled": partly}))];
            next(json!({"field": "x"}), &pods)
                .0
                .unprotected_fields
                .len()
        };
        assert_eq!(
            [json!(null), json!(["orders"]), json!(["*"]), json!([])].map(left),
            [1, 1, 1, 0]
        );
    }

    /// Why a monitor with this spec and one pod is not `Clean`.
    fn reason(spec: Value, pod: &PodGroup) -> &'static str {
        let rules = parse(json!({"rules": [{"field": "ssn"}]}));
        let evidence = Evidence {
            spec: &parse(spec),
            rule_sets: vec![("r", 2, &rules)],
            pods: vec![pod],
            is_rolled_out: true,
        };
        let clean = evidence.update(MonitorStatus::default(), &mut MonitorStatus::default());
        clean.err().map_or("", |it| it.reason)
    }

    #[test]
    fn every_entry_of_topics_must_have_been_read() {
        let pod = pod(2, "Clean");
        assert_eq!(reason(json!({"topics": ["*"]}), &pod), "");
        assert_eq!(reason(json!({"topics": ["*", "hidden"]}), &pod), "NoTopics");
    }

    #[test]
    fn nothing_is_clean_until_discovery_has_looked() {
        let spec = || json!({"topics": ["*"], "discover": true});
        let (mut early, mut failing) = (pod(2, "Clean"), pod(2, "Clean"));
        early.partly_sampled = None;
        failing.warnings = parse(json!([{"reason": "DiscoveryIncomplete", "message": ""}]));
        assert_eq!(reason(spec(), &early), "NotReported");
        assert_eq!(reason(spec(), &failing), "DiscoveryIncomplete");
        assert_eq!(reason(json!({"topics": ["*"]}), &early), "");
    }

    #[test]
    fn a_rule_set_that_the_operator_added_does_not_outdate_a_report() {
        let mut pod = pod(2, "Clean");
        let held = &mut pod.findings.as_mut().unwrap().rule_sets;
        held.push(("topicveil:invalid-access-policy".into(), 1));
        assert_eq!(reason(json!({"topics": ["*"]}), &pod), "");
    }
}
