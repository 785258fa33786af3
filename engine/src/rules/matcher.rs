//! A rule's `type`: whether a value counts.

use regex::bytes::{Regex, RegexBuilder};
use topicveil_detect::{Detectors, Span, is_proper_name};
use topicveil_rules::{Detector, MatchType, Rule};

use super::RuleError;
use crate::crypto::text_envelopes;
use crate::prefixes;

const MAX_COMPILED_REGEX_BYTES: usize = 4 << 20;

pub(crate) enum Matcher {
    Always,
    Pattern { whole: Regex, message: String },
    ProperName,
    Detect(Detectors),
}

impl Matcher {
    pub fn new(rule: &Rule) -> Result<Self, RuleError> {
        Ok(match rule.match_type {
            MatchType::Always => Self::Always,
            MatchType::ProperNameMatch => Self::ProperName,
            MatchType::Detect if rule.detectors.is_empty() => {
                Self::Detect(Detectors::new(Detector::DEFAULT))
            }
            MatchType::Detect => Self::Detect(Detectors::new(&rule.detectors)),
            MatchType::PatternMatch => {
                let pattern = rule.regex.as_deref().unwrap_or_default();
                // Alone first, or `a)|(b` would break out of the anchors.
                compile(pattern)?;
                // The line break ends a trailing `(?x)` comment, and is otherwise ignored.
                let whole = compile(&format!("\\A(?:{pattern}(?x)\n)\\z"))?;
                Self::Pattern {
                    whole,
                    message: format!("{} \"{pattern}\"", prefixes::PATTERN),
                }
            }
        })
    }

    /// For `detect`, also leaves what was found in `spans`.
    pub fn matches(&self, text: &[u8], name: &[u8], spans: &mut Vec<Span>) -> bool {
        spans.clear();
        match self {
            Self::Always => true,
            Self::ProperName => is_proper_name(text),
            Self::Pattern { whole, .. } => {
                // Consumers show a replacement character for a stray byte, and `.` must match that.
                whole.is_match(text)
                    || (str::from_utf8(text).is_err()
                        && whole.is_match(String::from_utf8_lossy(text).as_bytes()))
            }
            Self::Detect(detectors) => {
                let name = str::from_utf8(crate::crypto::hashed_part(name)).ok();
                detectors.find(text, name.filter(|name| !name.is_empty()), spans);
                if !spans.is_empty() {
                    drop_spans_in_envelopes(text, spans);
                }
                !spans.is_empty()
            }
        }
    }

    /// What a finding says. For `detect`, the detector's name follows.
    pub fn message(&self) -> &str {
        match self {
            Self::Always => prefixes::DECLARED,
            Self::Pattern { message, .. } => message,
            Self::ProperName => prefixes::PROPER_NAME,
            Self::Detect(_) => prefixes::DETECTED,
        }
    }
}

/// Base64 can spell anything by chance, and masking part of an envelope would destroy it.
fn drop_spans_in_envelopes(text: &[u8], spans: &mut Vec<Span>) {
    spans.sort_unstable_by_key(|span| span.start);
    let mut envelopes = text_envelopes(text).peekable();
    spans.retain(|span| {
        while envelopes
            .next_if(|envelope| envelope.end <= span.start)
            .is_some()
        {}
        !envelopes
            .peek()
            .is_some_and(|next| next.start <= span.start && span.end <= next.end)
    });
}

fn compile(pattern: &str) -> Result<Regex, RuleError> {
    RegexBuilder::new(pattern)
        .size_limit(MAX_COMPILED_REGEX_BYTES)
        .build()
        .map_err(|error| {
            let problem = match error {
                regex::Error::CompiledTooBig(_) => {
                    "the regular expression is too large: use smaller \
                repeat counts, or ASCII classes such as `[0-9]`"
                        .into()
                }
                other => {
                    let text = other.to_string();
                    let cause = text
                        .lines()
                        .last()
                        .unwrap_or_default()
                        .trim_start_matches("error: ");
                    format!("{pattern:?} is not a valid regular expression: {cause}")
                }
            };
            RuleError::new("regex", problem)
        })
}
