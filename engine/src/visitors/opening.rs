//! Which key opens an envelope, and whether this reader has it.

use std::ops::Range;

use super::Context;
use crate::crypto::{Envelope, ReaderKey, SecretRef, SubjectReader};
use crate::need::{Lookup, Need};
use crate::resources::{Access, SubjectAccess};

pub(crate) const DESTROYED: &str = "its key generation has been destroyed";
pub(crate) const UNKNOWN: &str = "its key generation is unknown";
pub(crate) const ALTERED: &str = "it has been altered";

pub(super) struct HeldSubject {
    reader: SubjectReader,
    any_field: bool,
}

pub(super) enum Opening<'a> {
    Ungranted,
    Erased,
    Impossible(&'static str),
    Granted {
        /// None for a person's, which the context holds.
        key: Option<&'a ReaderKey>,
        any_field: bool,
    },
}

impl<'a> Context<'a> {
    #[inline]
    pub(super) fn opening(&mut self, envelope: &Envelope) -> Result<Opening<'a>, Need> {
        let access = match self.resources.generation(&envelope.generation) {
            Lookup::Found(access) => access,
            Lookup::Unknown => return Ok(Opening::Impossible(UNKNOWN)),
            Lookup::Missing | Lookup::Unavailable => {
                return Err(Need::Generation(envelope.generation));
            }
        };
        Ok(match (access, &envelope.secret) {
            (Access::Known, _) | (Access::BySubject, None) => Opening::Ungranted,
            // The secret outlives the generation that the envelope names.
            (_, Some(secret)) => self.subject_opening(envelope, secret)?,
            (Access::Destroyed, None) => Opening::Impossible(DESTROYED),
            (Access::Granted { key, any_field }, None) => Opening::Granted {
                key: Some(key),
                any_field,
            },
        })
    }

    #[inline(never)]
    fn subject_opening(
        &mut self,
        envelope: &Envelope,
        secret: &SecretRef,
    ) -> Result<Opening<'a>, Need> {
        let granted = |any_field| Opening::Granted {
            key: None,
            any_field,
        };
        if let Some(held) = &self.last_subject
            && held.reader.is_for(envelope)
        {
            return Ok(granted(held.any_field));
        }
        Ok(match self.resources.subject_secret(secret) {
            Lookup::Missing | Lookup::Unavailable => return Err(Need::SubjectSecret(*secret)),
            Lookup::Unknown => Opening::Impossible(ALTERED),
            Lookup::Found(SubjectAccess::Known) => Opening::Ungranted,
            Lookup::Found(SubjectAccess::Erased) => Opening::Erased,
            Lookup::Found(SubjectAccess::Granted { secret, any_field }) => {
                self.work.has_used_secret = true;
                let reader = SubjectReader::new(&secret, envelope);
                self.last_subject = reader.map(|reader| HeldSubject { reader, any_field }.into());
                granted(any_field)
            }
        })
    }

    /// With the key that [`Self::opening`] has just granted. Says where in `scratch` the plaintext is.
    #[inline]
    pub(super) fn open(
        &self,
        key: Option<&ReaderKey>,
        envelope: &Envelope,
        stand_in: Option<&[u8]>,
        scratch: &mut Vec<u8>,
    ) -> Option<Range<usize>> {
        match key {
            Some(key) => key.open(envelope, stand_in, scratch),
            None => (self.last_subject.as_ref()?.reader).open(envelope, stand_in, scratch),
        }
    }
}
