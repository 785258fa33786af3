//! What a test expects of a write or a read, and whether that happened.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fmt;

use serde::Deserialize;
use serde_json::Value;
use topicveil_engine::{UnreadReason, prefixes};
use topicveil_rules::{Action, Direction};

use crate::fields::{is_empty, split_path};
use crate::simulation::Finding;
use crate::{Field, FieldOutcome, Stage, Verdict};

/// Of a record's fields, in a message.
const MAX_LISTED: usize = 30;
const AS_UNREADABLE: &str = "AsUnreadable";

pub(super) struct Expectation {
    /// `Passed` if it is about fields.
    verdict: Verdict,
    /// The verdict is to be for want of reading the record, and not for what is in it.
    is_unreadable: bool,
    fields: Vec<(String, Expected)>,
    unread: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Expected {
    Clear,
    Encrypted,
    Masked,
    Changed,
    EncryptedWith(String),
    Equals(Value),
}

fn verdicts(direction: Direction) -> &'static [Verdict] {
    use Verdict::*;
    match direction {
        Direction::Produce => &[Blocked, Quarantined, Held, Uncovered],
        Direction::Fetch => &[Withheld, Denied, Held],
    }
}

fn name(verdict: Verdict) -> String {
    format!("{verdict:?}").to_ascii_lowercase()
}

fn is_unreadable(stage: &Stage) -> bool {
    let stops =
        |it: &&Finding| !it.dry_run && matches!(it.action, Action::Block | Action::Quarantine);
    let mut stopping = stage.findings.iter().filter(stops).peekable();
    stopping.peek().is_some() && stopping.all(|it| it.message.starts_with(prefixes::UNREADABLE))
}

impl Expectation {
    pub fn parse(
        direction: Direction,
        written: Value,
        unread: Vec<String>,
    ) -> Result<Self, String> {
        let reasons = Vec::from_iter(UnreadReason::ALL.iter().map(|it| it.name()));
        if let Some(unknown) = unread.iter().find(|it| !reasons.contains(&it.as_str())) {
            let reasons = reasons.join(", ");
            return Err(format!(
                "`unread` has {unknown:?}, which is none of {reasons}"
            ));
        }
        let mut verdicts = verdicts(direction).iter().copied();
        let shortened = written
            .as_str()
            .and_then(|it| it.strip_suffix(AS_UNREADABLE));
        let (is_unreadable, written) = (
            shortened.is_some(),
            shortened.map(Value::from).unwrap_or(written),
        );
        let (verdict, fields) = match written {
            Value::Object(members) if !members.is_empty() => (Verdict::Passed, members),
            other => {
                let names = Vec::from_iter(verdicts.clone().map(name)).join(", ");
                let verdict = verdicts
                    .find(|&it| other == name(it))
                    .ok_or_else(|| format!("give fields with their outcomes, or one of {names}"))?;
                (verdict, Default::default())
            }
        };
        let mut paths = HashSet::new();
        let field = |(path, expected): (String, Value)| {
            if !paths.insert(split_path(&path)) {
                return Err(format!("{path} is given twice"));
            }
            let expected = Expected::deserialize(&expected).map_err(|_| {
                format!(
                    "{path}: write clear, encrypted, masked, changed, {{encryptedWith: KEY}} or {{equals: VALUE}}, and a nested field as a dotted path"
                )
            })?;
            Ok((path, expected))
        };
        Ok(Self {
            verdict,
            is_unreadable,
            fields: fields.into_iter().map(field).collect::<Result<_, _>>()?,
            unread: unread.into_iter().collect(),
        })
    }

    pub fn expects(&self, verdict: Verdict) -> bool {
        self.verdict == verdict
    }

    /// A line for each difference. It is an error to name a field that the record does not have.
    pub fn check(&self, stage: &Stage) -> Result<Vec<String>, String> {
        let has_fields = matches!(stage.verdict, Verdict::Passed | Verdict::Uncovered);
        if !(stage.verdict == self.verdict || (self.expects(Verdict::Passed) && has_fields)) {
            let why = stage.reason.as_ref().map(|it| format!(" ({it})"));
            let (expected, actual) = (name(self.verdict), name(stage.verdict));
            let why = why.unwrap_or_default();
            return Ok(vec![format!(
                "the record is {actual}{why}, and was expected to be {expected}"
            )]);
        }
        if is_unreadable(stage) != self.is_unreadable {
            let (verdict, why) = (
                name(stage.verdict),
                stage.reason.as_deref().unwrap_or_default(),
            );
            return Ok(vec![match self.is_unreadable {
                true => format!("the record is {verdict}, but not because it is unreadable"),
                false => format!(
                    "the record is {verdict} only because it is unreadable ({why}): correct it, or expect {verdict}{AS_UNREADABLE}"
                ),
            }]);
        }
        let mut failures = self.check_fields(&stage.fields)?;
        let unread = BTreeSet::from_iter(stage.unread.iter().map(|&it| it.to_owned()));
        if unread != self.unread {
            let [unread, expected] = [&unread, &self.unread].map(Vec::from_iter);
            failures.push(format!(
                "`unread` is {unread:?}, and was expected to be {expected:?}"
            ));
        }
        Ok(failures)
    }

    /// Each field answers to the longest path that leads to it.
    fn check_fields(&self, fields: &[Field]) -> Result<Vec<String>, String> {
        let paths = self.fields.iter().enumerate();
        let paths: HashMap<_, _> = paths.map(|(at, it)| (split_path(&it.0), at)).collect();
        let mut governed = vec![None::<Vec<&Field>>; self.fields.len()];
        for field in fields {
            let lengths = (1..=field.names.len()).rev();
            let leading = lengths.filter_map(|length| paths.get(&field.names[..length]));
            for (rank, &at) in leading.enumerate() {
                let own = governed[at].get_or_insert_default();
                own.extend((rank == 0).then_some(field));
            }
        }
        let mut failures = Vec::new();
        for ((path, expected), governed) in self.fields.iter().zip(governed) {
            let Some(mut governed) = governed else {
                let known = BTreeSet::from_iter(fields.iter().map(|it| it.path.as_str()));
                let known = Vec::from_iter(known.into_iter().take(MAX_LISTED)).join(", ");
                return Err(format!("the record has no field {path}: it has {known}"));
            };
            if governed.is_empty() {
                return Err(format!(
                    "{path} checks nothing, as longer paths name every field below it"
                ));
            }
            // No rule acts on a null, which therefore counts only where there is nothing else.
            if governed.iter().any(|it| !is_empty(&it.sent)) {
                governed.retain(|it| !is_empty(&it.sent));
            }
            let unmet = governed.iter().filter(|it| !expected.is_met_by(it));
            failures.extend(unmet.map(|Field { path, outcome, .. }| {
                format!("{path} is {outcome}, and was expected to be {expected}")
            }));
        }
        Ok(failures)
    }
}

impl Expected {
    fn is_met_by(&self, field: &Field) -> bool {
        use FieldOutcome as Actual;
        match (self, &field.outcome) {
            (Self::Clear, Actual::Clear)
            | (Self::Encrypted, Actual::Encrypted { .. })
            | (Self::Masked, Actual::Masked { .. })
            | (Self::Changed, Actual::Changed { .. }) => true,
            (Self::EncryptedWith(expected), Actual::Encrypted { key }) => expected == key,
            (Self::Equals(expected), Actual::Clear) => *expected == field.sent,
            (Self::Equals(expected), Actual::Masked { value } | Actual::Changed { value }) => {
                expected == value
            }
            _ => false,
        }
    }
}

impl fmt::Display for Expected {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Clear => formatter.write_str("clear"),
            Self::Encrypted => formatter.write_str("encrypted"),
            Self::Masked => formatter.write_str("masked"),
            Self::Changed => formatter.write_str("changed"),
            Self::EncryptedWith(key) => write!(formatter, "encrypted with {key}"),
            Self::Equals(value) => write!(formatter, "{value}"),
        }
    }
}
