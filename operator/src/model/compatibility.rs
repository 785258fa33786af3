//! Adapts a policy to a sidecar that lacks some feature.
//!
//! Every release holds the topics of a rule set that it cannot read, in each direction in which that
//! set acts. So where a sidecar cannot comply, it is sent such a set.

use std::collections::BTreeSet;

use serde_json::value::to_raw_value;
use serde_json::{Value, json};
use topicveil_api::{Feature, Features, Policy, PolicyRuleSet, Warning, internal_topic_globs};
use topicveil_engine::SchemaSource;
use topicveil_rules::{Action, Direction, Framing, Part, PiiRuleSpec, Rule, Ungranted};

use super::quarantine::{Quarantines, globs_or_all};
use super::{Model, new_envelopes};

const QUARANTINE_HEADER: &str = "topicveil-quarantine";

/// `specs` are those of the policy's rule sets, in order. Returns the features that the sidecar
/// lacks and this policy needs.
pub(super) fn adapt(
    policy: &mut Policy,
    specs: &[&PiiRuleSpec],
    model: &Model,
    has: Features,
) -> serde_json::Result<Features> {
    let mut lacks = Vec::new();
    let mut check = |feature, is_needed: bool| lacks.extend(is_needed.then_some(feature));
    for index in 0..policy.connections.len() {
        let framing = &mut policy.connections[index].framing;
        if let Some(feature) = Feature::of_framing(*framing).filter(|it| !has.has(*it)) {
            if *framing == Framing::ApicurioContentId {
                *framing = Framing::Apicurio3;
                continue;
            }
            *framing = Framing::default();
            hold_framed_records(policy, specs, feature)?;
            check(feature, true);
        }
    }
    if !has.has(Feature::StreamsApplications) {
        check(Feature::StreamsApplications, hold_streams_state(policy)?);
    }
    if !has.has(Feature::Quarantine) {
        let withholds_all = withhold_quarantined(policy, &model.quarantines)?;
        // It cannot read such a set, and so holds its topics unasked.
        let writes = specs.iter().any(|it| it.quarantine_key.is_some());
        check(Feature::Quarantine, writes || !withholds_all);
    }
    if !has.has(Feature::RegistryTags) {
        check(Feature::RegistryTags, expire_schemas(policy, specs));
    }
    // It cannot read a set with one of these either.
    let mut rules = specs.iter().flat_map(|it| &it.rules);
    if has.has(Feature::EnvelopeV2) {
        let waiting = specs
            .iter()
            .flat_map(|it| model.topics_with_old_readers(it));
        hold_for_old_readers(policy, waiting.collect())?;
    } else {
        let read = new_envelopes::shared_topics(
            &model.new_envelopes,
            &new_envelopes::granted(&policy.grants),
        );
        let reads = hold(policy, Feature::EnvelopeV2, read, &[Direction::Fetch])?;
        check(
            Feature::EnvelopeV2,
            reads || rules.clone().any(Rule::writes_envelope_v2),
        );
    }
    if !has.has(Feature::Pseudonyms) {
        let coarsens = |rule: &Rule| rule.mask.as_ref().is_some_and(|it| it.date.is_some());
        check(
            Feature::Pseudonyms,
            rules.any(|it| it.pseudonym.is_some() || coarsens(it)),
        );
    }
    if !has.has(Feature::UserConditions) {
        let mut conditions = specs
            .iter()
            .flat_map(|it| &it.rules)
            .flat_map(|it| &it.when);
        check(Feature::UserConditions, conditions.any(|it| names_user(it)));
    }
    if !has.has(Feature::MoreDetectors) {
        let rules = specs.iter().flat_map(|it| &it.rules);
        let mut named = rules.flat_map(|it| &it.detectors);
        check(Feature::MoreDetectors, named.any(|it| !it.is_original()));
    }
    Ok(lacks.into_iter().collect())
}

/// Only for the warning: the sidecar itself finds that it cannot read the condition.
fn names_user(condition: &str) -> bool {
    let words = condition.split(|it: char| !it.is_alphanumeric() && it != '_');
    let words = Vec::from_iter(words.filter(|it| !it.is_empty()));
    (words.windows(2)).any(|it| matches!(it, ["workload", "user" | "groups"]))
}

/// What `topicveil status` says of a sidecar that lacks a feature which it needs.
pub fn too_old(feature: Feature) -> Warning {
    let effect = match feature {
        Feature::StreamsApplications => {
            "`streamsApplications`, so the internal topics of those applications are held"
        }
        Feature::Quarantine => {
            "`quarantine`, so the topics of its own rules that quarantine are held, and a quarantined record that it cannot open may reach the application as ciphertext"
        }
        Feature::RegistryTags => {
            "tags in a registry's `metadata.tags`, so records of a schema that has them are held if a `tag` rule enforces, and are not matched if it only reports"
        }
        Feature::EnvelopeV2 => {
            "`subject` and `standIn`, so the topics on which it would write or open such values are held, and their other writers wait for it"
        }
        Feature::Pseudonyms => {
            "`pseudonymize` and a mask's `date`, so the topics of rules that use them are held"
        }
        Feature::UserConditions => {
            "`workload.user` and `workload.groups`, so the topics of rules that test them are held"
        }
        Feature::MoreDetectors => {
            "the detectors from `street-address` to `sensitive`, so the topics of rules that name one are held"
        }
        Feature::GlueFraming | Feature::ApicurioIds => {
            "its connection's `framing`, so the topics on which it would enforce field rules or decrypt are held"
        }
    };
    Warning {
        reason: "SidecarTooOld".into(),
        message: format!(
            "its sidecar does not know {effect}: restart its pods to get the operator's release"
        ),
    }
}

/// Whether some rule selects by a tag that the registry keeps beside this schema, and if so,
/// whether such a rule enforces.
pub fn enforces_registry_tags(specs: &[&PiiRuleSpec], schema: &SchemaSource) -> Option<bool> {
    let used: BTreeSet<&str> = schema.tags.values().flatten().map(String::as_str).collect();
    let rules = tag_rules(specs).into_iter();
    let matching = rules.filter(|(tag, _)| used.contains(tag));
    matching.map(|(_, enforces)| enforces).max()
}

/// Each tag that a rule selects by, and whether that rule enforces.
fn tag_rules<'a>(specs: &[&'a PiiRuleSpec]) -> BTreeSet<(&'a str, bool)> {
    let mut tags = BTreeSet::new();
    for spec in specs {
        for rule in &spec.rules {
            let enforces = !spec.dry_run && rule.action != Action::Report;
            tags.extend(rule.tag.as_deref().map(|tag| (tag, enforces)));
        }
    }
    tags
}

/// Registry tags are checked when a schema is asked for, and a sidecar keeps its schemas until the
/// registry's URL changes. It never dials that URL, so the `tag` rules are made a part of it.
fn expire_schemas(policy: &mut Policy, specs: &[&PiiRuleSpec]) -> bool {
    let tags = tag_rules(specs);
    if tags.is_empty() {
        return false;
    }
    let connections = policy.connections.iter_mut();
    for url in connections.filter_map(|it| it.registry.as_mut()) {
        *url = format!("{url}#{}", json!(tags));
    }
    true
}

fn hold_framed_records(
    policy: &mut Policy,
    specs: &[&PiiRuleSpec],
    feature: Feature,
) -> serde_json::Result<()> {
    let reads_fields =
        |rule: &Rule| matches!(rule.part, Part::Value | Part::Key) || rule.when.is_some();
    for (set, spec) in policy.rule_sets.iter_mut().zip(specs) {
        if spec.rules.iter().any(reads_fields) {
            let mut spec = json!(spec);
            spec["rules"][0][needs(feature)] = json!(true);
            set.spec = to_raw_value(&spec)?.into();
        }
    }
    let decrypting = policy.grants.iter().filter(|it| !it.keys.is_empty());
    let restrictions = policy.restrictions.iter();
    let masking = restrictions.filter(|it| it.ungranted == Ungranted::Mask);
    let lists = decrypting
        .map(|it| &it.topics)
        .chain(masking.map(|it| &it.topics));
    let topics = lists.flat_map(|it| globs_or_all(it)).collect();
    hold(policy, feature, topics, &[Direction::Fetch]).map(drop)
}

/// Returns whether there is any.
fn hold_streams_state(policy: &mut Policy) -> serde_json::Result<bool> {
    let mut topics = BTreeSet::new();
    for grant in &mut policy.grants {
        grant.longer_applications.clear();
        for application in std::mem::take(&mut grant.streams_applications) {
            topics.extend(internal_topic_globs(&application));
        }
    }
    let both = [Direction::Produce, Direction::Fetch];
    hold(policy, Feature::StreamsApplications, topics, &both)
}

/// A hold here would let one tenant stop the readers of all. A rule on the header that marks the
/// records does the job instead, except where it might also withhold one that the reader may open.
/// Returns whether it does the whole job.
fn withhold_quarantined(
    policy: &mut Policy,
    quarantines: &Quarantines,
) -> serde_json::Result<bool> {
    let all = std::mem::take(&mut policy.quarantine_topics);
    let topics = quarantines.closed_to(&policy.grants);
    if !topics.is_empty() {
        let rule = json!({"in": "headers", "field": QUARANTINE_HEADER, "direction": "fetch", "action": "block"});
        let spec = json!({"topics": topics, "onUnreadable": "report", "rules": [rule]});
        add(policy, Feature::Quarantine, &spec)?;
    }
    Ok(topics == all)
}

/// Nothing is written in a form that a connected reader could not open.
fn hold_for_old_readers(policy: &mut Policy, topics: BTreeSet<String>) -> serde_json::Result<()> {
    if topics.is_empty() {
        return Ok(());
    }
    let rules = json!([{"action": PolicyRuleSet::AWAITS_READERS}]);
    add(
        policy,
        Feature::EnvelopeV2,
        &json!({"topics": topics, "rules": rules}),
    )
}

/// Returns whether there was anything to hold.
fn hold(
    policy: &mut Policy,
    feature: Feature,
    topics: BTreeSet<String>,
    directions: &[Direction],
) -> serde_json::Result<bool> {
    if topics.is_empty() {
        return Ok(false);
    }
    let rule = |direction| json!({"direction": direction, "action": needs(feature)});
    let rules: Value = directions.iter().map(rule).collect();
    add(policy, feature, &json!({"topics": topics, "rules": rules}))?;
    Ok(true)
}

/// A word that no release can read. The sidecar quotes it in its log.
fn needs(feature: Feature) -> String {
    format!("needs-{}", feature.name())
}

/// No resource's name has a colon.
fn add(policy: &mut Policy, feature: Feature, spec: &Value) -> serde_json::Result<()> {
    policy.rule_sets.push(PolicyRuleSet {
        name: format!("topicveil:{}", feature.name()),
        cluster: false,
        generation: 1,
        spec: to_raw_value(spec)?.into(),
    });
    Ok(())
}

#[cfg(test)]
mod tests;
