//! Opens envelopes wherever they are, whether or not a rule still names the place.

use topicveil_rules::{Action, Part};

use super::opening::Opening;
pub(crate) use super::opening::{ALTERED, DESTROYED, UNKNOWN};
use super::payload::Payload;
use super::{Context, FindingRef, RecordState, View, embedded, headers, names};
use crate::crypto::{Content, Envelope, FieldHash, Shape, may_be_envelope, mentions_envelope};
use crate::formats::connect;
use crate::formats::json;
use crate::need::Need;
use crate::prefixes;
use crate::record::{Record, Rewritten, Slot};
use crate::resources::Resources;
use crate::unread::UnreadCause;
use crate::walk::typed::{Holder, Typed, ValueType};
use crate::walk::{
    Edits, Kind, Place, Scratch, Target, Tracker, Untracked, Value, Visitor, WalkError, WalkResult,
};

/// Opens one layer of envelopes, and says whether that has uncovered another.
pub(crate) fn run(
    record: View,
    resources: &dyn Resources,
    masks_ungranted: bool,
    work: &mut RecordState,
    out: &mut Rewritten,
) -> Result<bool, Need> {
    out.unset();
    work.has_opened_all = true;
    let context = Context::new(resources, record, work);
    let mut decrypter = Decrypter {
        context,
        masks_ungranted,
        uncovered_more: false,
    };
    decrypter.document(Part::Key, record.key, &mut out.key)?;
    let texts = record
        .headers
        .iter()
        .flat_map(|it| [Some(it.name), it.value]);
    if texts.flatten().any(mentions_envelope) {
        decrypter.context.part = Part::Headers;
        let walked = headers::walk(
            &mut decrypter,
            record.headers,
            &Place::root(()),
            |_, _| Ok(()),
            |it| &mut it.context.work.headers,
        );
        if let Err(stop) = walked {
            decrypter.report(None, stop.cause()?.message);
        }
    }
    decrypter.document(Part::Value, record.value, &mut out.value)?;
    decrypter
        .context
        .work
        .headers
        .finish(record.headers, &mut out.headers);
    Ok(decrypter.uncovered_more)
}

/// Opens a value that another visitor has come upon, which spares [`run`] a walk if that was the last
/// envelope. If it will not open, nothing is done or said: that is left to [`run`]. `name_hash` is
/// that of the place's name, if the caller has it.
pub(super) fn open_in_passing<S>(
    context: &mut Context,
    (place, name_hash): (&Place<S>, Option<FieldHash>),
    value: &Value,
    target: &mut Target,
) -> bool {
    let (mut scratch, mut is_opened) = (context.work.scratch.take_buffer(), false);
    if value.kind.is_text()
        && let Some(envelope) = Envelope::decode(value.stored, &mut scratch)
        && !envelope.is_typed()
        && let Ok(Opening::Granted { key, any_field }) = context.opening(&envelope)
        && (any_field
            || name_hash.is_some_and(|it| envelope.belongs_to(it))
            || is_in_own_field(context.work, place, &envelope))
        && let Some(plaintext) = context.open(key, &envelope, None, &mut scratch)
    {
        is_opened = target.write(&scratch[plaintext], envelope.content);
    }
    context.work.decrypted += usize::from(is_opened);
    context.work.scratch.keep_buffer(scratch);
    is_opened
}

/// [`open_in_passing`] for a value that was encrypted whole.
#[inline]
pub(super) fn open_whole_in_passing(
    context: &mut Context,
    bytes: &[u8],
    edits: &mut Edits,
) -> bool {
    may_be_envelope(bytes) && {
        let (value, mut target) = (
            Value::text(Kind::Bytes, bytes),
            Target::verbatim(edits, 0..bytes.len()),
        );
        open_in_passing(context, (&Place::root(()), None), &value, &mut target)
    }
}

/// See [`TopicRules::would_replace`](crate::TopicRules::would_replace).
pub(crate) fn would_replace(
    value: &[u8],
    field: Option<&str>,
    has_secret: bool,
    resources: &dyn Resources,
) -> Result<bool, Need> {
    let Some(envelope) = Envelope::parse(value) else {
        return Ok(false);
    };
    let (record, mut work) = (Record::default(), RecordState::default());
    let mut context = Context::new(resources, (&record).into(), &mut work);
    let opening = context.opening(&envelope)?;
    let is_own = |name: &str| {
        let name = name.as_bytes();
        is_in_own_field(
            context.work,
            &Place {
                name,
                ..Place::root(())
            },
            &envelope,
        )
    };
    Ok(match opening {
        Opening::Ungranted => {
            resources.masks_ungranted() || (has_secret && envelope.secret.is_some())
        }
        Opening::Erased => true,
        Opening::Impossible(_) => false,
        Opening::Granted { any_field, .. } => any_field || field.is_none_or(is_own),
    })
}

/// Hands `write` a raw value of the envelope's type, or with None that type's empty value.
fn write_typed(
    envelope: &Envelope,
    (value, plaintext): (Option<&Value>, Option<&[u8]>),
    write: impl FnOnce(&[u8], Content) -> bool,
) -> bool {
    let shown = || {
        let value_type = ValueType::of_envelope(envelope)?;
        Some(match plaintext {
            Some(plaintext) => value_type.shown_in(value?, value_type.unpadded(plaintext)?),
            None => value_type.shown_in(value?, &value_type.empty()),
        })
    };
    shown().is_some_and(|(text, content)| write(&text, content))
}

fn is_in_own_field<S>(work: &mut RecordState, place: &Place<S>, envelope: &Envelope) -> bool {
    let mut belongs = |name| envelope.belongs_to(work.field_hashes.of(name));
    belongs(place.name)
        || belongs(names::last_segment(place.name))
        || place.new_name.is_some_and(belongs)
}

struct Decrypter<'a> {
    context: Context<'a>,
    masks_ungranted: bool,
    uncovered_more: bool,
}

impl Decrypter<'_> {
    #[inline(always)]
    fn document(&mut self, part: Part, bytes: Option<&[u8]>, out: &mut Slot) -> Result<(), Need> {
        self.context.part = part;
        match bytes.filter(|it| self.restores() || self.context.may_hold_envelope(it)) {
            Some(bytes) => self.walk(bytes, out),
            None => Ok(()),
        }
    }

    fn walk(&mut self, bytes: &[u8], out: &mut Slot) -> Result<(), Need> {
        let (payload, body) = match self.context.as_envelope(bytes) {
            Some(_) => (Payload::Opaque, bytes),
            None => self.context.identify(bytes)?,
        };
        let (before, mut edits) = (self.context.work.checkpoint(), self.scratch().take_edits());
        let unread = match payload {
            Payload::Unavailable(id) => return Err(Need::Schema(id)),
            Payload::Unreadable(unread) => Some(unread),
            _ => payload
                .walk(self, (), body, &mut edits)
                .err()
                .map(WalkError::cause)
                .transpose()?,
        };
        match unread {
            None => edits.finish(bytes, out),
            Some(UnreadCause { message, .. }) => {
                self.context.work.rewind(before);
                self.report(None, message);
            }
        }
        self.scratch().keep_edits(edits);
        Ok(())
    }

    /// Hands `write` the plaintext if this reader may have it, or else what it gets in its place, if
    /// anything. `value` is what stands in the field, unless the envelope is a name.
    fn open(
        &mut self,
        place: &Place<()>,
        envelope: &Envelope,
        field: (Option<&Value>, bool),
        write: impl FnMut(&[u8], Content) -> bool,
    ) -> WalkResult<bool> {
        let is_replaced = self.replace(place, envelope, field, write)?;
        self.context.work.has_opened_all &= is_replaced;
        Ok(is_replaced)
    }

    #[inline]
    fn replace(
        &mut self,
        place: &Place<()>,
        envelope: &Envelope,
        (value, is_carried): (Option<&Value>, bool),
        mut write: impl FnMut(&[u8], Content) -> bool,
    ) -> WalkResult<bool> {
        let is_restored = value.is_some_and(|it| it.holder == Holder::Restored);
        let empty = value.map(|it| (it.zero, if is_carried { it.content } else { Content::Raw }));
        let stand_in = value.filter(|_| is_carried && envelope.has_stand_in());
        let stand_in = stand_in.map(|it| it.stored);
        let problem = match self.context.opening(envelope)? {
            Opening::Ungranted if is_restored && !self.context.resources.masks_ungranted() => {
                "its key is not granted, and its column's type has no room for it"
            }
            Opening::Ungranted if !self.masks_ungranted => return Ok(false),
            Opening::Ungranted | Opening::Erased if envelope.is_typed() => {
                return Ok(write_typed(envelope, (value, None), write));
            }
            Opening::Ungranted if stand_in.is_some() => return Ok(true),
            Opening::Ungranted => {
                return Ok(empty.is_some_and(|(stored, content)| write(stored, content)));
            }
            Opening::Erased => return Ok(self.empty_erased(place, envelope, empty, write)),
            Opening::Impossible(problem) => problem,
            Opening::Granted {
                any_field: false, ..
            } if !is_in_own_field(self.context.work, place, envelope) => {
                "it was written under another field name, which takes an `anyField` grant"
            }
            Opening::Granted { key, .. } => {
                let mut scratch = self.scratch().take_buffer();
                let mut write =
                    |plaintext: &[u8]| match envelope.is_typed() && !envelope.is_nested() {
                        true => write_typed(envelope, (value, Some(plaintext)), &mut write),
                        false => write(plaintext, envelope.content),
                    };
                let problem = match (self.context)
                    .open(key, envelope, stand_in, &mut scratch)
                    .map(|range| &scratch[range])
                {
                    None => Some(ALTERED),
                    Some(plaintext) if write(plaintext) => {
                        self.context.work.decrypted += 1;
                        self.uncovered_more |= place.depth == 0
                            // An Any's message can be read only once both of its fields can.
                            || place.name == b"type_url"
                            || (place.name == b"value" && self.restores())
                            || mentions_envelope(plaintext)
                            || connect::may_hide_envelope(plaintext);
                        None
                    }
                    Some(_) => Some("its value does not fit the field's type"),
                };
                self.scratch().keep_buffer(scratch);
                let Some(problem) = problem else {
                    return Ok(true);
                };
                problem
            }
        };
        self.report(Some(place), problem);
        Ok(false)
    }

    /// The empty value is of the type that was encrypted, so that the reader can still parse it.
    fn empty_erased(
        &mut self,
        place: &Place<()>,
        envelope: &Envelope,
        empty: Option<(&[u8], Content)>,
        mut write: impl FnMut(&[u8], Content) -> bool,
    ) -> bool {
        let is_whole_value = place.depth == 0 && self.context.part == Part::Value;
        match (envelope.content, empty) {
            (_, None) => false,
            (Content::Raw, _) if is_whole_value && envelope.shape() == Shape::Fields => {
                self.context.work.is_erased = true;
                false
            }
            (Content::Json, Some((_, Content::Raw))) => {
                write(envelope.shape().empty_json(), Content::Json)
            }
            (_, Some((stored, content))) => write(stored, content),
        }
    }

    fn report(&mut self, place: Option<&Place<()>>, reason: &str) {
        let work = &mut *self.context.work;
        work.has_opened_all = false;
        work.path.clear();
        let message = match place {
            Some(place) => {
                names::print_path(place, None, b"", &mut work.path);
                "Envelope will not open: "
            }
            None => prefixes::UNREADABLE_NOT_DECRYPTED,
        };
        work.findings.add(&FindingRef {
            rule: "",
            part: self.context.part,
            record: place.and_then(|place| place.record),
            field: &work.path,
            message: [message, reason],
            action: Action::Report,
            dry_run: false,
        });
    }
}

impl Visitor for Decrypter<'_> {
    type State = ();

    const OPENS_ENVELOPES: bool = true;

    fn tracker(&self) -> &impl Tracker<State = ()> {
        &Untracked
    }

    #[inline]
    fn scratch(&mut self) -> &mut Scratch {
        &mut self.context.work.scratch
    }

    #[inline]
    fn enters(&self, (): ()) -> bool {
        true
    }

    #[inline]
    fn wants_text(&self, (): ()) -> bool {
        true
    }

    #[inline]
    fn wants_scalar(&self, (): ()) -> bool {
        self.restores()
    }

    #[inline]
    fn restores(&self) -> bool {
        self.context.has_carriers()
    }

    fn leaf(&mut self, place: &Place<()>, value: &Value, mut target: Target) -> WalkResult {
        let write = |stored: &[u8], content| target.write(stored, content);
        if let Some((header, envelope)) = self.context.carried(place, value) {
            if self.open(place, &envelope, (Some(value), true), write)? {
                self.context.work.headers.remove_carriers(header);
            }
            return Ok(());
        }
        if !value.kind.is_text() {
            return Ok(());
        }
        if let Some(envelope) = Envelope::parse(value.stored) {
            return self
                .open(place, &envelope, (Some(value), false), write)
                .map(drop);
        }
        if let Some(Typed { value_type, raw }) = Typed::of_cell(value.stored) {
            let (text, content) = value_type.shown_in(value, &raw);
            target.write(&text, content);
            return Ok(());
        }
        if json::opening(value.stored) != json::Opening::Other && mentions_envelope(value.stored) {
            let (before, mut text) = (self.context.work.checkpoint(), self.scratch().take_buffer());
            match embedded::walk(self, place, (), value.stored, &mut text) {
                Ok(is_changed) => _ = is_changed && target.write(&text, value.content),
                Err(stop) => {
                    stop.cause()?;
                    self.context.work.rewind(before);
                    self.context.work.has_opened_all = false;
                }
            }
            self.scratch().keep_buffer(text);
        }
        Ok(())
    }

    /// Only a deterministic key encrypts names.
    #[inline]
    fn wants_key(&self, (): (), key: &[u8]) -> bool {
        Envelope::parse(key)
            .is_some_and(|it| it.is_deterministic() && it.content == Content::Raw && !it.is_typed())
    }

    fn key(
        &mut self,
        entry: &Place<()>,
        key: &Value,
        mut target: Target,
        new_name: &mut Vec<u8>,
    ) -> WalkResult {
        let Some(envelope) = Envelope::parse(key.stored) else {
            return Ok(());
        };
        let write = |stored: &[u8], content| {
            let fits = str::from_utf8(stored).is_ok() && target.write(stored, content);
            new_name.extend_from_slice(if fits { stored } else { b"" });
            fits
        };
        // Emptied keys would collide, so a reader with no grant keeps the ciphertext.
        self.open(entry, &envelope, (None, false), write).map(drop)
    }
}
