//! A scalar in terms that every format shares, and the way to write one back.

use std::ops::Range;

use super::typed::{Holder, Typed};
use super::{BYTE_ORDER_MARK, Edits, parse, print};
use crate::crypto::{Content, Form};

pub(crate) const DECIMAL: &str = "a decimal";

/// Decides which replacement of a mask applies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    String,
    Bytes,
    Int,
    Long,
    Float,
    Double,
    /// Masked by its zero value: booleans, enums, UUIDs, decimals and the like.
    Other,
}

impl Kind {
    pub fn is_text(self) -> bool {
        matches!(self, Self::String | Self::Bytes)
    }
}

/// What a number says of a date, where a schema declares that.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum DateUnit {
    /// Since 1970, as are the next four.
    Days,
    Seconds,
    Millis,
    Micros,
    Nanos,
    /// One field of a date that has several, as are the rest.
    Year,
    MonthOfYear,
    DayOfMonth,
    NanoOfSecond,
}

/// What a schema demands of a value beyond its type.
pub(crate) trait Constraint {
    fn accepts(&self, stored: &[u8], content: Content) -> bool;

    /// Whichever of the schema's alternatives the record takes.
    fn accepts_in_any_record(&self, stored: &[u8], content: Content) -> bool {
        self.accepts(stored, content)
    }

    /// What `inHeader` leaves, if that may differ from the zero.
    fn stand_in(&self) -> Option<&[u8]> {
        None
    }

    /// What else it may have left in stored records.
    fn former_stand_ins(&self) -> &[Vec<u8>] {
        &[]
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Value<'a> {
    pub kind: Kind,
    /// What a consumer would show: unescaped, and numbers in decimal.
    pub text: &'a [u8],
    /// What an envelope holds, and the format can encode again. Nearly always the same as `text`.
    pub stored: &'a [u8],
    pub content: Content,
    /// The `stored` form of the type's zero value.
    pub zero: &'a [u8],
    /// If the type cannot hold an envelope, what to call it: "a number".
    pub too_narrow: Option<&'static str>,
    /// No schema fixes its type.
    pub is_free: bool,
    /// It is a string only by its looks: see [`Self::opaque`].
    pub is_guessed_text: bool,
    pub constraint: Option<&'a dyn Constraint>,
    pub date_unit: Option<DateUnit>,
    /// Set if an envelope that names this type can take its place, however narrow the type is.
    pub typed: Option<&'a Typed>,
    pub holder: Holder,
    /// It is the key of an entry in a table's map, and is no text.
    pub is_map_key: bool,
    /// It is a string that must stay JSON, in which an envelope has quotes around it.
    pub is_json_text: bool,
}

impl<'a> Value<'a> {
    pub fn text(kind: Kind, text: &'a [u8]) -> Self {
        let content = Content::Raw;
        Self {
            kind,
            text,
            stored: text,
            content,
            zero: b"",
            too_narrow: None,
            is_free: false,
            is_guessed_text: false,
            constraint: None,
            date_unit: None,
            typed: None,
            is_map_key: false,
            holder: Holder::Text,
            is_json_text: false,
        }
    }

    pub fn number(kind: Kind, text: &'a [u8]) -> Self {
        Self {
            content: Content::Json,
            kind,
            ..Self::other("a number or date", text, b"0")
        }
    }

    pub fn date(kind: Kind, unit: DateUnit, text: &'a [u8]) -> Self {
        Self {
            date_unit: Some(unit),
            ..Self::number(kind, text)
        }
    }

    pub fn boolean(is_true: bool) -> Self {
        let text: &[u8] = if is_true { b"true" } else { b"false" };
        Self {
            content: Content::Json,
            ..Self::other("a boolean", text, b"false")
        }
    }

    pub fn other(type_name: &'static str, text: &'a [u8], zero: &'a [u8]) -> Self {
        Self {
            zero,
            too_narrow: Some(type_name),
            ..Self::text(Kind::Other, text)
        }
    }

    /// From a big-endian two's complement number.
    pub fn decimal(stored: &'a [u8], scale: usize, zero: &'a [u8], text: &'a mut Vec<u8>) -> Self {
        let text = decimal_text(stored, scale, text).unwrap_or(stored);
        Self {
            text,
            ..Self::other(DECIMAL, stored, zero)
        }
    }

    /// Bytes of no declared type: a header, a key, a whole payload.
    pub fn opaque(bytes: &'a [u8]) -> Self {
        if is_printable(bytes) {
            let text = bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(bytes);
            Self {
                text,
                is_guessed_text: true,
                ..Self::text(Kind::String, bytes)
            }
        } else {
            Self::text(Kind::Bytes, bytes)
        }
    }

    /// Whether it is bytes that are no text, and whose layout no type gives.
    pub fn is_binary(&self) -> bool {
        self.kind == Kind::Bytes
            && self.constraint.is_none()
            && self.too_narrow.is_none()
            && !is_printable(self.stored)
    }

    pub fn form(&self) -> Form {
        if self.kind == Kind::Bytes && self.typed.is_none() {
            Form::Binary
        } else {
            Form::Text
        }
    }

    /// Whether the schema lets `stored` take its place.
    pub fn admits(&self, stored: &[u8], content: Content) -> bool {
        self.constraint.is_none_or(|it| it.accepts(stored, content))
    }

    /// What `inHeader` leaves in its place.
    pub fn stand_in(&self) -> &'a [u8] {
        self.constraint
            .and_then(Constraint::stand_in)
            .unwrap_or(self.zero)
    }

    /// Whether it is what `inHeader` leaves, or once left, in the place of a value.
    pub fn is_stand_in(&self) -> bool {
        let former = self
            .constraint
            .map_or(&[][..], Constraint::former_stand_ins);
        self.too_narrow.is_some()
            && (self.equals(self.zero) || former.iter().any(|it| self.equals(it)))
    }

    /// Whether it is a stand-in that no writer would mean: the same for all, or else invalid.
    pub fn is_constant(&self) -> bool {
        self.is_stand_in()
            && (self.equals(self.zero)
                || self.equals(self.stand_in())
                || !self.admits(self.stored, self.content))
    }

    /// Whether it is the value that `stored` spells.
    pub fn equals(&self, stored: &[u8]) -> bool {
        fn same<T: std::str::FromStr + PartialEq>(left: &[u8], right: &[u8]) -> bool {
            let [left, right] = [left, right].map(parse::<T>);
            left.is_some() && left == right
        }
        let is_blank = |bytes: &[u8]| bytes.iter().all(|&byte| byte == 0);
        match self.kind {
            Kind::Float => same::<f32>(self.stored, stored),
            Kind::Double => same::<f64>(self.stored, stored),
            Kind::Other => self.stored == stored || (is_blank(self.stored) && is_blank(stored)),
            _ => self.stored == stored,
        }
    }
}

/// Appends a value in the format's encoding. None means that the type cannot hold it.
pub(crate) type Encode<'a> = &'a dyn Fn(&[u8], Content, &mut Vec<u8>) -> Option<()>;

/// The bytes that a replacement would take the place of.
pub(crate) struct Target<'a> {
    pub edits: &'a mut Edits,
    pub span: Range<usize>,
    pub encode: Encode<'a>,
}

impl<'a> Target<'a> {
    /// For a value with no encoding around it.
    pub fn verbatim(edits: &'a mut Edits, span: Range<usize>) -> Self {
        fn copy(bytes: &[u8], _: Content, out: &mut Vec<u8>) -> Option<()> {
            out.extend_from_slice(bytes);
            Some(())
        }
        Self {
            edits,
            span,
            encode: &copy,
        }
    }

    pub fn write(&mut self, stored: &[u8], content: Content) -> bool {
        self.edits
            .replace(self.span.clone(), |out| (self.encode)(stored, content, out))
    }
}

fn is_printable(bytes: &[u8]) -> bool {
    !has_control_bytes(bytes) && str::from_utf8(bytes).is_ok()
}

/// Whitespace and a terminal's escapes do not count.
pub(crate) fn has_control_bytes(bytes: &[u8]) -> bool {
    let prints = |byte: &u8| *byte >= b' ' || byte.is_ascii_whitespace() || *byte == 0x1b;
    // The least byte of a run is found many at a time, and settles most runs.
    let is_plain = |run: &[u8]| run.iter().fold(u8::MAX, |least, &it| least.min(it)) >= b' ';
    let mut runs = bytes.chunks(64);
    !runs.all(|run| is_plain(run) || run.iter().all(prints))
}

/// Databases keep card and account numbers as decimals, so rules must see the digits.
fn decimal_text<'a>(bytes: &[u8], scale: usize, text: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let sign = if *bytes.first()? >= 0x80 { 0xff } else { 0 };
    let (padding, digits) = bytes.split_at(bytes.len().saturating_sub(16));
    if scale > 64 || padding.iter().any(|&byte| byte != sign) {
        return None;
    }
    let mut wide = [sign; 16];
    wide[16 - digits.len()..].copy_from_slice(digits);
    let (unscaled, width) = (i128::from_be_bytes(wide), scale + 1);
    let minus = if unscaled < 0 { "-" } else { "" };
    print(
        format_args!("{minus}{:0width$}", unscaled.unsigned_abs()),
        text,
    );
    if scale > 0 {
        text.insert(text.len() - scale, b'.');
    }
    Some(text)
}
