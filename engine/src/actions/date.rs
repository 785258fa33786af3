//! Makes a date the first instant of its year or month, in the unit or spelling that it came in.

use std::ops::Range;

use jiff::Span;
use jiff::civil::{Date, date};
use topicveil_rules::DatePrecision;

use crate::walk::{DateUnit, Value, parse};

const EPOCH: Date = date(1970, 1, 1);
const SECONDS_PER_DAY: i64 = 86_400;

/// `text` is read as the type of `value`. None if it is not certainly a date.
pub(super) fn coarsen(text: &[u8], value: &Value, precision: DatePrecision) -> Option<Vec<u8>> {
    match value.date_unit {
        Some(unit) => Some(of_number(parse(text)?, unit, precision)?.to_string().into()),
        None if value.kind.is_text() => of_text(text, precision),
        None => None,
    }
}

fn of_number(number: i64, unit: DateUnit, precision: DatePrecision) -> Option<i64> {
    let up_to = |most: i64| Some(number).filter(|it| (0..=most).contains(it));
    let per_day = match unit {
        DateUnit::Days => 1,
        DateUnit::Seconds => SECONDS_PER_DAY,
        DateUnit::Millis => SECONDS_PER_DAY * 1_000,
        DateUnit::Micros => SECONDS_PER_DAY * 1_000_000,
        DateUnit::Nanos => SECONDS_PER_DAY * 1_000_000_000,
        DateUnit::Year => return up_to(9999),
        DateUnit::MonthOfYear if precision == DatePrecision::Month => return up_to(12),
        // Zero stays, as it says that the date has no such part.
        DateUnit::MonthOfYear => return Some(up_to(12)?.min(1)),
        DateUnit::DayOfMonth => return Some(up_to(31)?.min(1)),
        DateUnit::NanoOfSecond => return Some(0),
    };
    let days = Span::new().try_days(number.div_euclid(per_day)).ok()?;
    let day = EPOCH.checked_add(days).ok()?;
    let first = match precision {
        DatePrecision::Year => day.first_of_year(),
        DatePrecision::Month => day.first_of_month(),
    };
    (first.duration_since(EPOCH).as_secs() / SECONDS_PER_DAY).checked_mul(per_day)
}

/// Digits are overwritten where they stand, since parsing and printing would lose the spelling.
fn of_text(text: &[u8], precision: DatePrecision) -> Option<Vec<u8>> {
    let mut reader = Reader { text, at: 0 };
    let year = reader.number(4, 9999)?;
    let is_extended = reader.eat(b"-");
    let (month_at, month) = (reader.at, reader.number(2, 12)?);
    let has_day = !is_extended || reader.eat(b"-");
    let day_at = reader.at;
    let day = if has_day { reader.number(2, 31)? } else { 1 };
    Date::new(year, month.try_into().ok()?, day.try_into().ok()?).ok()?;
    let time = match (has_day, is_extended) {
        (false, _) => 0..0,
        (_, true) if reader.eat(b"Tt ") => reader.time()?,
        (_, true) => reader.offset_of_date().map(|()| 0..0)?,
        (_, false) if reader.eat(b"Tt") => reader.time()?,
        // Eight digits alone could be any number.
        (_, false) => return None,
    };
    if !reader.rest().is_empty() {
        return None;
    }
    let mut out = text.to_vec();
    if precision == DatePrecision::Year {
        out[month_at..month_at + 2].copy_from_slice(b"01");
    }
    if has_day {
        out[day_at..day_at + 2].copy_from_slice(b"01");
    }
    for digit in out[time].iter_mut().filter(|it| it.is_ascii_digit()) {
        *digit = b'0';
    }
    Some(out)
}

struct Reader<'a> {
    text: &'a [u8],
    at: usize,
}

impl Reader<'_> {
    fn rest(&self) -> &[u8] {
        &self.text[self.at..]
    }

    /// Takes the next byte if it is one of these.
    fn eat(&mut self, any_of: &[u8]) -> bool {
        let is_next = self.rest().first().is_some_and(|it| any_of.contains(it));
        self.at += usize::from(is_next);
        is_next
    }

    fn number(&mut self, width: usize, most: i16) -> Option<i16> {
        let digits = self.rest().get(..width);
        let number = parse(digits.filter(|it| it.iter().all(u8::is_ascii_digit))?)?;
        self.at += width;
        (number <= most).then_some(number)
    }

    /// Hours, then perhaps minutes and seconds, with or without colons.
    fn clock(&mut self, most_hours: i16) -> Option<()> {
        self.number(2, most_hours)?;
        for most in [59, 60] {
            if self.eat(b":") || self.rest().first().is_some_and(u8::is_ascii_digit) {
                self.number(2, most)?;
            }
        }
        Some(())
    }

    /// Reads a time and its offset, and says where the time is.
    fn time(&mut self) -> Option<Range<usize>> {
        let start = self.at;
        self.clock(24)?;
        if self.eat(b".,") {
            while self.eat(b"0123456789") {}
        }
        let time = start..self.at;
        // Databases' exports put a space before the offset, or spell it `UTC`.
        self.eat(b" ");
        if self.eat(b"+-") {
            self.clock(23)?;
        } else if self.rest() == b"UTC" {
            self.at = self.text.len();
        } else {
            self.eat(b"Zz");
        }
        Some(time)
    }

    /// As XML Schema and Debezium write one. Without the colon, `-05` could be an hour.
    fn offset_of_date(&mut self) -> Option<()> {
        if !self.eat(b"Zz") && self.eat(b"+-") {
            self.number(2, 23)?;
            self.eat(b":").then_some(())?;
            self.number(2, 59)?;
        }
        Some(())
    }
}
