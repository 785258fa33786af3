//! An explanation for a terminal.

use topicveil_explain::{Explanation, Field, RuleSetEntry, Stage, Verdict};
use topicveil_monitor::columns;
use topicveil_rules::{Action, MatchType, Part, Rule, Ungranted};

/// Characters of a value. `-o json` has all of it.
const MAX_SHOWN: usize = 60;

pub fn render(explanation: &Explanation) -> String {
    let mut sections = vec![rule_sets(explanation), rules(explanation)];
    sections.push(match explanation.workload {
        Some(_) => grants(explanation),
        None => decrypters(explanation),
    });
    let ungranted = match explanation.ungranted {
        Ungranted::Ciphertext => "gets envelopes as they are",
        Ungranted::Mask => "gets an empty value for each envelope",
        Ungranted::Deny => "may not read the topic",
    };
    sections.push(line(&format!("A reader with no grant {ungranted}.")));
    if let Some(stored) = &explanation.stored {
        sections.push(fields(stored, explanation.read.as_ref()));
        let read = explanation.read.iter().map(|it| verdict("read", it));
        sections.push([verdict("write", stored)].into_iter().chain(read).collect());
    }
    let notes = explanation.notes.iter();
    sections.push(notes.map(|it| line(&format!("note: {it}"))).collect());
    sections.retain(|it| !it.is_empty());
    sections.join("\n")
}

pub fn writer_note(set: &RuleSetEntry) -> Option<String> {
    let RuleSetEntry { name, reason, .. } = set;
    set.applies
        .then(|| format!("the writer is under {name}: {reason}"))
}

/// It may quote a manifest or a record.
pub fn line(text: &str) -> String {
    text.replace(char::is_control, "?") + "\n"
}

fn table(headings: &[&str], rows: Vec<Vec<String>>, if_empty: &str) -> String {
    match rows.is_empty() {
        true => if_empty.into(),
        false => columns(headings, rows),
    }
}

fn yes_or_no(applies: bool) -> String {
    if applies { "yes" } else { "no" }.into()
}

fn list(items: &[String], if_empty: &str) -> String {
    match items {
        [] => if_empty.into(),
        _ => items.join(", "),
    }
}

fn rule_sets(explanation: &Explanation) -> String {
    let rows = explanation.rule_sets.iter().map(|set| {
        let applies = match set.applies && set.dry_run {
            true => "dry run".into(),
            false => yes_or_no(set.applies),
        };
        let name = format!("{} {}", set.kind, set.name);
        vec![name, applies, set.reason.clone()]
    });
    let headings = ["RULE SET", "APPLIES", "WHY"];
    table(&headings, rows.collect(), "There is no rule set.\n")
}

fn rules(explanation: &Explanation) -> String {
    let mut headings = vec!["RULE", "ON", "ACTION"];
    headings.extend(explanation.stored.as_ref().map(|_| "THIS RECORD"));
    headings.push("MATCHES");
    let mut rows = Vec::new();
    for set in &explanation.rule_sets {
        for entry in &set.rules {
            let (name, rule) = (&entry.name, &entry.rule);
            let action = match (rule.action, rule.subject(), &rule.pseudonym) {
                (_, Some(subject), _) => format!("encrypt with {} by {subject}", rule.key_name()),
                (Action::Encrypt, ..) => format!("encrypt with {}", rule.key_name()),
                (_, _, Some(it)) => format!("pseudonymize with {} as {}", it.key, it.format),
                (other, ..) => other.to_string(),
            };
            let mut row = vec![name.clone(), rule.direction.to_string(), action];
            let stage = match rule.direction == Default::default() {
                true => explanation.stored.as_ref(),
                false => explanation.read.as_ref(),
            };
            row.extend((explanation.stored.as_ref()).map(|_| fate(name, rule, stage).into()));
            row.push(selector(rule));
            rows.push(row);
        }
        for processor in &set.processors {
            let mut row = vec![set.name.clone(), "both".into(), format!("run {processor}")];
            row.extend(explanation.stored.as_ref().map(|_| "-".into()));
            row.push("every record".into());
            rows.push(row);
        }
    }
    table(&headings, rows, "")
}

fn fate(name: &str, rule: &Rule, stage: Option<&Stage>) -> &'static str {
    let Some(stage) = stage else {
        return "-";
    };
    let is_conditional = rule.when.is_some();
    match stage {
        _ if stage.findings.iter().any(|it| it.rule == name) => "matched",
        _ if stage.reason.is_some() => "-",
        _ if stage.unseen_rules.iter().any(|it| it == name) => "no such field",
        _ if is_conditional => "`when` is false, or no match",
        _ => "no match",
    }
}

fn selector(rule: &Rule) -> String {
    let detectors = Vec::from_iter(rule.detectors.iter().map(ToString::to_string));
    let test = match rule.match_type {
        MatchType::Always => None,
        MatchType::PatternMatch => rule.regex.as_ref().map(|it| format!("regex {it}")),
        MatchType::ProperNameMatch => Some("a proper name".into()),
        MatchType::Detect => Some(format!("detect {}", list(&detectors, "the usual kinds"))),
    };
    let named = |word: &str, text: &Option<String>| Some(format!("{word} {}", text.as_ref()?));
    let parts = [
        (rule.part != Part::Value).then(|| format!("in {}", rule.part)),
        named("record", &rule.record),
        named("field", &rule.field),
        named("pointer", &rule.pointer),
        named("tag", &rule.tag),
        test,
        named("when", &rule.when),
    ];
    list(&Vec::from_iter(parts.into_iter().flatten()), "every value")
}

fn grants(explanation: &Explanation) -> String {
    let rows = explanation.grants.iter().map(|it| {
        vec![
            it.name.clone(),
            yes_or_no(it.applies),
            list(&it.grant.keys, "-"),
            list(&it.grant.roles, "-"),
            it.reason.clone(),
        ]
    });
    let headings = ["GRANT", "APPLIES", "KEYS", "ROLES", "WHY"];
    table(&headings, rows.collect(), "There is no grant.\n")
}

fn decrypters(explanation: &Explanation) -> String {
    let mut rows = Vec::new();
    for key in &explanation.keys {
        if key.decrypters.is_empty() {
            rows.push(
                [key.name.as_str(), "nobody", "-", "-"]
                    .map(Into::into)
                    .into(),
            );
        }
        rows.extend(key.decrypters.iter().map(|it| {
            let grant = match it.covers_topic {
                true => it.grant.clone(),
                false => format!("{}: for other topics, but it is given the key", it.grant),
            };
            let (who, purposes) = (it.who(), list(&it.purposes, "any"));
            vec![key.name.clone(), who, purposes, grant]
        }));
    }
    let headings = ["KEY", "WHO CAN DECRYPT", "PURPOSE", "GRANT"];
    table(&headings, rows, "No rule or grant names a key for it.\n")
}

fn shorten(text: String) -> String {
    match text.char_indices().nth(MAX_SHOWN) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

fn fields(stored: &Stage, read: Option<&Stage>) -> String {
    let outcome = |field: Option<&Field>| field.map_or("-".into(), |it| it.outcome.to_string());
    let rows = stored.fields.iter().enumerate().map(|(index, field)| {
        let read = read.and_then(|it| it.fields.get(index));
        let cells = [field.sent.to_string(), outcome(Some(field)), outcome(read)];
        let path = [field.path.clone()].into_iter();
        path.chain(cells.map(shorten)).collect()
    });
    table(
        &["FIELD", "SENT", "STORED", "READ BACK"],
        rows.collect(),
        "",
    )
}

fn verdict(step: &str, stage: &Stage) -> String {
    let what = match stage.verdict {
        Verdict::Passed => "succeeds",
        Verdict::Uncovered => "succeeds, and no rule inspects it",
        Verdict::Blocked => "is blocked",
        Verdict::Quarantined => "succeeds, and the record is quarantined",
        Verdict::Held => "is held, and the client retries",
        Verdict::Withheld => "passes over the record",
        Verdict::Denied => "is denied",
    };
    let why = stage.reason.as_ref().map(|it| format!(": {it}"));
    let mut text = line(&format!("The {step} {what}{}.", why.unwrap_or_default()));
    if !stage.unread.is_empty() {
        let reasons = stage.unread.join(", ");
        text += &line(&format!("Part of the record passes unread: {reasons}."));
    }
    text
}
