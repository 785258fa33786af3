//! `google.protobuf.Any`: a type's URL, and a message of that type as bytes.

use std::ops::Range;

use super::Walker;
use crate::crypto::mentions_envelope;
use crate::formats::protobuf::scalar::Scalar;
use crate::formats::protobuf::schema::{Message, Shape, Types};
use crate::formats::protobuf::wire::{Tag, WRONG_WIRE, Wire};
use crate::unread::{UnreadCause, UnreadReason};
use crate::walk::cursor::Cursor;
use crate::walk::{
    AnyPart, Container, EditMark, Kind, Nesting, Packed, Place, Step, Target, Tracker, Value,
    Visitor, WalkResult, Whole,
};

const TYPE_URL: u64 = 1;
const VALUE: u64 = 2;
/// Walking one takes the stack of several messages.
const DEPTH_OF_ANY: usize = 4;
const UNKNOWN_TYPE: UnreadCause = UnreadReason::UnknownType.because(
    "an Any in it holds a type that its schema does not describe: import that type's file",
);
const NOT_OF_TYPE: UnreadCause =
    UnreadReason::Malformed.because("an Any in it does not hold the type that it names");

impl Types {
    fn at_url(&self, url: &[u8]) -> Option<&Message> {
        let name = str::from_utf8(url.rsplit(|&byte| byte == b'/').next()?).ok()?;
        Some(&self.messages[*self.by_type_name.get(name)?])
    }
}

impl Message {
    fn packed(&self) -> Packed {
        if self.is_mixed {
            Packed::Mixed
        } else {
            Packed::Text
        }
    }
}

impl<V: Visitor> Walker<'_, V> {
    pub(super) fn any(
        &mut self,
        any: &Message,
        place: &Place<V::State>,
        group: Option<u64>,
    ) -> WalkResult {
        // Consumers take the last of each field, wherever it is.
        let (mut scan, mut last_url, mut last_value) = (self.cursor, &b""[..], None);
        while let Some(tag) = scan.next_tag(group)? {
            match tag.number {
                TYPE_URL | VALUE if tag.wire != Wire::Delimited => return Err(WRONG_WIRE),
                TYPE_URL => last_url = scan.delimited()?,
                VALUE => last_value = Some(scan.delimited_span()?.end),
                _ => scan.skip_field(tag, place.depth + 1)?,
            }
        }
        let (types, tracker) = (self.types, self.visitor.tracker());
        let last_type = types.at_url(last_url);
        let of_url = place.child(
            Step::Field(b"type_url"),
            tracker.in_any(place.state, AnyPart::TypeUrl)?,
        );
        let value_tags = any.fields.last().map_or(&[][..], |value| &value.tags);
        let of_value = &Place {
            state: tracker.marked(place.state, value_tags)?,
            ..*place
        };
        // In a condition's tree, a message that stands for a scalar or a list has no room for members.
        let hides_url = V::COLLECTS
            && !tracker.spells(place.state, b"type_url")
            && last_type.is_some_and(|it| it.shape.is_transparent() || it.shape == Shape::Any);
        if !hides_url {
            self.visitor.begin(place, Nesting::Named, true);
        }
        let (mut type_so_far, mut has_unknown) = (last_type, false);
        let end = loop {
            let start = self.cursor.at;
            let Some(tag) = self.cursor.next_tag(group)? else {
                break start;
            };
            let mut field = self.cursor;
            match tag.number {
                TYPE_URL if !hides_url => {
                    type_so_far = types.at_url(field.delimited()?);
                    self.scalar(&Scalar::String, tag, &of_url)?;
                }
                VALUE => {
                    // One that a later one overrides is stored all the same, under its own type.
                    let is_last = Some(field.delimited_span()?.end) == last_value;
                    self.packed(if is_last { last_type } else { type_so_far }, tag, of_value)?;
                }
                number => {
                    has_unknown |= number != TYPE_URL;
                    self.cursor.skip_field(tag, place.depth + 1)?;
                }
            }
        };
        if let (Some(message), None) = (last_type, last_value)
            && (self.visitor.restores() || V::COLLECTS)
        {
            let inside = self.inside_any(of_value, message.packed())?;
            self.omitted_message(VALUE, message, &inside, end)?;
        }
        if has_unknown {
            self.unknown_field(any, place)?;
        }
        Ok(())
    }

    fn inside_any<'p>(
        &self,
        any: &'p Place<'p, V::State>,
        packed: Packed,
    ) -> WalkResult<Place<'p, V::State>> {
        let state = self
            .visitor
            .tracker()
            .in_any(any.state, AnyPart::Message(packed))?;
        Ok(Place {
            depth: any.depth + DEPTH_OF_ANY,
            ..any.child(Step::Implied(b"value"), state)
        })
    }

    /// The `value` field. Rules inside the message come first, then those that take its bytes.
    fn packed(&mut self, message: Option<&Message>, tag: Tag, any: &Place<V::State>) -> WalkResult {
        let (start, mut after) = (self.cursor.at, self.cursor);
        let bytes = after.delimited()?;
        if self.visitor.seeks_only_envelopes() && !mentions_envelope(bytes) {
            self.cursor = after;
            return Ok(());
        }
        let body = Cursor { bytes, at: 0 };
        let Some(message) =
            message.filter(|it| self.types.could_be(it, body, any.depth + DEPTH_OF_ANY))
        else {
            let unread = message.map_or(UNKNOWN_TYPE, |_| NOT_OF_TYPE);
            return self.opaque(bytes, unread, tag, any);
        };
        let state = self
            .visitor
            .tracker()
            .in_any(any.state, AnyPart::Bytes(message.packed()))?;
        let (unmasked, before) = (
            self.visitor.inside(state, Container::Map)?,
            self.edits.mark(),
        );
        let inside = self.inside_any(any, message.packed())?;
        if self.visitor.enters(inside.state) {
            self.delimited(tag, |walker| walker.message(message, &inside, None))?;
        }
        self.cursor = after;
        let (place, span) = (any.child(Step::Field(b"value"), state), start..after.at);
        if let Some(taken) = unmasked.taken {
            let whole = Whole {
                container: Container::Map,
                input: after.bytes,
                span: span.clone(),
                empty: &[0],
                is_empty: bytes.is_empty(),
                before,
                taken,
            };
            self.visitor.whole(&place, whole, self.edits)?;
        }
        // To a condition, `value` is the message's own field if it has one.
        let is_shadowed = V::COLLECTS && message.fields.iter().any(|it| it.name == "value");
        if is_shadowed || !self.visitor.tracker().selects(unmasked.state) {
            return Ok(());
        }
        self.rewritten_bytes(
            &Place {
                state: unmasked.state,
                ..place
            },
            span,
            before,
        )
    }

    /// Shows the visitor a `bytes` field as the edits since `before` have left it.
    fn rewritten_bytes(
        &mut self,
        place: &Place<V::State>,
        span: Range<usize>,
        before: EditMark,
    ) -> WalkResult {
        let mut rewritten = self.visitor.scratch().take_buffer();
        self.edits
            .render_since(before, self.cursor.bytes, span.clone(), &mut rewritten);
        let contents = Cursor {
            bytes: &rewritten,
            at: 0,
        }
        .delimited()?;
        let mut whole = self.visitor.scratch().take_edits();
        let target = Target {
            edits: &mut whole,
            span: 0..rewritten.len(),
            encode: &|stored, _, out| Scalar::Bytes.write(stored, out),
        };
        self.visitor
            .leaf(place, &Value::text(Kind::Bytes, contents), target)?;
        if !whole.is_empty() {
            self.edits.rewind(before);
            self.edits.replace(span, |out| {
                whole.render(&rewritten, out);
                Some(())
            });
        }
        self.visitor.scratch().keep_edits(whole);
        self.visitor.scratch().keep_buffer(rewritten);
        Ok(())
    }

    /// Bytes whose fields cannot be told are one value to the rules that can take them so.
    fn opaque(
        &mut self,
        bytes: &[u8],
        unread: UnreadCause,
        tag: Tag,
        any: &Place<V::State>,
    ) -> WalkResult {
        let inside = self.inside_any(any, Packed::Unknown)?;
        if !bytes.is_empty() && (V::COLLECTS || !self.visitor.is_encrypted(&inside, bytes)?) {
            self.visitor.unread(&inside, unread);
        }
        let state = self
            .visitor
            .tracker()
            .in_any(any.state, AnyPart::Bytes(Packed::Unknown))?;
        self.scalar(
            &Scalar::Bytes,
            tag,
            &any.child(Step::Field(b"value"), state),
        )
    }
}
