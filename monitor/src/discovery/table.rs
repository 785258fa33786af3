use topicveil_crds::Part;

use super::Inventory;
use super::inventory::Place;

/// One row for each kind of PII in each field. `source` heads the first column. `with_rules` adds a
/// column that says whether the rules protect the field. Empty if nothing was found.
pub fn table(source: &str, inventories: &[Inventory], with_rules: bool) -> String {
    let mut rows = Vec::new();
    for inventory in inventories {
        for (place, field) in inventory.findings() {
            rows.extend(field.kinds().map(|(detector, kind)| {
                [
                    inventory.source.clone(),
                    field_name(place),
                    detector.to_string(),
                    percent(kind.found.count, inventory.records),
                    format!("{}/{}", kind.found.count, inventory.records),
                    if kind.is_unprotected { "no" } else { "yes" }.into(),
                ]
            }));
        }
    }
    if rows.is_empty() {
        return String::new();
    }
    rows.insert(
        0,
        [source, "FIELD", "KIND", "SHARE", "RECORDS", "PROTECTED"].map(String::from),
    );
    let columns = if with_rules { 6 } else { 5 };
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: Vec<usize> = (0..columns).map(width).collect();
    let lines = rows.iter().map(|row| {
        let cells = row
            .iter()
            .zip(&widths)
            .map(|(cell, &width)| format!("{cell:width$}   "));
        cells.collect::<String>().trim_end().to_owned() + "\n"
    });
    lines.collect()
}

fn field_name(place: &Place) -> String {
    // A name comes from a record, and must not reach the terminal as a control sequence.
    let field: String = place
        .field
        .chars()
        .map(|c| if c.is_control() { '?' } else { c })
        .collect();
    match (place.part, field.as_str()) {
        (Part::Key, "") => "(key)".into(),
        (_, "") => "(value)".into(),
        (Part::Key, _) => format!("(key) {field}"),
        (Part::Headers, _) => format!("(header) {field}"),
        _ => field,
    }
}

/// Never rounds to none or to all.
pub(super) fn percent(part: u64, whole: u64) -> String {
    match part * 100 / whole.max(1) {
        0 => "<1%".into(),
        percent => format!("{percent}%"),
    }
}
