//! Writes the rules that would protect what was found.

use std::collections::{HashMap, HashSet};

use topicveil_crds::API_VERSION;
use topicveil_rules::{Detector, Part};

use super::Inventory;
use super::action::{self, Placement};
use super::finding::Finding;
use super::inventory::FieldLocation;
use super::overlap::Overlaps;
use super::table::percent;

/// Leaves room for a prefix and a number within 63 characters.
const LONGEST_TOPIC_IN_NAME: usize = 44;

const ABOUT_ROW_IMAGES: &str = "# Other changes to the row will have the same column here.";
const ABOUT_MISSES: &str = "    \
    # No name selects these values alone, so the rule acts only on what the detectors find in them.
";
const ABOUT_UNREADABLE: &str = "  \
  # Some records have no fields that a rule can read. The default, `block`, would refuse them.
  onUnreadable: report
";

const ABOUT_NAMESPACE: &str = "\
# A PiiRule covers only the writers in its own namespace. To cover this topic's writers in every
# namespace, make the kind ClusterPiiRule, as --suggest=cluster does.
";

/// Whose writers a suggested rule covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RuleScope {
    /// A PiiRule.
    Namespace,
    /// A ClusterPiiRule.
    Cluster,
}

/// A PiiRule in YAML for each inventory with PII that no rule covers. `topic_of` says which topic
/// the rule is to cover, if only one.
pub fn suggest(
    inventories: &[Inventory],
    topic_of: impl Fn(&Inventory) -> Option<String>,
) -> String {
    suggest_for(RuleScope::Namespace, inventories, topic_of)
}

/// [`suggest`], with a choice of the kind.
pub fn suggest_for(
    scope: RuleScope,
    inventories: &[Inventory],
    topic_of: impl Fn(&Inventory) -> Option<String>,
) -> String {
    let mut names = HashSet::new();
    let mut by_topic: HashMap<_, Overlaps> = HashMap::new();
    for inventory in inventories {
        by_topic
            .entry(topic_of(inventory))
            .or_default()
            .add(inventory);
    }
    let documents = inventories
        .iter()
        .filter(|inventory| inventory.lacks_rules())
        .map(|inventory| {
            let topic = topic_of(inventory);
            let stem = resource_name(topic.as_deref());
            let numbered = (2..).map(|number| format!("{stem}-{number}"));
            let name = std::iter::once(stem.clone())
                .chain(numbered)
                .find(|name| names.insert(name.clone()));
            document(
                scope,
                inventory,
                &name.unwrap_or_default(),
                topic.as_deref(),
                &by_topic[&topic],
            )
        });
    documents.collect::<Vec<_>>().join("---\n")
}

fn resource_name(topic: Option<&str>) -> String {
    let topic: String = topic
        .unwrap_or_default()
        .chars()
        .take(LONGEST_TOPIC_IN_NAME)
        .collect();
    let words = topic
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty());
    std::iter::once("discovered")
        .chain(words)
        .collect::<Vec<_>>()
        .join("-")
        .to_ascii_lowercase()
}

fn document(
    scope: RuleScope,
    inventory: &Inventory,
    name: &str,
    topic: Option<&str>,
    overlaps: &Overlaps,
) -> String {
    let (note, kind) = match scope {
        RuleScope::Namespace => (topic.map_or("", |_| ABOUT_NAMESPACE), "PiiRule"),
        RuleScope::Cluster => ("", "ClusterPiiRule"),
    };
    let mut yaml = format!(
        "{note}apiVersion: {API_VERSION}\nkind: {kind}\nmetadata:\n  name: {name}\nspec:\n"
    );
    if overlaps.sources > 1 {
        // Debug's escapes keep any name on its line.
        let source = &inventory.source;
        yaml += &format!(
            "  # Found in {source:?}. These rules act on the same fields of the other files too.\n"
        );
    }
    if let Some(topic) = topic {
        yaml += &format!("  topics: [{}]\n", quoted(topic));
    }
    let mut findings = inventory.findings();
    let in_names = findings.iter().filter(|(_, field)| field.has_pii_in_name);
    let in_names: Vec<_> = in_names.map(|&(place, _)| place).collect();
    let listed: HashSet<_> = findings.iter().map(|&(place, _)| place).collect();
    let is_change_log = inventory.has_value_field("op");
    findings.retain(|(_, field)| field.kinds().any(|(_, kind)| kind.lacks_rule));
    let needs_fields = findings
        .iter()
        .any(|(place, _)| place.part == Part::Value && !place.field.is_empty());
    if inventory.unreadable > 0 || (needs_fields && inventory.has_value_field("")) {
        yaml += ABOUT_UNREADABLE;
    }
    yaml += "  rules:\n";
    for (place, field) in &findings {
        let shares = field.kinds().map(|(detector, kind)| {
            format!(
                "{detector} in {}",
                percent(kind.found.count, inventory.records)
            )
        });
        yaml += &format!(
            "    # {} of records\n",
            shares.collect::<Vec<_>>().join(", ")
        );
        let detects = needs_detectors(place, field, overlaps);
        let placement = Placement {
            part: place.part,
            is_for_topic: topic.is_some(),
            may_mask: !detects && overlaps.allow_a_mask(place),
            meets_names: detects && in_names.iter().any(|name| may_reach(place, name)),
        };
        let action = action::choose(field, &placement);
        yaml.extend(action.note.map(|note| format!("    {note}\n")));
        if detects && field.is_dedicated() && !field.has_pii_in_name {
            yaml += ABOUT_MISSES;
        }
        let rule = |place| {
            let mut lines = selection(place, field, detects);
            lines.extend(action.settings.iter().map(|&it| it.into()));
            format!("    - {}\n", lines.join("\n      "))
        };
        yaml += &rule(place);
        let twin = other_row_image(place).filter(|twin| is_change_log && !listed.contains(twin));
        yaml.extend(
            twin.as_ref()
                .map(|twin| format!("    {ABOUT_ROW_IMAGES}\n{}", rule(twin))),
        );
    }
    yaml
}

/// Debezium has each column in `before` and in `after`, and a sample of inserts shows only one.
fn other_row_image(place: &FieldLocation) -> Option<FieldLocation> {
    let field = match place.field.split_once('.')? {
        ("after", column) => format!("before.{column}"),
        ("before", column) => format!("after.{column}"),
        _ => return None,
    };
    Some(FieldLocation {
        field,
        ..place.clone()
    })
}

/// With no name at the end of its path a rule sees other values too, and must choose among them.
fn needs_detectors(place: &FieldLocation, field: &Finding, overlaps: &Overlaps) -> bool {
    let names_one_field =
        !place.field.is_empty() && !place.field.ends_with('*') || overlaps.is_a_whole_map(place);
    !(names_one_field && field.is_dedicated()) || field.has_pii_in_name
}

/// Whether a rule for `outer`, which covers all that is inside it, could cover `inner`.
fn may_reach(outer: &FieldLocation, inner: &FieldLocation) -> bool {
    let names = |place: &FieldLocation| -> Vec<String> {
        let path = place.field.replace("\\.", "\0");
        path.split_terminator('.').map(String::from).collect()
    };
    let (ours, theirs) = (names(outer), names(inner));
    let is_cut_short = |names: &[String]| names.first().is_some_and(|it| it == "**");
    let agree = |(ours, theirs): (&String, &String)| ours == theirs || ours == "*";
    outer.part == inner.part
        && (is_cut_short(&ours)
            || is_cut_short(&theirs)
            || (ours.len() <= theirs.len() && ours.iter().zip(&theirs).all(agree)))
}

/// The lines of a rule that say what it acts on.
fn selection(place: &FieldLocation, field: &Finding, detects: bool) -> Vec<String> {
    let mut lines = Vec::new();
    match place.part {
        Part::Key => lines.push("in: key".into()),
        Part::Headers => lines.push("in: headers".into()),
        Part::Value | Part::Payload => {}
    }
    for (setting, value) in [("record", &place.record), ("field", &place.field)] {
        lines.extend((!value.is_empty()).then(|| format!("{setting}: {}", quoted(value))));
    }
    if detects {
        lines.push("type: detect".into());
        let found = field.kinds().map(|(detector, _)| detector);
        let more: Vec<_> = found
            .filter(|detector| !Detector::DEFAULT.contains(detector))
            .collect();
        if !more.is_empty() {
            let names: Vec<_> = Detector::DEFAULT
                .iter()
                .chain(&more)
                .map(|detector| detector.name())
                .collect();
            lines.push(format!("detectors: [{}]", names.join(", ")));
        }
    }
    lines
}

/// A JSON string is also a YAML string.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
