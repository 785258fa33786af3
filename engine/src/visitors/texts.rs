//! A value as its texts between zero bytes: the keys of its maps, and whatever is stored as its bytes.

use super::payload::Payload;
use crate::crypto::Content;
use crate::unread::{UnreadCause, UnreadReason};
use crate::walk::{
    Edits, Kind, Place, Scratch, Target, Tracker, Untracked, Value, Visitor, WalkError, WalkResult,
};

const MISFIT: WalkError = WalkError::Malformed("a text does not fit its place");

pub(super) fn join(payload: &Payload, bytes: &[u8], out: &mut Vec<u8>) -> WalkResult {
    out.push(0);
    let append = |_: &Place<()>, value: &Value, _: Target| {
        if value.content == Content::Raw {
            out.extend(value.stored.iter().chain(&[0]));
        }
        Ok(())
    };
    each_value(payload, bytes, &mut Edits::default(), append).map(drop)
}

/// Puts each text back. None unless each has kept its length, and is still of its type.
pub(super) fn split(payload: &Payload, bytes: &[u8], joined: &[u8]) -> Option<Vec<u8>> {
    let mut rest = joined.strip_prefix(&[0])?;
    let replace = |_: &Place<()>, value: &Value, mut target: Target| {
        if value.content != Content::Raw {
            return Ok(());
        }
        let (text, after) = rest.split_at_checked(value.stored.len()).ok_or(MISFIT)?;
        rest = after.strip_prefix(&[0]).ok_or(MISFIT)?;
        let is_valid = || {
            (value.kind != Kind::String || str::from_utf8(text).is_ok())
                && value.admits(text, Content::Raw)
        };
        let fits = text == value.stored || (is_valid() && target.write(text, Content::Raw));
        fits.then_some(()).ok_or(MISFIT)
    };
    let (mut edits, mut out) = (Edits::default(), Vec::new());
    let walked = each_value(payload, bytes, &mut edits, replace);
    edits.render(bytes, &mut out);
    (walked.is_ok() && rest.is_empty()).then_some(out)
}

/// Shows each value with its place, and each key with an unnamed one. Says why, if it had to skip some part.
pub(super) fn each_value(
    payload: &Payload,
    bytes: &[u8],
    edits: &mut Edits,
    show: impl FnMut(&Place<()>, &Value, Target) -> WalkResult,
) -> WalkResult<Option<UnreadReason>> {
    let mut visitor = EachValue {
        show,
        scratch: Scratch::default(),
        unread: None,
    };
    payload.walk(&mut visitor, (), bytes, edits)?;
    Ok(visitor.unread)
}

struct EachValue<F> {
    show: F,
    scratch: Scratch,
    unread: Option<UnreadReason>,
}

impl<F: FnMut(&Place<()>, &Value, Target) -> WalkResult> Visitor for EachValue<F> {
    type State = ();

    fn tracker(&self) -> &impl Tracker<State = ()> {
        &Untracked
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.scratch
    }

    fn enters(&self, (): ()) -> bool {
        true
    }

    fn wants_text(&self, (): ()) -> bool {
        true
    }

    fn wants_scalar(&self, (): ()) -> bool {
        true
    }

    fn leaf(&mut self, place: &Place<()>, value: &Value, target: Target) -> WalkResult {
        (self.show)(place, value, target)
    }

    fn wants_key(&self, (): (), _: &[u8]) -> bool {
        true
    }

    fn key(&mut self, _: &Place<()>, key: &Value, target: Target, _: &mut Vec<u8>) -> WalkResult {
        (self.show)(&Place::root(()), key, target)
    }

    fn unread(&mut self, _: &Place<()>, unread: UnreadCause) {
        self.unread = self.unread.or(Some(unread.reason));
    }
}
