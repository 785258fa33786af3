//! Parquet's VARIANT: JSON's shapes with SQL's types, in a binary encoding of its own.

use crate::crypto::Content;
use crate::unread::UnreadReason;
use crate::walk::typed::{Holder, Typed, ValueType, resized, visit_text};
use crate::walk::{
    Container, Kind, Nesting, Place, Step, Target, Tracker, Value, Visitor, WalkError, WalkResult,
    check_depth,
};

const DAMAGED: WalkError =
    WalkError::Malformed("a VARIANT in it is damaged, or of a later version");
const FIXED_KEY: &str = "a key of a VARIANT cannot be replaced: store it in a map, or as JSON";

const KEPT_KEY: &str = "a mask on a VARIANT leaves its keys";

const PRIMITIVE: u8 = 0;
const SHORT_STRING: u8 = 1;
const OBJECT: u8 = 2;
const ARRAY: u8 = 3;

const TRUE: u8 = 1;
const FALSE: u8 = 2;
const BINARY: u8 = 15;
const STRING: u8 = 16;
/// The primitives that are their bytes alone: an ID, a type and a width.
const PLAIN: [(u8, &str, usize); 13] = [
    (3, "int8", 1),
    (4, "int16", 2),
    (5, "int32", 4),
    (6, "int64", 8),
    (7, "float64", 8),
    (11, "date32", 4),
    (12, "timestamp[us,UTC]", 8),
    (13, "timestamp[us]", 8),
    (14, "float32", 4),
    (17, "time64[us]", 8),
    (18, "timestamp[ns,UTC]", 8),
    (19, "timestamp[ns]", 8),
    (20, "uuid", 16),
];
/// These have a scale before their bytes.
const DECIMALS: [(u8, &str, usize); 3] = [
    (8, "decimal32[9,", 4),
    (9, "decimal64[18,", 8),
    (10, "decimal128[38,", 16),
];

/// Little-endian numbers of one width.
#[derive(Clone, Copy)]
struct Numbers<'a>(&'a [u8], usize);

impl<'a> Numbers<'a> {
    fn take(rest: &mut &'a [u8], count: usize, width: usize) -> Option<Self> {
        rest.split_off(..count.checked_mul(width)?)
            .map(|it| Self(it, width))
    }

    fn get(self, index: usize) -> Option<usize> {
        let bytes = self.0.chunks_exact(self.1).nth(index)?;
        Some(
            bytes
                .iter()
                .rev()
                .fold(0, |sum, &it| sum << 8 | usize::from(it)),
        )
    }
}

/// The count of a VARIANT's keys, their offsets and their bytes.
fn dictionary(metadata: &[u8]) -> Option<(usize, Numbers<'_>, &[u8])> {
    let (header, mut rest) = metadata.split_first().filter(|it| it.0 & 15 == 1)?;
    let width = usize::from(header >> 6) + 1;
    let count = Numbers::take(&mut rest, 1, width)?.get(0)?;
    Some((count, Numbers::take(&mut rest, count + 1, width)?, rest))
}

fn name_of(metadata: &[u8], id: usize) -> Option<&[u8]> {
    let (_, offsets, names) = dictionary(metadata)?;
    names.get(offsets.get(id)?..offsets.get(id + 1)?)
}

/// Whether these bytes are all of a VARIANT's `metadata`, and nothing else.
pub(super) fn is_metadata(bytes: &[u8]) -> bool {
    dictionary(bytes).is_some_and(|(count, offsets, names)| offsets.get(count) == Some(names.len()))
}

enum Node<'a> {
    Null,
    String(&'a [u8]),
    Typed(String, &'a [u8]),
    Container(Members<'a>),
}

struct Members<'a> {
    count: usize,
    /// None in an array.
    ids: Option<Numbers<'a>>,
    offsets: Numbers<'a>,
    values: &'a [u8],
}

/// Takes one value off the start, without looking inside it.
fn read<'a>(rest: &mut &'a [u8]) -> Option<Node<'a>> {
    let first = *rest.split_off_first()?;
    let (basic, header) = (first & 3, first >> 2);
    Some(match (basic, header) {
        (SHORT_STRING, length) => Node::String(rest.split_off(..usize::from(length))?),
        (OBJECT | ARRAY, _) => {
            let is_large = header >> (if basic == OBJECT { 4 } else { 2 }) & 1 == 1;
            let count = Numbers::take(rest, 1, if is_large { 4 } else { 1 })?.get(0)?;
            let ids = match basic {
                OBJECT => Some(Numbers::take(
                    rest,
                    count,
                    usize::from(header >> 2 & 3) + 1,
                )?),
                _ => None,
            };
            let offsets = Numbers::take(rest, count + 1, usize::from(header & 3) + 1)?;
            let values = rest.split_off(..offsets.get(count)?)?;
            Node::Container(Members {
                count,
                ids,
                offsets,
                values,
            })
        }
        (_, 0) => Node::Null,
        (_, TRUE) => Node::Typed("bool".into(), &[1]),
        (_, FALSE) => Node::Typed("bool".into(), &[0]),
        (_, BINARY | STRING) => {
            let length = Numbers::take(rest, 1, 4)?.get(0)?;
            match (header, rest.split_off(..length)?) {
                (STRING, text) => Node::String(text),
                (_, bytes) => Node::Typed("binary".into(), bytes),
            }
        }
        _ => match DECIMALS.iter().find(|it| it.0 == header) {
            Some(&(_, start, width)) => {
                let scale = rest.split_off_first()?;
                Node::Typed(format!("{start}{scale}]"), rest.split_off(..width)?)
            }
            None => {
                let &(_, name, width) = PLAIN.iter().find(|it| it.0 == header)?;
                Node::Typed(name.into(), rest.split_off(..width)?)
            }
        },
    })
}

/// Writes a cell as its own type, if VARIANT has that, and all else as a string.
pub(super) fn write_text(text: &[u8], _: Content, out: &mut Vec<u8>) -> Option<()> {
    let Some(Typed { value_type, raw }) = Typed::of_cell(text) else {
        return write_sized(STRING, text, out);
    };
    let (name, decimal) = match value_type.parts() {
        ["timestamp", "us", zone] if !zone.is_empty() => ("timestamp[us,UTC]", None),
        ["timestamp", "ns", zone] if !zone.is_empty() => ("timestamp[ns,UTC]", None),
        [base, precision, scale] if base.starts_with("decimal") => (
            "",
            precision.parse::<u8>().ok().zip(scale.parse::<u8>().ok()),
        ),
        _ => (value_type.name(), None),
    };
    if let Some((id, ..)) = PLAIN.iter().find(|it| it.1 == name) {
        out.push(id << 2 | PRIMITIVE);
    } else if let Some((precision @ ..=38, scale)) = decimal {
        let (id, _, width) = DECIMALS[usize::from(precision > 9) + usize::from(precision > 18)];
        let digits = resized(&Vec::from_iter(raw.into_iter().rev()), width)?;
        out.extend(
            [id << 2 | PRIMITIVE, scale]
                .into_iter()
                .chain(digits.into_iter().rev()),
        );
        return Some(());
    } else if name == "bool" {
        out.push((if raw == [0] { FALSE } else { TRUE }) << 2 | PRIMITIVE);
        return Some(());
    } else {
        return match name {
            "binary" => write_sized(BINARY, &raw, out),
            _ => write_sized(STRING, text, out),
        };
    }
    out.extend(raw);
    Some(())
}

fn write_sized(id: u8, bytes: &[u8], out: &mut Vec<u8>) -> Option<()> {
    match u8::try_from(bytes.len()) {
        Ok(length @ ..64) if id == STRING => out.push(length << 2 | SHORT_STRING),
        _ => {
            out.push(id << 2 | PRIMITIVE);
            out.extend(u32::try_from(bytes.len()).ok()?.to_le_bytes());
        }
    }
    out.extend_from_slice(bytes);
    Some(())
}

/// The value with the visitor's changes, if it has made any.
pub(super) fn walk<V: Visitor>(
    visitor: &mut V,
    place: &Place<V::State>,
    metadata: &[u8],
    bytes: &[u8],
) -> WalkResult<Option<Vec<u8>>> {
    let node = read(&mut &*bytes).ok_or(DAMAGED)?;
    if let Node::Container(members) = node {
        return container(visitor, place, metadata, &members);
    }
    let mut edits = visitor.scratch().take_edits();
    let target = Target {
        edits: &mut edits,
        span: 0..bytes.len(),
        encode: &write_text,
    };
    match node {
        Node::Null => visitor.null(place),
        Node::String(text) if visitor.wants_text(place.state) => {
            visit_text(visitor, place, (text, Holder::Cell), target)?;
        }
        Node::Typed(name, raw) if visitor.wants_scalar(place.state) => {
            let value_type = ValueType::parse(name.as_bytes()).ok_or(DAMAGED)?;
            let raw = raw.into();
            Typed { value_type, raw }.visit(visitor, place, target)?;
        }
        _ => {}
    }
    let mut changed = (!edits.is_empty()).then(Vec::new);
    changed.iter_mut().for_each(|out| edits.render(bytes, out));
    visitor.scratch().keep_edits(edits);
    Ok(changed)
}

fn container<V: Visitor>(
    visitor: &mut V,
    place: &Place<V::State>,
    metadata: &[u8],
    members: &Members,
) -> WalkResult<Option<Vec<u8>>> {
    check_depth(place.depth)?;
    let nesting = members.ids.map_or(Nesting::Indexed, |_| Nesting::Named);
    visitor.begin(place, nesting, true);
    let (mut values, mut room) = (Vec::new(), members.values.len());
    for index in 0..members.count {
        let start = members
            .offsets
            .get(index)
            .and_then(|at| members.values.get(at..));
        let (start, mut rest) = start.zip(start).ok_or(DAMAGED)?;
        read(&mut rest).ok_or(DAMAGED)?;
        let bytes = &start[..start.len() - rest.len()];
        // Members that shared their bytes could make a small value take for ever.
        room = room.checked_sub(bytes.len()).ok_or(DAMAGED)?;
        let member = match members.ids {
            None => place.child(
                Step::Index(index),
                visitor.tracker().element(place.state, index)?,
            ),
            Some(ids) => {
                let name = ids.get(index).and_then(|id| name_of(metadata, id));
                entry(visitor, place, name.ok_or(DAMAGED)?)?
            }
        };
        let changed = match visitor.enters(member.state) {
            true => walk(visitor, &member, metadata, bytes)?,
            false => None,
        };
        values.push((bytes, changed));
    }
    if values.iter().all(|(_, changed)| changed.is_none()) {
        return Ok(None);
    }
    let values = values
        .iter()
        .map(|(old, new)| new.as_deref().unwrap_or(old));
    write_container(members.ids, &values.collect::<Vec<_>>())
        .map(Some)
        .ok_or(DAMAGED)
}

/// The place of an object's member. Its key is shown, but all of a VARIANT's objects share that.
pub(super) fn entry<'p, V: Visitor>(
    visitor: &mut V,
    object: &'p Place<'p, V::State>,
    name: &'p [u8],
) -> WalkResult<Place<'p, V::State>> {
    let place = object.child(
        Step::FreeKey(name),
        visitor.tracker().name(object.state, name)?,
    );
    if visitor.wants_key(place.state, name) {
        let mut edits = visitor.scratch().take_edits();
        let target = Target::verbatim(&mut edits, 0..name.len());
        visitor.key(
            &place,
            &Value::text(Kind::String, name),
            target,
            &mut Vec::new(),
        )?;
        if !edits.is_empty() {
            visitor.unread(&place, UnreadReason::UnknownFraming.because(FIXED_KEY));
        }
        visitor.scratch().keep_edits(edits);
    } else if !is_word(name)
        && visitor
            .inside(object.state, Container::Map)?
            .taken
            .is_some()
    {
        visitor.unread(&place, UnreadReason::MapKey.because(KEPT_KEY));
    }
    Ok(place)
}

fn is_word(name: &[u8]) -> bool {
    name.first().is_some_and(u8::is_ascii_alphabetic)
        && name
            .iter()
            .all(|&it| it.is_ascii_alphanumeric() || it == b'_')
}

/// With four bytes for its count and for each offset.
fn write_container(ids: Option<Numbers>, values: &[&[u8]]) -> Option<Vec<u8>> {
    let mut out = vec![match ids {
        Some(Numbers(_, width)) => (1 << 4 | (width as u8 - 1) << 2 | 3) << 2 | OBJECT,
        None => (1 << 2 | 3) << 2 | ARRAY,
    }];
    out.extend(u32::try_from(values.len()).ok()?.to_le_bytes());
    out.extend_from_slice(ids.map_or(&[], |it| it.0));
    let mut end = 0;
    for length in [0].into_iter().chain(values.iter().map(|it| it.len())) {
        end += length;
        out.extend(u32::try_from(end).ok()?.to_le_bytes());
    }
    out.extend(values.iter().copied().flatten());
    Some(out)
}
