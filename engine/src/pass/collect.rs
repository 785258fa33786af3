//! Decodes, for a condition, the values at the paths that it names.

use serde_json::Value as Json;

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
        let typed =
            (value.content == Content::Json).then(|| serde_json::from_slice(value.text).ok());
        match place.node(&mut collected.tree) {
            Some(node @ Json::Null) => {
                *node = typed
                    .flatten()
                    .unwrap_or_else(|| String::from_utf8_lossy(value.text).into())
            }
            // The field came twice, and consumers differ on which counts.
            _ => collected.is_doubtful = true,
        }
        Ok(())
    }
}
