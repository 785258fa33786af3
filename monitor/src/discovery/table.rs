use topicveil_rules::Part;

use super::Inventory;
use crate::columns;

/// One row for each kind of PII in each field. `source` heads the first column. `with_rules` adds
/// whether the stored values are protected, and whether a rule covers new ones. Empty if nothing was found.
pub fn table(source: &str, inventories: &[Inventory], with_rules: bool) -> String {
    let mut rows = Vec::new();
    for inventory in inventories {
        for (place, finding) in inventory.findings() {
            rows.extend(finding.verdicts.iter().map(|(verdict, kind)| {
                let mut row = vec![
                    inventory.source.clone(),
                    field_name(place.part, &place.field),
                    verdict.detector.to_string(),
                    percent(kind.found.count, inventory.records),
                    format!("{}/{}", kind.found.count, inventory.records),
                ];
                if with_rules {
                    row.push(if kind.is_unprotected { "no" } else { "yes" }.into());
                    row.push(
                        if kind.lacks_rule {
                            "uncovered"
                        } else {
                            "covered"
                        }
                        .into(),
                    );
                }
                row.push(verdict.confidence.name().into());
                row
            }));
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    let mut headings = vec![source, "FIELD", "KIND", "SHARE", "RECORDS"];
    if with_rules {
        headings.extend(["PROTECTED", "NEW WRITES"]);
    }
    headings.push("CONFIDENCE");
    columns(&headings, rows)
}

pub(crate) fn field_name(part: Part, field: &str) -> String {
    match (part, field) {
        (Part::Key, "") => "(key)".into(),
        (_, "") => "(value)".into(),
        (Part::Key, _) => format!("(key) {field}"),
        (Part::Headers, _) => format!("(header) {field}"),
        _ => field.into(),
    }
}

/// Never rounds to none or to all.
pub(super) fn percent(part: u64, whole: u64) -> String {
    match part * 100 / whole.max(1) {
        0 => "<1%".into(),
        percent => format!("{percent}%"),
    }
}
