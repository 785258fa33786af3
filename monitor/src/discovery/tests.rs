use topicveil_crds::Manifests;
use topicveil_detect::Detectors;
use topicveil_detect::field::ValueType;
use topicveil_engine::Leaf;
use topicveil_rules::{Detector, Part};

use super::sample::newest;
use super::{Inventory, suggest, table};

/// One record for each pair of a field and its value.
fn inventory<'a>(source: &str, values: impl IntoIterator<Item = (&'a str, &'a str)>) -> Inventory {
    let mut inventory = Inventory::new(source, Detectors::new(Detector::ALL));
    for (field, text) in values {
        inventory.records += 1;
        inventory.add(&Leaf {
            part: Part::Value,
            record: None,
            field,
            name: Some(field),
            text: text.as_bytes(),
            value_type: ValueType::Text,
            is_name: false,
            is_unframed: false,
            is_retypable: false,
            holds_envelope: true,
            protected: false,
            is_mask: false,
            masked: &[],
        });
    }
    inventory
}

#[test]
fn short_partitions_leave_their_share_of_a_sample_to_the_long_ones() {
    let chosen = newest(
        vec![(0, 0..5000), (1, 7..7), (2, 10..30), (3, 100..9000)],
        100,
    );
    assert_eq!(
        chosen,
        [(0, 4960..5000), (1, 7..7), (2, 10..30), (3, 8960..9000)].into()
    );
}

#[test]
fn one_card_among_many_records_is_listed_but_one_name_like_word_is_not() {
    let usual = std::iter::repeat_n(("label", "fragile"), 200);
    let found = inventory(
        "t",
        usual.chain([("label", "Charlotte Smith"), ("label", "4012888888881881")]),
    );
    let expected = "TOPIC   FIELD   KIND          SHARE   RECORDS   CONFIDENCE\nt       label   credit-card   <1%     1/202     medium\n";
    assert_eq!(table("TOPIC", &[found], false), expected);
}

#[test]
fn one_full_name_in_prose_is_listed() {
    let usual = std::iter::repeat_n(("note", "no answer"), 200);
    let found = inventory(
        "t",
        usual.chain([("note", "The parcel was left with Maria Gonzalez next door.")]),
    );
    assert!(table("TOPIC", &[found], false).contains("person"));
}

#[test]
fn endless_fields_cost_bounded_memory_and_do_not_hide_pii_silently() {
    let names: Vec<String> = (0..12_000).map(|number| format!("f{number}")).collect();
    let clean = names.iter().map(|name| (name.as_str(), "7"));
    let found = inventory("t", clean.chain([("late", "a@example.com")]));
    assert!(found.has_unprotected() && found.blind_spot().is_none());

    let flooded = inventory(
        "t",
        names.iter().map(|name| (name.as_str(), "a@example.com")),
    );
    assert_eq!(flooded.findings().len(), 10_000);
    assert!(
        flooded
            .blind_spot()
            .unwrap()
            .contains("more than 10000 fields")
    );
}

#[test]
fn suggested_rules_get_valid_and_distinct_names_whatever_the_topics_are_called() {
    let long = "X".repeat(249);
    let topics = ["shop.Orders_v1", "shop-orders.v1", "_", &long];
    let inventories = topics.map(|topic| inventory(topic, [("to", "a@example.com")]));
    let yaml = suggest(&inventories, |inventory| Some(inventory.source.clone()));
    let documents = Manifests::parse("suggested", &yaml).unwrap().documents;
    let names: Vec<&str> = documents
        .iter()
        .map(|document| document.name.as_str())
        .collect();
    assert_eq!(
        names[..3],
        [
            "discovered-shop-orders-v1",
            "discovered-shop-orders-v1-2",
            "discovered"
        ]
    );
    assert!(names[3].len() <= 63);
}
