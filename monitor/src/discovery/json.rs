use serde_json::{Value, json};

use super::Inventory;

/// What [`table`](super::table()) shows, with one element for each topic or file, even a clean one.
pub fn to_json(inventories: &[Inventory], with_rules: bool) -> Value {
    let source = |inventory: &Inventory| {
        let findings = inventory
            .findings()
            .into_iter()
            .flat_map(|(place, finding)| {
                finding.verdicts.into_iter().map(move |(verdict, kind)| {
                    json!({
                        "part": place.part,
                        "field": place.field,
                        "kind": verdict.detector,
                        "confidence": verdict.confidence.name(),
                        "records": kind.found.count,
                        "protected": !kind.is_unprotected,
                        "covered": with_rules.then_some(!kind.lacks_rule),
                    })
                })
            });
        json!({
            "name": inventory.source,
            "records": inventory.records,
            "unreadable": inventory.unreadable,
            "blindSpot": inventory.blind_spot(),
            "findings": findings.collect::<Value>(),
        })
    };
    inventories.iter().map(source).collect()
}
