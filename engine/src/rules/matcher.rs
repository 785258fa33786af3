//! A rule's `type`: whether a value counts.

use std::borrow::Cow;

use topicveil_detect::{Detectors, Span, is_proper_name, telling_name};
use topicveil_rules::{Detector, MatchType, Rule};

use super::RuleError;
use crate::actions::{CompiledMask, pseudonymize};
use crate::crypto::{hashed_part, text_envelopes};
use crate::prefixes;
use crate::regexp::Regexp;
use crate::walk::{Place, Step};

pub(crate) enum Matcher {
    Always,
    Pattern {
        whole: Regexp,
        message: String,
    },
    ProperName,
    /// With the rule's mask, if it names a kind that a field's name alone can show.
    Detect(Detectors, Option<Box<CompiledMask>>),
}

impl Matcher {
    pub fn new(rule: &Rule) -> Result<Self, RuleError> {
        Ok(match rule.match_type {
            MatchType::Always => Self::Always,
            MatchType::ProperNameMatch => Self::ProperName,
            MatchType::Detect if rule.detectors.is_empty() => {
                Self::Detect(Detectors::new(Detector::DEFAULT), None)
            }
            MatchType::Detect => {
                let goes_by_name = rule.detectors.iter().any(|it| !it.is_original());
                let mask = goes_by_name.then(|| Box::new(CompiledMask::new(rule.mask.as_ref())));
                Self::Detect(Detectors::new(&rule.detectors), mask)
            }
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
    pub fn matches<S: Copy>(&self, text: &[u8], place: &Place<S>, spans: &mut Vec<Span>) -> bool {
        spans.clear();
        match self {
            Self::Always => true,
            Self::ProperName => is_proper_name(text),
            Self::Pattern { whole, .. } => whole.is_match(text),
            Self::Detect(detectors, mask) => {
                let name = name_for_detectors(place);
                let name = str::from_utf8(&name).ok();
                detectors.find(text, name.filter(|name| !name.is_empty()), spans);
                if !spans.is_empty() && pseudonymize::split_marked(text).is_some() {
                    spans.clear();
                } else if !spans.is_empty() {
                    drop_spans_in_envelopes(text, spans);
                }
                // A `password` keeps its name once it is masked.
                if let Some(mask) = mask {
                    spans.retain(|it| {
                        it.detector.is_original() || !mask.wrote_span(&text[it.start..it.end])
                    });
                }
                !spans.is_empty()
            }
        }
    }

    pub fn looks_for(&self, kind: Detector) -> bool {
        matches!(self, Self::Detect(detectors, _) if detectors.contains(kind))
    }

    /// Whether it is all that is left of a value that was masked for its field's name.
    pub fn is_mask_of_named_field(&self, text: &[u8]) -> bool {
        matches!(self, Self::Detect(_, Some(mask)) if mask.wrote_span(text))
    }

    /// What a finding says. For `detect`, the detector's name follows.
    pub fn message(&self) -> &str {
        match self {
            Self::Always => prefixes::DECLARED,
            Self::Pattern { message, .. } => message,
            Self::ProperName => prefixes::PROPER_NAME,
            Self::Detect(..) => prefixes::DETECTED,
        }
    }
}

/// A value's own name, or its parent's too if that says more, as in `card.number`.
#[inline]
pub(crate) fn name_for_detectors<'a, S: Copy>(place: &'a Place<S>) -> Cow<'a, [u8]> {
    let name = hashed_part(place.name);
    if place.depth < 2 {
        return name.into();
    }
    let steps = place.ancestry().filter_map(|place| match place.step {
        Step::Field(name) | Step::MapKey(name) | Step::FreeKey(name) | Step::HeaderName(name) => {
            Some(name)
        }
        Step::Index(_) => Some(&b""[..]),
        _ => None,
    });
    telling_name(name, steps.skip_while(|it| it.is_empty()).skip(1))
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
