//! Dates and times past the range of Arrow's calendar, for which its JSON has an error message as the value.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use arrow_array::{Array, Int64Array};
use arrow_cast::cast;
use arrow_cast::display::array_value_to_string;
use arrow_json::writer::{Encoder, EncoderFactory, EncoderOptions, NullableEncoder};
use arrow_schema::{ArrowError, DataType, FieldRef, TimeUnit};

const DAY_SECONDS: i64 = 86_400;
/// The Gregorian calendar repeats after so many years and days.
const CYCLE: (i64, i64) = (400, 146_097);
/// Arrow's calendar ends a little after this many.
const NEAR_CYCLES: u64 = 600;

pub(super) fn factory() -> Arc<dyn EncoderFactory> {
    Arc::new(FarTimes)
}

#[derive(Debug)]
struct FarTimes;

/// Each value as JSON.
struct Spelt(Vec<String>);

impl Encoder for Spelt {
    fn encode(&mut self, index: usize, out: &mut Vec<u8>) {
        out.extend_from_slice(self.0[index].as_bytes());
    }
}

fn per_day(unit: &TimeUnit) -> i64 {
    DAY_SECONDS
        * match unit {
            TimeUnit::Second => 1,
            TimeUnit::Millisecond => 1_000,
            TimeUnit::Microsecond => 1_000_000,
            TimeUnit::Nanosecond => 1_000_000_000,
        }
}

impl EncoderFactory for FarTimes {
    fn make_default_encoder<'a>(
        &self,
        _: &'a FieldRef,
        array: &'a dyn Array,
        _: &'a EncoderOptions,
    ) -> Result<Option<NullableEncoder<'a>>, ArrowError> {
        let (per_day, has_date) = match array.data_type() {
            DataType::Date32 => (1, true),
            DataType::Date64 => (per_day(&TimeUnit::Millisecond), true),
            DataType::Timestamp(unit, _) => (per_day(unit), true),
            DataType::Time32(unit) | DataType::Time64(unit) => (per_day(unit), false),
            _ => return Ok(None),
        };
        let counts = cast(array, &DataType::Int64)?;
        let counts = counts.as_primitive::<Int64Type>();
        let cycles = |count: i64| count / per_day / CYCLE.1;
        let is_far = |count: i64| match has_date {
            true => cycles(count).unsigned_abs() > NEAR_CYCLES,
            false => !(0..per_day).contains(&count),
        };
        if !counts.iter().flatten().any(is_far) {
            return Ok(None);
        }
        let spell = |(index, count): (usize, Option<i64>)| match count.filter(|it| is_far(*it)) {
            None => Ok(format!("\"{}\"", array_value_to_string(array, index)?)),
            Some(count) if has_date => {
                let near = Int64Array::from(vec![count - cycles(count) * CYCLE.1 * per_day]);
                let text = array_value_to_string(&cast(&near, array.data_type())?, 0)?;
                let (year, rest) = text.split_once('-').unwrap_or_default();
                let year = year.parse::<i64>().unwrap_or_default() + cycles(count) * CYCLE.0;
                Ok(format!("\"{year:+}-{rest}\""))
            }
            // No clock shows it.
            Some(count) => Ok(count.to_string()),
        };
        let all: Result<_, ArrowError> = counts.iter().enumerate().map(spell).collect();
        let encoder = Box::new(Spelt(all?));
        Ok(Some(NullableEncoder::new(encoder, array.nulls().cloned())))
    }
}
