//! Works out what a key or a value is, and sends a visitor through it with the right walker.

use std::sync::{Arc, LazyLock};

use quick_cache::Weighter;
use quick_cache::sync::Cache;
use topicveil_rules::Part;

use super::Context;
use crate::crypto::{Envelope, mentions_envelope};
#[cfg(feature = "arrow")]
use crate::formats::arrow;
use crate::formats::connect::{self, Wrapper};
use crate::formats::json::{self, Opening};
use crate::formats::{Format, Schema, Types, avro, protobuf};
use crate::framing::{self, Frame, streams};
use crate::need::{Lookup, Need};
use crate::schema::SchemaId;
use crate::unread::{UnreadCause, UnreadReason};
use crate::walk::cursor::Cursor;
use crate::walk::{
    Edits, Kind, Place, Scratch, Target, Tracker, Untracked, Value, Visitor, WalkError, WalkResult,
};

pub(super) const NO_FIELDS: UnreadCause = UnreadReason::UnknownFraming
    .because("it has no fields: it is neither JSON nor framed with a schema ID");
/// The ID is left out: it may be the start of some other binary value.
pub(super) const UNKNOWN_SCHEMA: UnreadCause =
    UnreadReason::NoSchema.because("the registry does not know its schema ID");

/// Counted in bytes of their text.
const CACHED_CONNECT_SCHEMAS: u64 = 4 << 20;

/// Each record brings its schema again.
static CONNECT_SCHEMAS: LazyLock<Cache<Vec<u8>, Arc<Schema>, TextSize>> =
    LazyLock::new(|| Cache::with_weighter(64, CACHED_CONNECT_SCHEMAS, TextSize));

#[derive(Clone)]
struct TextSize;

impl Weighter<Vec<u8>, Arc<Schema>> for TextSize {
    fn weight(&self, text: &Vec<u8>, _: &Arc<Schema>) -> u64 {
        text.len() as u64 + 256
    }
}

/// The JSON of the payload, if a value is in Kafka Connect's `{"schema": …, "payload": …}` wrapper.
pub fn connect_payload(value: &[u8]) -> Option<&[u8]> {
    match Payload::connect(value)? {
        Payload::Connect(_, wrapper) => value.get(wrapper.payload),
        _ => None,
    }
}

pub(super) enum Payload<'a> {
    Framed(&'a Schema, Frame<'a>),
    /// Under a schema that the caller has given.
    Unframed(&'a Schema),
    #[cfg(feature = "arrow")]
    Row(&'a arrow::Table, usize),
    Connect(Arc<Schema>, Wrapper),
    /// JSON with no schema, or something that opens like it.
    Json(Opening),
    /// Text or other bytes, which are one value.
    Opaque,
    /// One value too, unless it really is framed.
    UnknownSchema,
    Unavailable(SchemaId),
    Unreadable(UnreadCause<'a>),
}

impl<'a> Context<'a> {
    /// Also gives the bytes to walk, which for a windowed key stop before its bounds.
    #[inline]
    pub(super) fn identify<'b>(&self, bytes: &'b [u8]) -> Result<(Payload<'a>, &'b [u8]), Need> {
        let whole = self.classify(bytes)?;
        if self.part != Part::Key
            || streams::key_lengths(bytes, false).next().is_none()
            || whole.is_all_of(bytes)
        {
            return Ok((whole, bytes));
        }
        for length in streams::key_lengths(bytes, matches!(whole, Payload::Opaque)) {
            let (payload, key) = (self.classify(&bytes[..length])?, &bytes[..length]);
            if payload.is_all_of(key) {
                return Ok((payload, key));
            }
        }
        Ok((whole, bytes))
    }

    /// Whether a key or a value has nothing in it to read.
    pub(super) fn is_blank(&self, bytes: &[u8]) -> bool {
        bytes.is_empty() && !self.format.is_some_and(Format::has_schema)
    }

    /// The envelope that a whole key or value is.
    pub(super) fn as_envelope<'b>(&self, bytes: &'b [u8]) -> Option<Envelope<'b>> {
        Envelope::parse(bytes).filter(|_| !self.format.is_some_and(Format::has_schema))
    }

    /// A quick test that spares most records a walk.
    pub(super) fn may_hold_envelope(&self, bytes: &[u8]) -> bool {
        match self.format {
            #[cfg(feature = "arrow")]
            Some(Format::Row(table, _)) if table.may_hold_envelope() => return true,
            Some(_) => return mentions_envelope(bytes) || connect::may_hide_envelope(bytes),
            None => {}
        }
        let frame = || framing::read(self.resources.framing(), self.part, bytes, self.headers);
        mentions_envelope(bytes)
            || connect::may_hide_envelope(bytes)
            || matches!(frame(), Ok(Some(Frame { codec: Some(_), .. })))
    }

    fn classify(&self, bytes: &[u8]) -> Result<Payload<'a>, Need> {
        if let Some(format) = self.format {
            return Ok(Payload::of(format, bytes));
        }
        let frame = match framing::read(self.resources.framing(), self.part, bytes, self.headers) {
            Ok(Some(frame)) => frame,
            Ok(None) => return Ok(Payload::schemaless(bytes)),
            Err(message) => {
                return Ok(Payload::Unreadable(
                    UnreadReason::Malformed.because(message),
                ));
            }
        };
        let schema = match self.part {
            Part::Key => self.resources.key_schema(&frame.id),
            _ => self.resources.schema(&frame.id),
        };
        Ok(match schema {
            Lookup::Found(schema) => {
                match schema.for_record(&frame, |it| Payload::Framed(it, frame).is_all_of(bytes)) {
                    Schema {
                        types: Types::Invalid(message),
                        ..
                    } => Payload::Unreadable(UnreadReason::InvalidSchema.because(message)),
                    schema => Payload::Framed(schema, frame),
                }
            }
            Lookup::Unknown => Payload::UnknownSchema,
            Lookup::Unavailable => Payload::Unavailable(frame.id),
            Lookup::Missing => return Err(Need::Schema(frame.id)),
        })
    }
}

impl<'a> Payload<'a> {
    pub fn of(format: Format<'a>, bytes: &[u8]) -> Self {
        match format {
            Format::Json => Self::schemaless(bytes),
            Format::Schema(Schema {
                types: Types::Invalid(message),
                ..
            }) => Self::Unreadable(UnreadReason::InvalidSchema.because(message)),
            Format::Schema(schema) => Self::Unframed(schema),
            #[cfg(feature = "arrow")]
            Format::Row(table, row) => Self::Row(table, row),
        }
    }

    fn schemaless(bytes: &[u8]) -> Self {
        match json::opening(bytes) {
            Opening::Object => Self::connect(bytes).unwrap_or(Self::Json(Opening::Object)),
            opening @ (Opening::Array | Opening::String) if json::is_valid(bytes) => {
                Self::Json(opening)
            }
            _ => Self::Opaque,
        }
    }

    pub fn connect(bytes: &[u8]) -> Option<Self> {
        let wrapper = Wrapper::find(bytes)?;
        let text = &bytes[wrapper.schema.clone()];
        let compile = || Schema::of_connect(text).map(Arc::new).ok_or(());
        let schema = CONNECT_SCHEMAS.get_or_insert_with(text, compile).ok()?;
        Some(Self::Connect(schema, wrapper))
    }

    pub fn schema(&self) -> Option<&Schema> {
        match self {
            Self::Framed(schema, _) | Self::Unframed(schema) => Some(schema),
            #[cfg(feature = "arrow")]
            Self::Row(table, _) => Some(table.schema()),
            Self::Connect(schema, _) => Some(schema),
            _ => None,
        }
    }

    /// Whether it can be read, and ends where the bytes do.
    pub fn is_all_of(&self, bytes: &[u8]) -> bool {
        match self {
            Self::Opaque => Value::opaque(bytes).kind == Kind::String,
            Self::Framed(..) | Self::Unframed(_) | Self::Connect(..) | Self::Json(_) => {
                let (checker, edits) = (&mut Checker::default(), &mut Edits::default());
                self.walk(checker, (), bytes, edits).is_ok()
            }
            _ => false,
        }
    }

    pub fn walk<V: Visitor>(
        &self,
        visitor: &mut V,
        start: V::State,
        bytes: &[u8],
        edits: &mut Edits,
    ) -> WalkResult {
        let root = &Place::root(start);
        match self {
            Self::Framed(
                schema,
                frame @ Frame {
                    codec: Some(codec), ..
                },
            ) => {
                let scratch = visitor.scratch();
                let (mut body, mut inner) = (scratch.take_buffer(), scratch.take_edits());
                (codec.decompress)(&bytes[frame.body..], &mut body)?;
                walk_body(
                    visitor,
                    schema,
                    &Frame { body: 0, ..*frame },
                    root,
                    &body,
                    &mut inner,
                )?;
                if !inner.is_empty() {
                    let (mut rewritten, mut compressed) = (Vec::new(), Vec::new());
                    inner.render(&body, &mut rewritten);
                    (codec.compress)(&rewritten, &mut compressed)?;
                    edits.replace_with(frame.body..bytes.len(), &compressed);
                }
                visitor.scratch().keep_buffer(body);
                visitor.scratch().keep_edits(inner);
                Ok(())
            }
            Self::Framed(schema, frame) => walk_body(visitor, schema, frame, root, bytes, edits),
            Self::Unframed(schema) => walk_unframed(visitor, schema, root, bytes, edits),
            #[cfg(feature = "arrow")]
            Self::Row(table, row) => arrow::walk(visitor, table, *row, root, bytes, edits),
            Self::Connect(schema, wrapper) => match &schema.types {
                Types::Connect(types) => wrapper.walk(visitor, types, root, bytes, edits),
                _ => json::walk_untyped(visitor, root, bytes, 0, edits),
            },
            Self::Json(_) => json::walk_untyped(visitor, root, bytes, 0, edits),
            _ if visitor.wants_text(start) => visitor.leaf(
                root,
                &Value::opaque(bytes),
                Target::verbatim(edits, 0..bytes.len()),
            ),
            _ => Ok(()),
        }
    }
}

fn walk_body<V: Visitor>(
    visitor: &mut V,
    schema: &Schema,
    frame: &Frame,
    root: &Place<V::State>,
    bytes: &[u8],
    edits: &mut Edits,
) -> WalkResult {
    match &schema.types {
        Types::Avro(types) => avro::walk(visitor, types, frame, root, bytes, edits),
        Types::Protobuf(types) => protobuf::walk(visitor, types, frame, root, bytes, edits),
        Types::Json(types) => types.walk(visitor, root, bytes, frame.body, edits),
        Types::Connect(_) | Types::Invalid(_) => {
            json::walk_untyped(visitor, root, bytes, frame.body, edits)
        }
        _ => Err(WalkError::Malformed(
            "its schema is one for files and tables",
        )),
    }
}

fn walk_unframed<V: Visitor>(
    visitor: &mut V,
    schema: &Schema,
    root: &Place<V::State>,
    bytes: &[u8],
    edits: &mut Edits,
) -> WalkResult {
    match &schema.types {
        Types::Avro(types) => {
            avro::walk_datum(visitor, types, root, Cursor { bytes, at: 0 }, edits)
        }
        Types::Json(types) => types.walk(visitor, root, bytes, 0, edits),
        Types::Cells(columns) => columns.walk(visitor, root, bytes, edits),
        Types::Text if visitor.wants_text(root.state) => {
            let target = Target::verbatim(edits, 0..bytes.len());
            visitor.leaf(root, &Value::text(Kind::String, bytes), target)
        }
        Types::Text => Ok(()),
        // A Protobuf schema does not say which of its messages this is.
        _ => Err(WalkError::Malformed(
            "its schema is not enough to read it by",
        )),
    }
}

/// Wants nothing, so a walk with it only checks the encoding.
#[derive(Default)]
struct Checker(Scratch);

impl Visitor for Checker {
    type State = ();

    fn tracker(&self) -> &impl Tracker<State = ()> {
        &Untracked
    }

    fn scratch(&mut self) -> &mut Scratch {
        &mut self.0
    }

    fn enters(&self, (): ()) -> bool {
        false
    }

    fn wants_text(&self, (): ()) -> bool {
        false
    }

    fn wants_scalar(&self, (): ()) -> bool {
        false
    }

    fn leaf(&mut self, _: &Place<()>, _: &Value, _: Target) -> WalkResult {
        Ok(())
    }
}
