//! The page for an auditor. It needs nothing else, has no script, and prints.

use topicveil_rules::{MatchType, Part};

use super::sections::Section;
use super::{NamedRule, Verdict, Verification};
use crate::page::{escape, head};

const NUMBERS: [&str; 5] = [
    "PARTITION",
    "RECORDS",
    "PLAINTEXT",
    "UNREAD",
    "LAST IN CLEAR",
];

const TERMS: &str = "A record has <b>plaintext</b> if a rule or a detector matches a value in it that is neither \
    encrypted nor that rule's mask. It is <b>unread</b> if some part of it could not be judged. \
    Nothing was decrypted, and this page holds no value from any record.";
const OF_TOPICS: &str = "Every record that the brokers serve within the offsets above was read, those of open and \
    aborted transactions too. Records written later were not. Nor were backups, mirrors, and deleted records \
    that a broker has yet to remove from its disk.";
const OF_FILES: &str = "Every record of the files above was read. Hidden files, the names of files and folders, \
    and a file's own metadata were not.";
const ONLY_RULES: &str =
    "Only what the rules name was looked for. Personal data in other fields would not show.";
const BY_FORM: &str = "No list of keys was given, so a value with the form of a Topicveil envelope counts as encrypted.";
const BY_KEY: &str =
    "A value counts as encrypted if it is a Topicveil envelope that names a known key.";

impl Verification {
    pub fn to_html(&self) -> String {
        let head = head("Topicveil verification", include_str!("page.css"));
        let result = self.result.name();
        let headline = match self.result {
            Verdict::Clean => "No plaintext was found, and no record went unread",
            Verdict::Unread => "Not proved: no plaintext was found, but some data went unread",
            Verdict::Plaintext => "Plaintext was found",
            Verdict::Incomplete => "Not proved: the reading did not finish",
        };
        let summary = self.summary();
        let mut page =
            format!(r#"{head}<p class="result {result}"><b>{headline}</b>{summary}</p>"#);
        for warning in &self.warnings {
            page += &format!(r#"<p class="warning">Warning: {}</p>"#, escape(warning));
        }
        page += &self.facts();
        let mut sections = self.sections();
        sections.extend(self.rules());
        page.extend(sections.iter().map(table));
        let method = [
            Some(TERMS),
            Some(if self.files.is_empty() {
                OF_TOPICS
            } else {
                OF_FILES
            }),
            Some(if self.scope.knows_keys {
                BY_KEY
            } else {
                BY_FORM
            }),
            self.scope.detectors.is_empty().then_some(ONLY_RULES),
        ];
        page += "<h2>Method and limits</h2><ul>";
        page.extend(method.iter().flatten().map(|it| format!("<li>{it}\n")));
        page + "</ul></html>\n"
    }

    fn facts(&self) -> String {
        let [started, finished] = [self.started, self.finished].map(|it| it.strftime("%F %T"));
        let detectors: Vec<_> = self.scope.detectors.iter().map(|it| it.name()).collect();
        let facts = [
            ("Read", format!("{started} to {finished} UTC")),
            ("Brokers", self.scope.brokers.join(", ")),
            ("Rules from", self.scope.rules_from.clone()),
            ("Detectors", detectors.join(", ")),
            ("Program", format!("topicveil {}", self.version)),
        ];
        let known = facts.iter().filter(|(_, value)| !value.is_empty());
        let items = known.map(|(name, value)| format!("<dt>{name}<dd>{}", escape(value)));
        format!("<dl>{}</dl>\n", items.collect::<String>())
    }

    fn rules(&self) -> Option<Section> {
        let rows: Vec<_> = self.scope.rules.iter().map(rule_row).collect();
        (!rows.is_empty()).then(|| Section {
            title: "Rules that the records were checked against",
            headings: vec!["RULE", "TOPICS", "LOOKS AT", "MATCHES", "ACTION"],
            rows,
        })
    }
}

fn rule_row(NamedRule { name, topics, rule }: &NamedRule) -> Vec<String> {
    let labelled = |label: &str, text: &Option<String>| Some(format!("{label} {}", text.as_ref()?));
    let place = [
        (rule.part != Part::Value).then(|| rule.part.to_string()),
        labelled("field", &rule.field),
        labelled("pointer", &rule.pointer),
        labelled("tag", &rule.tag),
        labelled("of", &rule.record),
    ];
    let place: Vec<_> = place.into_iter().flatten().collect();
    let detectors: Vec<_> = rule.detectors.iter().map(|it| it.name()).collect();
    let test = match rule.match_type {
        MatchType::Always => "any value".into(),
        _ if !detectors.is_empty() => detectors.join(", "),
        other => rule.regex.clone().unwrap_or(other.name().into()),
    };
    let or = |text: String, otherwise: &str| {
        if text.is_empty() {
            otherwise.into()
        } else {
            text
        }
    };
    vec![
        name.clone(),
        or(topics.join(", "), "all"),
        or(place.join(" "), "every value"),
        test + &labelled(", when", &rule.when).unwrap_or_default(),
        rule.action.to_string(),
    ]
}

fn table(
    Section {
        title,
        headings,
        rows,
    }: &Section,
) -> String {
    let class = |heading: &str| {
        if NUMBERS.contains(&heading) {
            "number"
        } else {
            "text"
        }
    };
    let mut html = format!("<h2>{title}</h2><div><table><thead><tr>");
    html.extend((headings.iter()).map(|it| format!(r#"<th class="{}">{it}"#, class(it))));
    html += "<tbody>\n";
    for row in rows {
        html += "<tr>";
        for (cell, &heading) in row.iter().zip(headings) {
            let text = escape(cell);
            let class = if heading == "RESULT" {
                &text
            } else {
                class(heading)
            };
            html += &format!(r#"<td class="{class}">{text}"#);
        }
        html.push('\n');
    }
    html + "</table></div>"
}
