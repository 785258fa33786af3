//! Reading and writing the Arrow types that hold no other values, as little-endian bytes.

use arrow_schema::{DataType, TimeUnit};

use crate::walk::{DateUnit, Kind, Value, parse, print};

/// The widest decimal.
pub(super) const MAX_DIGIT_BYTES: usize = 32;

pub(super) enum Scalar {
    Boolean,
    /// A string or bytes.
    Text(Kind),
    /// Dates and times too.
    Integer {
        kind: Kind,
        width: usize,
        is_signed: bool,
        date_unit: Option<DateUnit>,
    },
    Float,
    Double,
    /// With its zero.
    Fixed(Vec<u8>),
    /// An unsigned 64-bit integer is one too, with a `size` that has room for a sign.
    Decimal {
        width: usize,
        size: usize,
        scale: usize,
    },
}

impl Scalar {
    pub fn of(kind: &DataType) -> Option<Self> {
        use DataType::*;
        Some(match (kind, kind.primitive_width()) {
            (Boolean, _) => Self::Boolean,
            (Utf8 | LargeUtf8 | Utf8View, _) => Self::Text(Kind::String),
            (Binary | LargeBinary | BinaryView, _) => Self::Text(Kind::Bytes),
            (Float32, _) => Self::Float,
            (Float64, _) => Self::Double,
            (FixedSizeBinary(size), _) => Self::Fixed(vec![0; usize::try_from(*size).ok()?]),
            (Float16 | Interval(_), Some(width)) => Self::Fixed(vec![0; width]),
            (
                Decimal32(_, scale)
                | Decimal64(_, scale)
                | Decimal128(_, scale)
                | Decimal256(_, scale),
                Some(width),
            ) => Self::Decimal {
                width,
                size: width,
                scale: usize::try_from(*scale).unwrap_or(0),
            },
            (UInt64, Some(width)) => Self::Decimal {
                width,
                size: width + 1,
                scale: 0,
            },
            (_, Some(width @ ..=8)) => Self::Integer {
                kind: match width == 8 || *kind == UInt32 {
                    true => Kind::Long,
                    false => Kind::Int,
                },
                width,
                is_signed: !kind.is_unsigned_integer(),
                date_unit: match kind {
                    Date32 => Some(DateUnit::Days),
                    Timestamp(TimeUnit::Second, _) => Some(DateUnit::Seconds),
                    Date64 | Timestamp(TimeUnit::Millisecond, _) => Some(DateUnit::Millis),
                    Timestamp(TimeUnit::Microsecond, _) => Some(DateUnit::Micros),
                    Timestamp(TimeUnit::Nanosecond, _) => Some(DateUnit::Nanos),
                    _ => None,
                },
            },
            _ => return None,
        })
    }

    pub fn is_text(&self) -> bool {
        matches!(self, Self::Text(_))
    }

    /// `raw` is from an array, or from [`Self::write`]. None if it is neither.
    pub fn read<'a>(
        &'a self,
        raw: &'a [u8],
        text: &'a mut Vec<u8>,
        digits: &'a mut [u8; MAX_DIGIT_BYTES],
    ) -> Option<Value<'a>> {
        Some(match *self {
            Self::Boolean => Value::boolean(raw != [0]),
            Self::Text(kind) => Value::text(kind, raw),
            Self::Integer {
                kind,
                is_signed,
                date_unit,
                ..
            } => Value {
                date_unit,
                ..Value::number(kind, print(widen(raw, is_signed)?, text))
            },
            Self::Float => {
                let number = f32::from_le_bytes(raw.try_into().ok()?);
                Value::number(Kind::Float, print(number, text))
            }
            Self::Double => {
                let number = f64::from_le_bytes(raw.try_into().ok()?);
                Value::number(Kind::Double, print(number, text))
            }
            Self::Fixed(ref zero) => Value::other("a fixed", raw, zero),
            Self::Decimal { size, scale, .. } => {
                let digits = &mut digits[..size];
                digits.get_mut(..raw.len())?.copy_from_slice(raw);
                digits.reverse();
                Value::decimal(digits, scale, &[0; MAX_DIGIT_BYTES][..size], text)
            }
        })
    }

    /// From a value's `stored` form. A number may still be too large for [`Self::narrow`].
    pub fn write(&self, stored: &[u8], out: &mut Vec<u8>) -> Option<()> {
        match self {
            Self::Boolean => out.push(parse::<bool>(stored)?.into()),
            Self::Integer {
                kind: Kind::Int, ..
            } => out.extend(i64::from(parse::<i32>(stored)?).to_le_bytes()),
            Self::Integer { .. } => out.extend(parse::<i64>(stored)?.to_le_bytes()),
            Self::Float => out.extend(parse::<f32>(stored)?.to_le_bytes()),
            Self::Double => out.extend(parse::<f64>(stored)?.to_le_bytes()),
            Self::Decimal { size, .. } if stored.len() != *size => return None,
            Self::Decimal { .. } => out.extend(stored.iter().rev()),
            Self::Fixed(zero) if stored.len() != zero.len() => return None,
            Self::Fixed(_) | Self::Text(_) => out.extend_from_slice(stored),
        }
        Some(())
    }

    /// Whether what [`Self::write`] wrote is the value that `raw` already is.
    pub fn is_same(&self, written: &[u8], raw: &[u8]) -> bool {
        written.starts_with(raw) && self.narrow(written) == Some(raw)
    }

    /// What [`Self::write`] wrote, as an array holds it. None if it does not fit.
    pub fn narrow<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        let of_width = |width: usize| Some(raw).filter(|it| it.len() == width);
        match *self {
            Self::Text(_) => Some(raw),
            Self::Boolean => of_width(1),
            Self::Float => of_width(4),
            Self::Double => of_width(8),
            Self::Fixed(ref zero) => of_width(zero.len()),
            Self::Integer {
                width, is_signed, ..
            } => {
                let (narrow, wide) = (raw.get(..width)?, widen(raw, is_signed)?);
                (widen(narrow, is_signed)? == wide).then_some(narrow)
            }
            Self::Decimal { width, .. } => {
                let (narrow, sign) = raw.split_at_checked(width)?;
                sign.iter().all(|&it| it == 0).then_some(narrow)
            }
        }
    }
}

fn widen(bytes: &[u8], is_signed: bool) -> Option<i64> {
    let is_negative = is_signed && *bytes.last()? >= 0x80;
    let mut wide = [if is_negative { 0xff } else { 0 }; 8];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(i64::from_le_bytes(wide))
}
