//! A raw value as text and back, with nothing lost. What has no other spelling is `0x` and its bytes.

use jiff::SignedDuration;
use jiff::civil::{Date, DateTime, Time, date};

use super::scalar::widen;
use super::{MAX_DIGIT_BYTES, Scalar, ValueType};
use crate::crypto::Content;
use crate::walk::print;

const EPOCH: DateTime = date(1970, 1, 1).at(0, 0, 0, 0);
const NANOS_IN_SECOND: i128 = 1_000_000_000;
const NANOS_IN_DAY: i64 = 86_400_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Spelling {
    Boolean,
    Integer,
    Float,
    /// With its scale.
    Decimal(i8),
    Date,
    /// In units of so many nanoseconds, as is the next.
    Time(i64),
    Instant {
        nanos: i64,
        is_zoned: bool,
    },
    Uuid,
    Symbol,
    Hex,
}

impl ValueType {
    /// Appends the text, and says whether JSON would have it without quotes.
    pub fn spell(&self, raw: &[u8], out: &mut Vec<u8>) -> Content {
        self.spell_usually(raw, out).unwrap_or_else(|| {
            out.extend_from_slice(b"0x");
            push_hex(raw, out);
            Content::Raw
        })
    }

    /// Appends nothing if it gives None.
    fn spell_usually(&self, raw: &[u8], out: &mut Vec<u8>) -> Option<Content> {
        match (self.spelling, &self.scalar) {
            (Spelling::Boolean, _) => print(raw != [0], out),
            (Spelling::Integer, &Scalar::Integer { is_signed, .. }) => {
                print(widen(raw, is_signed)?, out)
            }
            (Spelling::Float, _) => return spell_float(raw, out),
            (Spelling::Decimal(scale), _) => {
                let (mut text, mut digits) = (Vec::new(), [0; MAX_DIGIT_BYTES]);
                self.scalar.read(raw, &mut text, &mut digits)?;
                out.extend_from_slice(Some(&text).filter(|it| !it.is_empty())?);
                match scale {
                    0.. => out,
                    _ => print(format_args!("e{}", scale.unsigned_abs()), out),
                }
            }
            _ => return self.spell_as_string(raw, out).map(|()| Content::Raw),
        };
        Some(Content::Json)
    }

    fn spell_as_string(&self, raw: &[u8], out: &mut Vec<u8>) -> Option<()> {
        let moment = |nanos| after_epoch(i128::from(widen(raw, true)?) * i128::from(nanos));
        match self.spelling {
            Spelling::Date => _ = print(moment(NANOS_IN_DAY)?.date(), out),
            Spelling::Time(nanos) => {
                let moment = moment(nanos).filter(|it| it.date() == EPOCH.date())?;
                print(moment.time(), out);
            }
            Spelling::Instant { nanos, is_zoned } => {
                print(moment(nanos)?, out);
                out.extend(is_zoned.then_some(b'Z'));
            }
            Spelling::Uuid if raw.len() == 16 => {
                for group in [0..4, 4..6, 6..8, 8..10, 10..16] {
                    out.extend((group.start > 0).then_some(b'-'));
                    push_hex(&raw[group], out);
                }
            }
            Spelling::Symbol if !raw.starts_with(b"0x") && str::from_utf8(raw).is_ok() => {
                out.extend_from_slice(raw);
            }
            _ => return None,
        }
        Some(())
    }

    /// The inverse of [`Self::spell`].
    pub fn unspell(&self, text: &[u8]) -> Option<Vec<u8>> {
        let raw = match text.strip_prefix(b"0x") {
            Some(digits) => from_hex(digits)?,
            None => self.unspell_usual(str::from_utf8(text).ok()?)?,
        };
        self.width().is_none_or(|it| it == raw.len()).then_some(raw)
    }

    fn unspell_usual(&self, text: &str) -> Option<Vec<u8>> {
        let (moment, nanos) = match self.spelling {
            Spelling::Boolean | Spelling::Integer | Spelling::Float | Spelling::Symbol => {
                return self.raw_of(text.as_bytes());
            }
            Spelling::Decimal(scale) => return self.unspell_decimal(text, scale),
            Spelling::Uuid => return from_hex(text.replace('-', "").as_bytes()),
            Spelling::Hex => return None,
            Spelling::Date => (text.parse::<Date>().ok()?.into(), NANOS_IN_DAY),
            Spelling::Time(nanos) => (EPOCH.date().to_datetime(text.parse::<Time>().ok()?), nanos),
            Spelling::Instant { nanos, .. } => (text.trim_end_matches('Z').parse().ok()?, nanos),
        };
        let (since, nanos) = (EPOCH.duration_until(moment).as_nanos(), i128::from(nanos));
        let count = i64::try_from(since / nanos)
            .ok()
            .filter(|_| since % nanos == 0)?;
        self.scalar.narrow(&count.to_le_bytes()).map(Into::into)
    }

    fn unspell_decimal(&self, text: &str, scale: i8) -> Option<Vec<u8>> {
        let Scalar::Decimal { size, .. } = self.scalar else {
            return None;
        };
        let digits = match scale {
            0.. => text,
            _ => text.strip_suffix(&format!("e{}", scale.unsigned_abs()))?,
        };
        let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
        if fraction.len() != usize::try_from(scale).unwrap_or(0) {
            return None;
        }
        let unscaled: i128 = [whole, fraction].concat().parse().ok()?;
        self.raw_of(&super::scalar::resized(&unscaled.to_be_bytes(), size)?)
    }
}

fn after_epoch(nanos: i128) -> Option<DateTime> {
    let seconds = i64::try_from(nanos / NANOS_IN_SECOND).ok()?;
    let duration = SignedDuration::new(seconds, (nanos % NANOS_IN_SECOND) as i32);
    EPOCH.checked_add(duration).ok()
}

/// None for a NaN that `NaN` would not bring back bit for bit.
fn spell_float(raw: &[u8], out: &mut Vec<u8>) -> Option<Content> {
    let is_finite = if let Ok(bytes) = raw.try_into() {
        let number = Some(f32::from_le_bytes(bytes));
        let number = number.filter(|it| !it.is_nan() || bytes == f32::NAN.to_le_bytes())?;
        print(format_args!("{number:?}"), out);
        number.is_finite()
    } else {
        let number = Some(f64::from_le_bytes(raw.try_into().ok()?));
        let number = number.filter(|it| !it.is_nan() || raw == f64::NAN.to_le_bytes())?;
        print(format_args!("{number:?}"), out);
        number.is_finite()
    };
    Some(if is_finite {
        Content::Json
    } else {
        Content::Raw
    })
}

fn push_hex(bytes: &[u8], out: &mut Vec<u8>) {
    let digit = |nibble: u8| b"0123456789abcdef"[usize::from(nibble)];
    out.extend(bytes.iter().flat_map(|it| [digit(it >> 4), digit(it & 15)]));
}

fn from_hex(digits: &[u8]) -> Option<Vec<u8>> {
    let nibble = |digit: u8| char::from(digit).to_digit(16).map(|it| it as u8);
    let byte = |pair: &[u8]| Some(nibble(pair[0])? << 4 | nibble(*pair.get(1)?)?);
    digits.chunks(2).map(byte).collect()
}
