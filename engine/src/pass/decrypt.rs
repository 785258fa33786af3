//! Opens envelopes wherever they are, whether or not a rule still names the place.

use super::{Pass, Place, Stop, Target, Value, Walked};
use crate::crypto::{Content, Envelope, mentions_envelope};
use crate::formats::json::{self, Opening};
use crate::{Access, Lookup, Need};

/// JSON in a string in JSON in a string...
const MAX_EMBEDDINGS: usize = 4;

impl<'a> Pass<'a> {
    pub(super) fn decrypt(
        &mut self,
        place: &Place<'_, 'a>,
        value: &Value,
        mut target: Target,
    ) -> Walked {
        if value.too_narrow.is_some()
            && let Some((header, envelope)) = self.carrier(place, value)
        {
            if self.open(place, &envelope, (value.zero, value.content), &mut target)? {
                self.work.headers.remove_carriers(header);
            }
            return Ok(());
        }
        if !value.kind.is_text() {
            return Ok(());
        }
        if let Some(envelope) = Envelope::parse(value.stored) {
            return self
                .open(place, &envelope, (b"", Content::Raw), &mut target)
                .map(drop);
        }
        let may_be_json = matches!(
            json::opening(value.stored),
            Opening::Object | Opening::Array
        );
        if may_be_json && mentions_envelope(value.stored) && place.embeddings() < MAX_EMBEDDINGS {
            let mut text = self.work.take_buffer();
            match self.embedded(place, value.stored, &mut text) {
                Ok(true) => drop(target.write(&text, value.content)),
                Ok(false) | Err(Stop::Malformed(_)) => {}
                Err(need) => return Err(need),
            }
            self.work.keep_buffer(text);
        }
        Ok(())
    }

    /// Puts the plaintext in place if this reader may have it, or `zero` if it is to see a mask.
    fn open(
        &mut self,
        place: &Place,
        envelope: &Envelope,
        zero: (&[u8], Content),
        target: &mut Target,
    ) -> Walked<bool> {
        let problem = match self.resources.generation(&envelope.generation) {
            Lookup::Missing | Lookup::Unavailable => {
                return Err(Need::Generation(envelope.generation).into());
            }
            Lookup::Found(Access::Known) => {
                return Ok(self.resources.masks_ungranted() && target.write(zero.0, zero.1));
            }
            Lookup::Found(Access::Destroyed) => "its key generation has been destroyed",
            Lookup::Unknown => "its key generation is unknown",
            Lookup::Found(Access::Granted {
                any_field: false, ..
            }) if !envelope.belongs_to(self.work.name_hash(place.name)) => {
                "it was written under another field name, which takes an `anyField` grant"
            }
            Lookup::Found(Access::Granted { key, .. }) => {
                let mut scratch = self.work.take_buffer();
                let problem = match key
                    .open(envelope, &mut scratch)
                    .map(|range| &scratch[range])
                {
                    None => Some("it has been altered"),
                    Some(plaintext) if target.write(plaintext, envelope.content) => {
                        self.work.decrypted += 1;
                        self.work.uncovered_more |=
                            mentions_envelope(plaintext) || (place.depth == 0 && self.restores());
                        None
                    }
                    Some(_) => Some("its value does not fit the field's type"),
                };
                self.work.keep_buffer(scratch);
                let Some(problem) = problem else {
                    return Ok(true);
                };
                problem
            }
        };
        self.report_unopened(Some(place), problem);
        Ok(false)
    }
}
