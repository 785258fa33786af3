//! Why a stored value may not be what its writer sent, so that no condition is judged by it.

use std::sync::Arc;

use memchr::memmem;
use topicveil_rules::Part;

use crate::actions::pseudonymize;
use crate::condition::is_encrypted;
use crate::record::Header;
use crate::rules::CompiledRule;
use crate::walk::{Place, Value};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Protection {
    Envelope,
    /// Its place among the topic's masks.
    Mask(usize),
}

impl Protection {
    pub fn of_value<S: Copy>(
        place: &Place<S>,
        value: &Value,
        masks: &[Arc<CompiledRule>],
    ) -> Option<Self> {
        Self::of_part(Part::Value, place, value, masks)
    }

    pub fn of_part<S: Copy>(
        part: Part,
        place: &Place<S>,
        value: &Value,
        masks: &[Arc<CompiledRule>],
    ) -> Option<Self> {
        Self::first_of(masks, part, |rule| {
            let mut names = rule.path.names().filter(|it| !is_on_the_way(place, it));
            let Some(first) = names.next() else {
                return may_have_written(rule, value);
            };
            // The rest of its path may lead into JSON that the string holds.
            let is_inside = |name: &str| {
                name.parse::<usize>().is_ok() || memmem::find(value.text, name.as_bytes()).is_some()
            };
            matches!(value.text.trim_ascii_start(), [b'{' | b'[', ..])
                && is_inside(first)
                && names.all(is_inside)
        })
    }

    pub fn of_empty_container<S: Copy>(
        place: &Place<S>,
        masks: &[Arc<CompiledRule>],
    ) -> Option<Self> {
        Self::first_of(masks, Part::Value, |rule| {
            rule.pseudonym.is_none()
                && rule.is_always()
                && rule.path.names().all(|it| is_on_the_way(place, it))
        })
    }

    pub fn of_header(header: Header, masks: &[Arc<CompiledRule>]) -> Option<Self> {
        if is_encrypted(header) {
            return Some(Self::Envelope);
        }
        let value = Value::opaque(header.value?);
        Self::first_of(masks, Part::Headers, |rule| {
            (!rule.path.needs_fields() || rule.path.spells(header.name))
                && may_have_written(rule, &value)
        })
    }

    fn first_of(
        masks: &[Arc<CompiledRule>],
        part: Part,
        may_be: impl Fn(&CompiledRule) -> bool,
    ) -> Option<Self> {
        let found = masks.iter().position(|it| it.part == part && may_be(it));
        found.map(Self::Mask)
    }

    pub fn mask(self, masks: &[Arc<CompiledRule>]) -> Option<&Arc<CompiledRule>> {
        match self {
            Self::Envelope => None,
            Self::Mask(index) => masks.get(index),
        }
    }
}

fn is_on_the_way<S: Copy>(place: &Place<S>, name: &str) -> bool {
    place.ancestry().any(|it| it.name == name.as_bytes())
}

fn may_have_written(rule: &CompiledRule, value: &Value) -> bool {
    if let Some(pseudonym) = &rule.pseudonym {
        return pseudonymize::has_form(pseudonym.format, value);
    }
    let is_text = value.kind.is_text();
    if rule.masks_spans() && is_text {
        let looks_for = |kind| rule.matcher.looks_for(kind);
        return rule.mask.may_have_written_span(value.text, looks_for)
            || rule.mask.wrote_for_spans(value);
    }
    // A rule that tests every value would otherwise put each zero and each `false` in doubt.
    (is_text || rule.path.needs_fields() || rule.is_always()) && rule.mask.wrote(value)
}
