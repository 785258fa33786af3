use std::sync::Arc;

use topicveil_api::Workload;

use super::*;
use crate::first_release;
use crate::kubernetes::example;
use crate::model::{KeyTopics, Labels, Model, Scope, ServedModel, Sources};

const BOTH: [&str; 2] = ["produce", "fetch"];

/// What `shop/app` is served.
struct Sent {
    old: first_release::Policy,
    lacks: Vec<Feature>,
    new: Policy,
}

fn sent(framing: &str, rules: &[(&str, Value)], access: Value) -> Sent {
    sent_beside(KeyTopics::new(), framing, rules, access)
}

fn sent_beside(
    old_readers: KeyTopics,
    framing: &str,
    rules: &[(&str, Value)],
    mut access: Value,
) -> Sent {
    let object = |name, spec: &Value| Arc::new(example(name, 1, json!({"spec": spec})));
    let region = (framing == "glue").then_some("eu-west-1");
    let registry = json!({"url": "http://registry", "framing": framing, "region": region});
    let connection = json!({"bootstrap": ["kafka:9092"], "schemaRegistry": registry});
    if let Some(grant) = access.pointer_mut("/grants/0") {
        grant["serviceAccounts"] = json!(["shop/app"]);
    }
    let sources = Sources {
        rules: rules.iter().map(|(name, it)| object(name, it)).collect(),
        connections: vec![object("default", &connection)],
        access: vec![object("access", &access)],
        old_readers,
        ..Default::default()
    };
    let served = ServedModel::new(Model::build(&sources, &Model::default()));
    let workload = Workload::account("shop", "app");
    let [old, new] = [Features::default(), Features::all()].map(|features| {
        let (scope, connections) = (Scope::of_pod(&workload, Labels::new()), ["default".into()]);
        let policy = served.policy(&workload, None, &scope, None, &connections, features);
        policy.unwrap()
    });
    assert_eq!(new.lacks, Features::default());
    Sent {
        old: serde_json::from_slice(&old.whole_line().unwrap()).unwrap(),
        lacks: old.lacks.iter().collect(),
        new: serde_json::from_slice(&new.whole_line().unwrap()).unwrap(),
    }
}

fn rules(topic: &str, rule: Value) -> Value {
    json!({"topics": [topic], "rules": [rule]})
}

fn quarantining() -> Value {
    json!({"quarantineKey": "held", "rules": [{"field": "ssn", "action": "quarantine"}]})
}

#[test]
fn a_policy_that_needs_nothing_new_is_sent_whole_and_holds_nothing() {
    let own = [("shop/a", rules("a", json!({"action": "encrypt"})))];
    let sent = sent("apicurio3", &own, json!({"grants": [{"keys": ["k"]}]}));
    assert!(sent.lacks.is_empty() && sent.old.holds("a").is_empty());
    let [set] = &sent.old.rule_sets[..] else {
        panic!("expected one set")
    };
    assert_eq!(set.spec, own[0].1);
    assert_eq!(
        sent.old.connections[0].registry,
        sent.new.connections[0].registry
    );
}

#[test]
fn a_new_framing_holds_just_the_topics_that_need_it() {
    let own = [
        (
            "shop/a",
            rules("masked", json!({"field": "ssn", "action": "mask"})),
        ),
        ("shop/b", rules("reported", json!({"field": "ssn"}))),
        (
            "shop/c",
            rules("whole", json!({"in": "payload", "action": "encrypt"})),
        ),
        (
            "shop/d",
            rules("filtered", json!({"action": "block", "direction": "fetch"})),
        ),
    ];
    let access = json!({"topics": ["granted"], "grants": [{"keys": ["k"]}]});
    for (framing, feature) in [
        ("glue", Feature::GlueFraming),
        ("apicurioGlobalId", Feature::ApicurioIds),
    ] {
        let Sent { old, lacks, new } = sent(framing, &own, access.clone());
        assert_eq!(
            (lacks, new.connections[0].framing.name()),
            (vec![feature], framing)
        );
        assert_eq!(old.holds("masked"), ["produce"]);
        assert_eq!(
            [old.holds("filtered"), old.holds("granted")],
            [["fetch"]; 2]
        );
        for topic in ["reported", "whole", "other"] {
            assert!(old.holds(topic).is_empty(), "{topic}");
        }
    }
}

#[test]
fn a_new_framing_that_an_old_one_reads_holds_nothing() {
    let own = [("shop/a", rules("a", json!({"action": "mask"})))];
    let Sent { old, lacks, .. } = sent("apicurioContentId", &own, json!({}));
    assert!(lacks.is_empty() && old.holds("a").is_empty());
    assert!(matches!(
        old.connections[0].framing,
        first_release::Framing::Apicurio3
    ));
}

#[test]
fn a_streams_applications_internal_topics_are_held_and_its_others_are_not() {
    let grant = json!({"keys": ["k"], "streamsApplications": ["orders", "orders-eu"]});
    let Sent { old, lacks, new } = sent("confluent", &[], json!({"grants": [grant]}));
    assert_eq!(lacks, [Feature::StreamsApplications]);
    assert_eq!(old.holds("orders-store-changelog"), BOTH);
    assert!(old.holds("orders-archive").is_empty());
    assert!(new.rule_sets.is_empty() && new.streams_state("orders-store-changelog", &[]).is_some());
}

#[test]
fn rules_that_quarantine_hold_the_topics_of_their_own_namespace() {
    let sent = sent("confluent", &[("shop/a", quarantining())], json!({}));
    assert_eq!(sent.lacks, [Feature::Quarantine]);
    assert_eq!(sent.old.holds("any"), BOTH);
}

#[test]
fn another_tenants_quarantine_holds_nothing_and_only_withholds_marked_records() {
    let foreign = [("bank/a", quarantining())];
    let Sent { old, lacks, new } = sent("confluent", &foreign, json!({}));
    assert!(new.may_hold_quarantined("any") && new.rule_sets.is_empty() && new.keys.is_empty());
    assert!(lacks.is_empty() && old.holds("any").is_empty());
    let [set] = &old.rule_sets[..] else {
        panic!("expected one set")
    };
    assert!(set.is_readable() && set.covers("any"));
    assert_eq!(set.spec["rules"][0]["field"], QUARANTINE_HEADER);
    topicveil_engine::validate(&serde_json::from_value(set.spec.clone()).unwrap()).unwrap();

    let granted = sent(
        "confluent",
        &foreign,
        json!({"grants": [{"keys": ["held"]}]}),
    );
    assert!(granted.old.rule_sets.is_empty());
    assert_eq!(granted.lacks, [Feature::Quarantine]);
}

#[test]
fn a_change_to_tag_rules_makes_an_old_sidecar_ask_for_its_schemas_again() {
    let urls = [
        json!({"field": "ssn"}),
        json!({"tag": "PII"}),
        json!({"tag": "PII", "action": "mask"}),
        json!({"tag": "PCI", "action": "mask"}),
    ]
    .map(|rule| {
        let sent = sent("confluent", &[("shop/a", rules("a", rule))], json!({}));
        assert!(sent.old.holds("a").is_empty());
        sent.old.connections[0].registry.clone()
    });
    assert_eq!(BTreeSet::from(urls).len(), 4);
}

#[test]
fn registry_tags_matter_only_to_a_rule_that_selects_one_of_them() {
    let schema = json!({"format": topicveil_engine::SchemaFormat::Avro, "text": "", "tags": {"**.ssn": ["PII"]}});
    let schema = serde_json::from_value(schema).unwrap();
    let masking = |tag| json!([{"tag": tag, "action": "mask"}]);
    for (spec, expected) in [
        (json!({"rules": masking("PII")}), Some(true)),
        (
            json!({"rules": masking("PII"), "dryRun": true}),
            Some(false),
        ),
        (json!({"rules": [{"tag": "PII"}]}), Some(false)),
        (json!({"rules": masking("PCI")}), None),
    ] {
        let spec = serde_json::from_value(spec).unwrap();
        assert_eq!(enforces_registry_tags(&[&spec], &schema), expected);
    }
}

/// One of each kind of rule that writes envelopes of version 2, with the key `k`.
fn writing_new_envelopes(topic: &str) -> [Value; 2] {
    let stand_in = json!({"key": "k", "inHeader": true, "standIn": {"key": "hashes"}});
    [json!({"key": "k", "subject": "id"}), stand_in].map(|encrypt| {
        let rule = json!({"field": "email", "action": "encrypt", "encrypt": encrypt});
        rules(topic, rule)
    })
}

#[test]
fn an_old_reader_is_held_only_where_its_grant_would_open_new_envelopes() {
    for spec in writing_new_envelopes("orders.*") {
        let foreign = [("bank/a", spec)];
        let granted = |topics: &[&str], key| {
            let access = json!({"topics": topics, "grants": [{"keys": [key]}]});
            sent("confluent", &foreign, access)
        };
        let Sent { old, lacks, new } = granted(&["*"], "k");
        assert_eq!(lacks, [Feature::EnvelopeV2]);
        assert_eq!(old.holds("orders.eu"), ["fetch"]);
        assert!(old.holds("other").is_empty() && new.rule_sets.is_empty());

        let Sent { old, .. } = granted(&["orders.eu"], "k");
        assert!(old.holds("orders.eu") == ["fetch"] && old.holds("orders.us").is_empty());
        for Sent { old, lacks, .. } in [granted(&["*"], "another"), granted(&["other"], "k")] {
            assert!(lacks.is_empty() && old.rule_sets.is_empty());
        }
    }
}

#[test]
fn an_old_writer_is_sent_whole_the_rules_that_it_cannot_read_and_is_called_too_old() {
    let pseudonym = json!({"field": "email", "action": "pseudonymize", "pseudonym": {"key": "k"}});
    let date = json!({"field": "born", "action": "mask", "mask": {"date": "year"}});
    let envelopes = writing_new_envelopes("a").map(|it| (it, Feature::EnvelopeV2));
    let others = [pseudonym, date].map(|it| (rules("a", it), Feature::Pseudonyms));
    for (spec, feature) in envelopes.into_iter().chain(others) {
        let Sent { old, lacks, .. } = sent("confluent", &[("shop/a", spec.clone())], json!({}));
        assert_eq!((lacks, &old.rule_sets[0].spec), (vec![feature], &spec));
        assert!(old.holds("other").is_empty());
    }
}

#[test]
fn only_a_detector_that_an_old_sidecar_lacks_makes_it_too_old() {
    for (index, detector) in topicveil_rules::Detector::ALL.iter().enumerate() {
        let rule = json!({"type": "detect", "detectors": [detector], "action": "mask"});
        let spec = rules("a", rule);
        let Sent { old, lacks, .. } = sent("confluent", &[("shop/a", spec.clone())], json!({}));
        // Were the name left out, what it finds would pass.
        assert_eq!(old.rule_sets[0].spec, spec);
        let expected = (index >= 13).then_some(Feature::MoreDetectors);
        assert_eq!(lacks, expected.as_slice(), "{detector}");
        assert!(old.holds("other").is_empty());
    }
}

#[test]
fn writers_wait_only_on_topics_where_a_connected_old_reader_has_their_key() {
    let waiting = |spec: &Value, key: &str, topic: &str| {
        let (readers, own) = ([(key.into(), topic.into())], [("shop/a", spec.clone())]);
        let new = sent_beside(readers.into(), "confluent", &own, json!({})).new;
        let hold = new.rule_sets.get(1)?;
        let hold = json!(hold)["spec"].take();
        assert!(serde_json::from_value::<PiiRuleSpec>(hold.clone()).is_err());
        Some(hold["topics"].clone())
    };
    for mut spec in writing_new_envelopes("orders.*") {
        assert_eq!(waiting(&spec, "k", "orders.eu"), Some(json!(["orders.eu"])));
        assert_eq!(waiting(&spec, "k", "*"), Some(json!(["orders.*"])));
        assert_eq!(waiting(&spec, "k", "other"), None);
        assert_eq!(waiting(&spec, "another", "*"), None);
        spec["dryRun"] = json!(true);
        assert_eq!(waiting(&spec, "k", "*"), None);
    }
    let ordinary = json!({"field": "email", "action": "encrypt", "encrypt": {"key": "k"}});
    assert_eq!(waiting(&rules("orders.*", ordinary), "k", "*"), None);
}
