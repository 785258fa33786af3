//! Values that say their own type, so that a column of strings can stand in for one of any type.
//!
//! Such a column holds version 3 envelopes and, where no rule has encrypted a value, *cells*:
//! `tv0:date32=1990-01-02`. Both are stored formats: see docs/envelope.md.

mod cell;
mod scalar;
mod spelling;

pub use cell::carried_type;
pub(crate) use cell::{Holder, Typed, visit_text};
pub(crate) use scalar::{MAX_DIGIT_BYTES, Scalar, resized};
use spelling::Spelling;

use super::{DateUnit, Kind, Value};
use crate::crypto::MAX_TYPE_NAME;

const MAX_FIXED_SIZE: usize = 1 << 16;
/// A symbol is padded to a multiple of this, or its envelope's length would tell which it is.
const SYMBOL_BLOCK: usize = 64;

/// A type as envelopes and cells name it. A value of it is *raw*: little-endian, and of one width.
#[derive(Clone)]
pub(crate) struct ValueType {
    name: Box<str>,
    scalar: Scalar,
    spelling: Spelling,
}

impl ValueType {
    pub fn parse(name: &[u8]) -> Option<Self> {
        let is_allowed = |it: &u8| it.is_ascii_alphanumeric() || b"[],_/+-:".contains(it);
        if name.len() > MAX_TYPE_NAME || !name.iter().all(is_allowed) {
            return None;
        }
        let name = str::from_utf8(name).ok()?;
        let (scalar, spelling) = describe(split_name(name)?)?;
        Some(Self {
            name: name.into(),
            scalar,
            spelling,
        })
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `timestamp[us,UTC]` is `timestamp`, `us` and `UTC`.
    pub fn parts(&self) -> [&str; 3] {
        split_name(&self.name).unwrap_or_default()
    }

    /// None if values differ in length.
    pub fn width(&self) -> Option<usize> {
        self.scalar.width()
    }

    pub fn empty(&self) -> Vec<u8> {
        vec![0; self.width().unwrap_or(0)]
    }

    /// What rules see of it, which is what they would see in a column of this type.
    pub fn read<'a>(
        &'a self,
        raw: &'a [u8],
        text: &'a mut Vec<u8>,
        digits: &'a mut [u8; MAX_DIGIT_BYTES],
    ) -> Option<Value<'a>> {
        match self.spelling {
            Spelling::Symbol => Some(Value::other("an enum or a UUID", raw, b"")),
            _ => self.scalar.read(raw, text, digits),
        }
    }

    /// From a [`Value`]'s `stored` form. None if it does not fit.
    pub fn raw_of(&self, stored: &[u8]) -> Option<Vec<u8>> {
        let mut raw = Vec::new();
        self.scalar.write(stored, &mut raw)?;
        raw.truncate(self.scalar.narrow(&raw)?.len());
        Some(raw)
    }

    /// What an envelope holds of a raw value.
    pub fn padded(&self, mut raw: Vec<u8>) -> Vec<u8> {
        if self.spelling == Spelling::Symbol {
            raw.resize(raw.len().max(1).next_multiple_of(SYMBOL_BLOCK), 0);
        }
        raw
    }

    /// The inverse of [`Self::padded`]. None if the plaintext is no value of this type.
    pub fn unpadded<'a>(&self, plaintext: &'a [u8]) -> Option<&'a [u8]> {
        match self.spelling {
            Spelling::Symbol => plaintext.split(|&byte| byte == 0).next(),
            _ => Some(plaintext).filter(|it| self.width().is_none_or(|width| width == it.len())),
        }
    }
}

fn split_name(name: &str) -> Option<[&str; 3]> {
    let Some((base, arguments)) = name.split_once('[') else {
        return Some([name, "", ""]);
    };
    let arguments = arguments.strip_suffix(']')?;
    let (first, second) = arguments.split_once(',').unwrap_or((arguments, ""));
    Some([base, first, second])
}

fn describe(parts: [&str; 3]) -> Option<(Scalar, Spelling)> {
    let signed = |width, date_unit| Scalar::integer(width, true, date_unit);
    let number = |width, is_signed| (Scalar::integer(width, is_signed, None), Spelling::Integer);
    let fixed = |width| (Scalar::Fixed(vec![0; width]), Spelling::Hex);
    let decimal = |width, precision: &str, scale: &str| {
        let scale = precision.parse::<u8>().and(scale.parse::<i8>()).ok()?;
        Some((Scalar::decimal(width, scale), Spelling::Decimal(scale)))
    };
    Some(match parts {
        ["bool", "", ""] => (Scalar::Boolean, Spelling::Boolean),
        ["int8", "", ""] => number(1, true),
        ["int16", "", ""] => number(2, true),
        ["int32", "", ""] => number(4, true),
        ["int64", "", ""] => number(8, true),
        ["uint8", "", ""] => number(1, false),
        ["uint16", "", ""] => number(2, false),
        ["uint32", "", ""] => number(4, false),
        ["uint64", "", ""] => (Scalar::UNSIGNED_LONG, Spelling::Decimal(0)),
        ["float16", "", ""] => fixed(2),
        ["float32", "", ""] => (Scalar::Float, Spelling::Float),
        ["float64", "", ""] => (Scalar::Double, Spelling::Float),
        ["decimal32", precision, scale] => decimal(4, precision, scale)?,
        ["decimal64", precision, scale] => decimal(8, precision, scale)?,
        ["decimal128", precision, scale] => decimal(16, precision, scale)?,
        ["decimal256", precision, scale] => decimal(32, precision, scale)?,
        ["date32", "", ""] => (signed(4, Some(DateUnit::Days)), Spelling::Date),
        ["date64", "", ""] => return describe(["timestamp", "ms", ""]),
        ["time32", unit @ ("s" | "ms"), ""] => (signed(4, None), Spelling::Time(tick(unit)?.1)),
        ["time64", unit @ ("us" | "ns"), ""] => (signed(8, None), Spelling::Time(tick(unit)?.1)),
        ["timestamp", unit, zone] => {
            let ((unit, nanos), is_zoned) = (tick(unit)?, !zone.is_empty());
            (signed(8, Some(unit)), Spelling::Instant { nanos, is_zoned })
        }
        ["duration", unit, ""] => tick(unit).map(|_| number(8, true))?,
        ["interval", "months", ""] => fixed(4),
        ["interval", "days", ""] => fixed(8),
        ["interval", "nanos", ""] => fixed(16),
        ["fixed", size, ""] => fixed(size.parse().ok().filter(|&it| it <= MAX_FIXED_SIZE)?),
        ["uuid", "", ""] => (fixed(16).0, Spelling::Uuid),
        ["binary", "", ""] => (Scalar::Text(Kind::Bytes), Spelling::Hex),
        ["symbol", "", ""] => (Scalar::Text(Kind::String), Spelling::Symbol),
        _ => return None,
    })
}

/// A unit of time, and how many nanoseconds it is.
fn tick(unit: &str) -> Option<(DateUnit, i64)> {
    Some(match unit {
        "s" => (DateUnit::Seconds, 1_000_000_000),
        "ms" => (DateUnit::Millis, 1_000_000),
        "us" => (DateUnit::Micros, 1_000),
        "ns" => (DateUnit::Nanos, 1),
        _ => return None,
    })
}
