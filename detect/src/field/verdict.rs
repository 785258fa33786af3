//! Decides what each field holds.

use foldhash::HashMap;

use super::neighbours::{Context, Neighbours};
use super::profile::{Field, Found};
use super::vocabulary::Holds;
use crate::{Detector, Detectors};
use Confidence::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Confidence {
    /// The values or the neighbours suggest it, and little confirms it.
    Low,
    /// The name or the values show it.
    Medium,
    /// The name and the values agree, or the values prove it.
    High,
}

impl Confidence {
    pub fn name(self) -> &'static str {
        match self {
            Low => "low",
            Medium => "medium",
            High => "high",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub detector: Detector,
    pub confidence: Confidence,
    /// Holding it is the field's job, so even values that a detector would miss are personal.
    pub is_whole_field: bool,
    /// Passwords or card codes as people type them, or dates of birth, beside what identifies the person.
    /// That is sure enough for a mask, which cannot be undone.
    pub is_safe_to_mask: bool,
}

/// What each of the fields of one topic or file holds, in the order of [`Detector`].
pub fn judge(wanted: Detectors, source: &str, fields: &[&Field]) -> Vec<Vec<Verdict>> {
    let alone = Context::of_source(source);
    let mut source = alone.source;
    let mut objects: HashMap<&str, Neighbours> = HashMap::default();
    for field in fields {
        let sure = field.verdicts(&alone);
        source.add(field, &sure);
        objects.entry(field.parent()).or_default().add(field, &sure);
    }
    let judge = |field: &&Field| {
        let siblings = objects.get(field.parent()).copied().unwrap_or_default();
        let mut verdicts = field.verdicts(&Context {
            siblings,
            source,
            ..alone
        });
        verdicts.retain(|verdict| wanted.contains(verdict.detector));
        verdicts
    };
    fields.iter().map(judge).collect()
}

impl Field {
    fn verdicts(&self, context: &Context) -> Vec<Verdict> {
        let counts = &self.counts;
        let share_found_whole = |detector| {
            counts
                .found
                .get(&detector)
                .map_or(0.0, |it| counts.share(it.whole))
        };
        let named = (self.meaning.claim).and_then(|claim| self.by_name(claim, context));
        let whole = named.or_else(|| self.by_all_values(context));
        // Streets are named after people, and a login or a password may be a name.
        let is_explained = |detector| {
            whole.is_some_and(|(kind, _)| {
                detector == kind || detector == Detector::Person && kind != Detector::Sensitive
            })
        };
        // Any nine digits may be an SSN, so under `bsn` only its grouping makes one.
        let is_another_country_s = |detector: Detector, found: &Found| {
            let is_national_id = whole.is_some_and(|(kind, _)| kind == Detector::GovernmentId);
            is_national_id && detector == Detector::UsSsn && found.grouped == 0
        };
        let matched = counts.found.iter().filter(|&(&detector, found)| {
            !is_explained(detector) && !is_another_country_s(detector, found)
        });
        let mut verdicts: Vec<_> = matched
            .filter_map(|(&detector, found)| {
                Some(Verdict {
                    detector,
                    confidence: self.by_matches(detector, found, context)?,
                    is_whole_field: share_found_whole(detector) > 0.5
                        || found.labelled > 0 && !self.has_varying_name,
                    is_safe_to_mask: false,
                })
            })
            .collect();
        // `username` may hold email addresses, and `tax_id` what one country's detector knows.
        let is_known_better = verdicts
            .iter()
            .any(|it| share_found_whole(it.detector) >= 0.8 && it.detector != Detector::Person);
        if let Some((detector, confidence)) = whole.filter(|_| !is_known_better) {
            let is_proved = detector != Detector::Person
                && confidence > Low
                && share_found_whole(detector) > 0.5;
            verdicts.push(Verdict {
                detector,
                confidence: if is_proved { High } else { confidence },
                is_whole_field: true,
                is_safe_to_mask: named.is_some_and(|(_, it)| it == High)
                    && context.source.identify_somebody
                    && self.is_as_typed(),
            });
        }
        verdicts.sort_unstable_by_key(|verdict| verdict.detector);
        verdicts
    }

    /// Whether it holds the very password, card code or date that somebody gave.
    fn is_as_typed(&self) -> bool {
        let counts = &self.counts;
        let is_the_secret = self.meaning.head.holds() == self.meaning.holds()
            && !self.hints.is_derived
            && counts.untyped == 0;
        match self.meaning.holds() {
            // Values of one length were made by a program: short hashes, or a queue's tickets.
            Some(Holds::Password) => {
                is_the_secret && (counts.values == 1 || counts.has_other_lengths)
            }
            Some(Holds::CardCode) => is_the_secret,
            holds => holds == Some(Holds::BirthDate),
        }
    }
}
