//! Decodes, for a condition, the values at the paths that it names.

use serde_json::Value as Json;

use super::value::DECIMAL;
use super::{Pass, Place, Value, Walked};
use crate::crypto::{Content, Envelope};

pub(super) const MAX_COLLECTED: usize = 10_000;

#[derive(Default)]
pub(crate) struct Collected {
    pub tree: Json,
    /// A consumer might see other values than these, so no conclusion may be drawn from them.
    pub is_doubtful: bool,
    pub count: usize,
}

impl<'a> Pass<'a> {
    pub(super) fn collect(&mut self, place: &Place<'_, 'a>, value: &Value) -> Walked {
        let is_hidden = Envelope::parse(value.stored).is_some()
            || (value.too_narrow.is_some() && self.carrier(place, value).is_some());
        let collected = &mut self.work.collected;
        collected.count += 1;
        collected.is_doubtful |= is_hidden || collected.count > MAX_COLLECTED;
        if collected.is_doubtful {
            return Ok(());
        }
        match place.node(&mut collected.tree) {
            Some(node @ Json::Null) => *node = as_json(value),
            // The field came twice, and consumers differ on which counts.
            _ => collected.is_doubtful = true,
        }
        Ok(())
    }
}

/// A decimal is a number if one can hold it. Bytes that are not text, such as a UUID's, are in hex.
fn as_json(value: &Value) -> Json {
    let Ok(text) = str::from_utf8(value.text) else {
        return value
            .text
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect::<String>()
            .into();
    };
    let typed = match text.split_once('.') {
        _ if value.content == Content::Json => serde_json::from_str(text).ok(),
        _ if value.too_narrow != Some(DECIMAL) => None,
        Some((_, fraction)) if fraction.bytes().any(|digit| digit != b'0') => {
            serde_json::from_str(text.trim_end_matches('0'))
                .ok()
                .filter(|it: &Json| *it.to_string() == *text.trim_end_matches('0'))
        }
        split => serde_json::from_str(split.map_or(text, |it| it.0))
            .ok()
            .filter(|it: &Json| !it.is_f64()),
    };
    typed.unwrap_or_else(|| text.into())
}
