//! A rule's `type`: whether a value counts.

use topicveil_detect::{Detectors, Span, is_proper_name};
use topicveil_rules::{Detector, MatchType, Rule};

use super::RuleError;
use crate::actions::pseudonymize;
use crate::crypto::text_envelopes;
use crate::prefixes;
use crate::regexp::Regexp;

pub(crate) enum Matcher {
    Always,
    Pattern { whole: Regexp, message: String },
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
                let whole = Regexp::whole(pattern)
                    .map_err(|error| RuleError::new("regex", error.to_string()))?;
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
            Self::Pattern { whole, .. } => whole.is_match(text),
            Self::Detect(detectors) => {
                let name = str::from_utf8(crate::crypto::hashed_part(name)).ok();
                detectors.find(text, name.filter(|name| !name.is_empty()), spans);
                if !spans.is_empty() && pseudonymize::split_marked(text).is_some() {
                    spans.clear();
                } else if !spans.is_empty() {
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
