//! A field that holds PII: the verdicts on it, with the counts behind them.

use topicveil_detect::field::{Confidence, Verdict};
use topicveil_rules::Detector;

use super::inventory::{Field, Kind};

pub(super) struct Finding<'a> {
    pub field: &'a Field,
    /// PII was found in the keys that lead to it.
    pub has_pii_in_name: bool,
    /// Never empty.
    pub verdicts: Vec<(Verdict, &'a Kind)>,
}

impl<'a> Finding<'a> {
    pub fn new(field: &'a Field, of_values: Vec<Verdict>, of_names: Vec<Verdict>) -> Option<Self> {
        // A verdict has no counts once its records are gone from the topic.
        let counted = |verdicts: Vec<Verdict>| {
            (verdicts.into_iter()).filter_map(|verdict| Some((verdict, field.kind(&verdict)?)))
        };
        let mut verdicts: Vec<_> = counted(of_names).collect();
        let has_pii_in_name = !verdicts.is_empty();
        verdicts.extend(counted(of_values));
        verdicts.sort_by_key(|(it, _)| (it.detector, std::cmp::Reverse(it.confidence)));
        verdicts.dedup_by_key(|(it, _)| it.detector);
        (!verdicts.is_empty()).then_some(Self {
            field,
            has_pii_in_name,
            verdicts,
        })
    }

    pub fn kinds(&self) -> impl Iterator<Item = (Detector, &'a Kind)> {
        self.verdicts.iter().map(|(it, kind)| (it.detector, *kind))
    }

    /// Whether holding PII is this field's job, so that even values the detectors miss are PII.
    pub fn is_dedicated(&self) -> bool {
        let is_doubtful = self.is_doubtful();
        // A doubtful verdict on the whole field does not widen a sure one on some values.
        (self.verdicts.iter())
            .any(|(it, _)| it.is_whole_field && (is_doubtful || it.confidence > Confidence::Low))
    }

    pub fn is_doubtful(&self) -> bool {
        (self.verdicts.iter()).all(|(it, _)| it.confidence == Confidence::Low)
    }

    pub fn is_safe_to_mask_as(&self, kind: Detector) -> bool {
        (self.verdicts.iter()).any(|(it, _)| it.detector == kind && it.is_safe_to_mask)
    }
}
