//! A rule's `record`, `tag`, `field` and `pointer`, as one list of steps.

use topicveil_rules::{Part, Rule};

use super::RuleError;
use crate::schema::Label;

#[derive(Clone, PartialEq, Eq)]
pub(crate) enum Segment {
    Name(String),
    /// `*`
    AnyName,
    /// `**`
    AnyDepth,
    /// The schema gives this place a record name or a tag.
    Marked(Label),
    /// A pointer starts at the selected field, whose text must be JSON.
    FieldJson,
    /// A pointer starts at the top of the payload.
    RootJson,
    /// A pointer's token: a name or an array index.
    Token(String),
}

pub(crate) struct Path {
    pub segments: Vec<Segment>,
    pub record: Option<String>,
    /// What findings print, if the rule spells out its whole path.
    pub literal: Option<String>,
    pub has_pointer: bool,
    /// False if the rule means "every value in here".
    pub names_one_value: bool,
}

impl Path {
    pub fn new(rule: &Rule) -> Result<Self, RuleError> {
        let mut segments = Vec::new();
        let marks = [
            rule.record.clone().map(Label::Record),
            rule.tag.clone().map(Label::Tag),
        ];
        for mark in marks.into_iter().flatten() {
            segments.extend([Segment::AnyDepth, Segment::Marked(mark)]);
        }
        if let Some(field) = &rule.field {
            let parsed = if rule.part == Part::Headers {
                header(field)
            } else {
                dotted(field)
            };
            segments.extend(parsed.map_err(|problem| RuleError::new("field", problem))?);
        }
        let selects_field = rule.field.is_some() || rule.tag.is_some();
        let mut names_one_value = selects_field || rule.pointer.is_some();
        let is_wild = |segment: &Segment| matches!(segment, Segment::AnyName | Segment::AnyDepth);
        let after_record = if rule.record.is_some() { 2 } else { 0 };
        let is_literal = names_one_value && !segments[after_record..].iter().any(is_wild);
        let pointer = rule.pointer.as_deref().unwrap_or("");
        let tokens = tokens(pointer).map_err(|problem| RuleError::new("pointer", problem))?;
        let has_pointer = !tokens.is_empty();
        if has_pointer {
            segments.push(if selects_field {
                Segment::FieldJson
            } else {
                Segment::RootJson
            });
            segments.extend(tokens);
        }
        while segments.pop_if(|last| *last == Segment::AnyDepth).is_some() {
            names_one_value = false;
        }
        let literal = is_literal.then(|| [rule.field.as_deref().unwrap_or(""), pointer].concat());
        Ok(Self {
            segments,
            record: rule.record.clone(),
            literal,
            has_pointer,
            names_one_value,
        })
    }

    /// Every value at or below these names.
    pub fn of_names(names: &[String]) -> Self {
        Self {
            segments: names.iter().cloned().map(Segment::Name).collect(),
            record: None,
            literal: None,
            has_pointer: false,
            names_one_value: true,
        }
    }

    /// Whether the rule can match only inside a payload that has fields.
    pub fn needs_fields(&self) -> bool {
        !self.segments.is_empty()
    }

    /// Whether the rule cannot match a lone string, not even one that holds JSON.
    pub fn needs_names(&self) -> bool {
        self.segments
            .first()
            .is_some_and(|first| *first != Segment::RootJson)
    }

    /// Whether the rule can match a member of this name at the top, or point into its text.
    pub fn may_end_at(&self, name: &str) -> bool {
        let field = self
            .segments
            .iter()
            .take_while(|it| **it != Segment::FieldJson);
        let mut steps = field.filter(|it| **it != Segment::AnyDepth);
        match (steps.next(), steps.next()) {
            (Some(Segment::Name(own)), None) => own == name,
            (only, None) => only == Some(&Segment::AnyName),
            _ => false,
        }
    }

    pub fn needs_schema(&self) -> bool {
        self.marks().next().is_some()
    }

    pub fn has_tag(&self) -> bool {
        self.marks().any(|mark| matches!(mark, Label::Tag(_)))
    }

    /// The record name and tag that a schema must have for the rule to apply.
    pub fn marks(&self) -> impl Iterator<Item = &Label> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Marked(label) => Some(label),
            _ => None,
        })
    }

    /// Whether the rule itself contains this name, which then is no secret.
    pub fn spells(&self, name: &[u8]) -> bool {
        self.names().any(|own| own.as_bytes() == name)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.segments.iter().filter_map(|segment| match segment {
            Segment::Name(name) | Segment::Token(name) => Some(name.as_str()),
            _ => None,
        })
    }

    pub fn may_start_with(&self, field: &str) -> bool {
        match &self.segments[..] {
            [Segment::Name(name), ..] | [Segment::RootJson, Segment::Token(name), ..] => {
                name == field || field.split('.').next() == Some(name)
            }
            _ => true,
        }
    }
}

/// Appends a name as `field` would spell it.
pub(crate) fn push_escaped(name: &str, out: &mut String) {
    for character in name.chars() {
        if ESCAPED.contains(character) {
            out.push('\\');
        }
        out.push(character);
    }
}

const ESCAPED: &str = ".*\\[]/$, ";
const PARTIAL_WILDCARD: &str =
    "`*` and `**` stand for whole names, as in `a.*.b`; write `\\*` for a star in a name";

/// Dots are common in header names and mean nothing there.
fn header(field: &str) -> Result<Vec<Segment>, String> {
    match field {
        "*" | "**" => Ok(vec![Segment::AnyName]),
        _ if field.contains('*') => Err("give one header's exact name, or `*` for all".into()),
        _ => Ok(vec![Segment::Name(field.into())]),
    }
}

fn dotted(field: &str) -> Result<Vec<Segment>, String> {
    if field.starts_with('/') {
        return Err("this is a JSON pointer: put it in `pointer`, or write `a.b`".into());
    }
    if field.starts_with("$.") {
        return Err("this is JSONPath: leave out `$.`".into());
    }
    let mut segments = Vec::new();
    let mut characters = field.chars();
    let (mut name, mut stars) = (String::new(), 0);
    loop {
        match characters.next() {
            Some('\\') => match characters.next() {
                Some(escaped) if ESCAPED.contains(escaped) => name.push(escaped),
                _ => return Err(format!("`\\` must be followed by one of `{ESCAPED}`")),
            },
            Some('*') => stars += 1,
            Some('[' | ']') => {
                return Err(
                    "arrays are passed through, so write `cards.number` with no brackets; \
                    use `pointer` for one element, or `\\[` for a bracket in a name"
                        .into(),
                );
            }
            Some(',') => {
                return Err(
                    "a rule has one path: write a rule for each, or `\\,` for a comma \
                    in a name"
                        .into(),
                );
            }
            end @ (Some('.') | None) => {
                segments.push(match (stars, name.is_empty()) {
                    (0, false) => Segment::Name(std::mem::take(&mut name)),
                    (0, true) => {
                        return Err(
                            "a name is missing beside a dot; write `\\.` for a dot in a \
                            name"
                                .into(),
                        );
                    }
                    (1, true) => Segment::AnyName,
                    (2, true) => Segment::AnyDepth,
                    _ => return Err(PARTIAL_WILDCARD.into()),
                });
                stars = 0;
                if end.is_none() {
                    return Ok(segments);
                }
            }
            Some(character) => name.push(character),
        }
    }
}

fn tokens(pointer: &str) -> Result<Vec<Segment>, String> {
    if !pointer.is_empty() && !pointer.starts_with('/') {
        return Err("a JSON pointer starts with `/`, as in `/user/ssn`".into());
    }
    let token = |text: &str| {
        if text
            .split('~')
            .skip(1)
            .any(|rest| !rest.starts_with(['0', '1']))
        {
            return Err("in a JSON pointer, write `~0` for `~` and `~1` for `/`".into());
        }
        if matches!(text, "*" | "**") {
            return Err("a JSON pointer has no wildcards: use `field`, as in `users.*.ssn`".into());
        }
        Ok(Segment::Token(text.replace("~1", "/").replace("~0", "~")))
    };
    pointer.split('/').skip(1).map(token).collect()
}
