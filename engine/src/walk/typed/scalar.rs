//! Reading and writing values as the little-endian bytes that Arrow arrays and typed envelopes hold.

use crate::walk::{DateUnit, Kind, Value, parse, print};

/// The widest decimal.
pub(crate) const MAX_DIGIT_BYTES: usize = 32;

#[derive(Clone)]
pub(crate) enum Scalar {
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
    /// Rules see `size` bytes of it.
    Decimal {
        width: usize,
        size: usize,
        scale: usize,
    },
}

impl Scalar {
    /// An unsigned 64-bit integer, with room for a sign.
    pub const UNSIGNED_LONG: Self = Self::Decimal {
        width: 8,
        size: 9,
        scale: 0,
    };

    pub fn integer(width: usize, is_signed: bool, date_unit: Option<DateUnit>) -> Self {
        let kind = match width == 8 || (width == 4 && !is_signed) {
            true => Kind::Long,
            false => Kind::Int,
        };
        Self::Integer {
            kind,
            width,
            is_signed,
            date_unit,
        }
    }

    pub fn decimal(width: usize, scale: i8) -> Self {
        let (size, scale) = (width, usize::try_from(scale).unwrap_or(0));
        Self::Decimal { width, size, scale }
    }

    /// None for text.
    pub fn width(&self) -> Option<usize> {
        Some(match *self {
            Self::Text(_) => return None,
            Self::Boolean => 1,
            Self::Float => 4,
            Self::Double => 8,
            Self::Fixed(ref zero) => zero.len(),
            Self::Integer { width, .. } | Self::Decimal { width, .. } => width,
        })
    }

    #[cfg(feature = "arrow")]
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
    #[cfg(feature = "arrow")]
    pub fn is_same(&self, written: &[u8], raw: &[u8]) -> bool {
        written.starts_with(raw) && self.narrow(written) == Some(raw)
    }

    /// What [`Self::write`] wrote, as an array holds it. None if it does not fit.
    pub fn narrow<'a>(&self, raw: &'a [u8]) -> Option<&'a [u8]> {
        match *self {
            Self::Text(_) => Some(raw),
            Self::Boolean | Self::Float | Self::Double | Self::Fixed(_) => {
                Some(raw).filter(|it| Some(it.len()) == self.width())
            }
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

/// A big-endian two's complement number in so many bytes, if it fits.
pub(crate) fn resized(number: &[u8], size: usize) -> Option<Vec<u8>> {
    let sign = if number.first().is_some_and(|&it| it >= 0x80) {
        0xff
    } else {
        0
    };
    let (dropped, kept) = number.split_at(number.len().saturating_sub(size));
    let mut bytes = vec![sign; size - kept.len()];
    bytes.extend_from_slice(kept);
    let keeps_sign = bytes.first()? & 0x80 == sign & 0x80;
    (keeps_sign && dropped.iter().all(|&it| it == sign)).then_some(bytes)
}

pub(super) fn widen(bytes: &[u8], is_signed: bool) -> Option<i64> {
    let is_negative = is_signed && *bytes.last()? >= 0x80;
    let mut wide = [if is_negative { 0xff } else { 0 }; 8];
    wide.get_mut(..bytes.len())?.copy_from_slice(bytes);
    Some(i64::from_le_bytes(wide))
}
