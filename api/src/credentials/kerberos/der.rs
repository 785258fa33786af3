//! As much of DER as Kerberos' messages need. Fields are found by number, and no other is read.

use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const TIME: u8 = 0x18;
const STRING: u8 = 0x1b;
const SEQUENCE: u8 = 0x30;
const APPLICATION: u8 = 0x60;
const CONTEXT: u8 = 0xa0;
const TIME_FORMAT: &str = "%Y%m%d%H%M%SZ";

fn element(tag: u8, content: &[u8]) -> Vec<u8> {
    let length = content.len().to_be_bytes();
    let digits = &length[content.len().leading_zeros() as usize / 8..];
    match u8::try_from(content.len()) {
        Ok(short @ ..0x80) => [&[tag, short], content].concat(),
        _ => [&[tag, 0x80 | digits.len() as u8], digits, content].concat(),
    }
}

pub fn integer(value: u32) -> Vec<u8> {
    // One more bit than the value needs, for the sign.
    let length = (32 - value.leading_zeros() as usize) / 8 + 1;
    element(INTEGER, &u64::from(value).to_be_bytes()[8 - length..])
}

pub fn flags(bits: u32) -> Vec<u8> {
    element(BIT_STRING, &u64::from(bits).to_be_bytes()[3..])
}

pub fn octets(bytes: &[u8]) -> Vec<u8> {
    element(OCTET_STRING, bytes)
}

pub fn string(text: &str) -> Vec<u8> {
    element(STRING, text.as_bytes())
}

pub fn time(at: Timestamp) -> Vec<u8> {
    element(TIME, at.strftime(TIME_FORMAT).to_string().as_bytes())
}

pub fn list(items: impl IntoIterator<Item = Vec<u8>>) -> Vec<u8> {
    element(SEQUENCE, &items.into_iter().flatten().collect::<Vec<_>>())
}

/// A sequence of numbered fields. An empty one is left out.
pub fn record<const N: usize>(fields: [(u8, Vec<u8>); N]) -> Vec<u8> {
    let present = fields.into_iter().filter(|(_, value)| !value.is_empty());
    list(present.map(|(number, value)| element(CONTEXT | number, &value)))
}

pub fn application(number: u8, content: &[u8]) -> Vec<u8> {
    element(APPLICATION | number, content)
}

#[derive(Clone, Copy)]
pub struct Value<'a> {
    tag: u8,
    /// With its tag and length.
    pub encoded: &'a [u8],
    pub content: &'a [u8],
}

impl<'a> Value<'a> {
    /// The value with which `bytes` begin.
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (&[tag, first], rest) = bytes.split_first_chunk()?;
        let (length, rest) = match first {
            ..=0x7f => (usize::from(first), rest),
            0x81..=0x84 => {
                let (digits, rest) = rest.split_at_checked(usize::from(first & 0x7f))?;
                let length = digits.iter().fold(0, |sum, &it| sum << 8 | usize::from(it));
                (length, rest)
            }
            _ => return None,
        };
        let (content, after) = rest.split_at_checked(length)?;
        let encoded = &bytes[..bytes.len() - after.len()];
        Some(Self {
            tag,
            encoded,
            content,
        })
    }

    /// The content, if this is the message with that number.
    pub fn application(self, number: u8) -> Option<&'a [u8]> {
        (self.tag == APPLICATION | number).then_some(self.content)
    }

    /// The record inside a message with that number.
    pub fn message(bytes: &'a [u8], number: u8) -> Option<Self> {
        Self::parse(Self::parse(bytes)?.application(number)?)
    }

    pub fn items(self) -> impl Iterator<Item = Self> {
        let mut rest = self.content;
        std::iter::from_fn(move || {
            let item = Self::parse(rest)?;
            rest = &rest[item.encoded.len()..];
            Some(item)
        })
    }

    pub fn field(self, number: u8) -> Option<Self> {
        Self::parse(self.items().find(|it| it.tag == CONTEXT | number)?.content)
    }

    /// `None` if it is negative.
    pub fn integer(self) -> Option<u32> {
        let is_natural = self.tag == INTEGER && *self.content.first()? < 0x80;
        let push = |sum: u32, &digit: &u8| Some(sum.checked_mul(256)? | u32::from(digit));
        self.content.iter().try_fold(0, push).filter(|_| is_natural)
    }

    pub fn string(self) -> Option<&'a str> {
        str::from_utf8(self.content).ok()
    }

    pub fn time(self) -> Option<Timestamp> {
        let time = DateTime::strptime(TIME_FORMAT, self.content).ok()?;
        TimeZone::UTC.to_timestamp(time).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn integers_and_lengths_take_their_shortest_form() {
        assert_eq!(integer(0), [2, 1, 0]);
        assert_eq!(integer(127), [2, 1, 127]);
        assert_eq!(integer(128), [2, 2, 0, 128]);
        assert_eq!(
            Value::parse(&integer(u32::MAX)).unwrap().integer(),
            Some(u32::MAX)
        );
        assert_eq!(octets(&[7; 127])[..3], [4, 127, 7]);
        assert_eq!(octets(&[7; 128])[..4], [4, 0x81, 128, 7]);
        assert_eq!(octets(&[7; 256])[..5], [4, 0x82, 1, 0, 7]);
    }

    #[test]
    fn no_cut_or_changed_byte_causes_a_panic() {
        let at = Timestamp::from_second(1_700_000_000).unwrap();
        let fields = [(0, octets(&[0; 200])), (1, integer(300)), (2, time(at))];
        let message = application(11, &record(fields));
        let read = |bytes: &[u8]| {
            let record = Value::message(bytes, 11)?;
            Some((record.field(1)?.integer()?, record.field(2)?.time()?))
        };
        assert_eq!(read(&message), Some((300, at)));
        for index in 0..message.len() {
            assert_eq!(read(&message[..index]), None);
            for byte in 0..=255 {
                let mut changed = message.clone();
                changed[index] = byte;
                read(&changed);
            }
        }
    }
}
