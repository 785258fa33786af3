//! Arrow's types, and the names that envelopes have for them.

use arrow_schema::{DataType, Field, IntervalUnit, TimeUnit};

use super::text::GEOMETRY_EXTENSION;
use crate::walk::typed::{Scalar, ValueType};
use crate::walk::{DateUnit, Kind};

pub(super) const UUID_EXTENSION: &str = "arrow.uuid";

const UNITS: [(TimeUnit, &str); 4] = [
    (TimeUnit::Second, "s"),
    (TimeUnit::Millisecond, "ms"),
    (TimeUnit::Microsecond, "us"),
    (TimeUnit::Nanosecond, "ns"),
];

const SIMPLE: [(DataType, &str); 17] = [
    (DataType::Boolean, "bool"),
    (DataType::Int8, "int8"),
    (DataType::Int16, "int16"),
    (DataType::Int32, "int32"),
    (DataType::Int64, "int64"),
    (DataType::UInt8, "uint8"),
    (DataType::UInt16, "uint16"),
    (DataType::UInt32, "uint32"),
    (DataType::UInt64, "uint64"),
    (DataType::Float16, "float16"),
    (DataType::Float32, "float32"),
    (DataType::Float64, "float64"),
    (DataType::Date32, "date32"),
    (DataType::Date64, "date64"),
    (
        DataType::Interval(IntervalUnit::YearMonth),
        "interval[months]",
    ),
    (DataType::Interval(IntervalUnit::DayTime), "interval[days]"),
    (
        DataType::Interval(IntervalUnit::MonthDayNano),
        "interval[nanos]",
    ),
];

/// That of a dictionary's values, and any other type as it is.
pub(super) fn plain(kind: &DataType) -> &DataType {
    match kind {
        DataType::Dictionary(_, values) => values,
        _ => kind,
    }
}

pub(super) fn scalar(kind: &DataType) -> Option<Scalar> {
    use DataType::*;
    Some(match (kind, kind.primitive_width()) {
        (Boolean, _) => Scalar::Boolean,
        (Utf8 | LargeUtf8 | Utf8View, _) => Scalar::Text(Kind::String),
        (Binary | LargeBinary | BinaryView, _) => Scalar::Text(Kind::Bytes),
        (Float32, _) => Scalar::Float,
        (Float64, _) => Scalar::Double,
        (FixedSizeBinary(size), _) => Scalar::Fixed(vec![0; usize::try_from(*size).ok()?]),
        (Float16 | Interval(_), Some(width)) => Scalar::Fixed(vec![0; width]),
        (
            Decimal32(_, scale) | Decimal64(_, scale) | Decimal128(_, scale) | Decimal256(_, scale),
            Some(width),
        ) => Scalar::decimal(width, *scale),
        (UInt64, _) => Scalar::UNSIGNED_LONG,
        (_, Some(width @ ..=8)) => {
            let date_unit = match kind {
                Date32 => Some(DateUnit::Days),
                Timestamp(TimeUnit::Second, _) => Some(DateUnit::Seconds),
                Date64 | Timestamp(TimeUnit::Millisecond, _) => Some(DateUnit::Millis),
                Timestamp(TimeUnit::Microsecond, _) => Some(DateUnit::Micros),
                Timestamp(TimeUnit::Nanosecond, _) => Some(DateUnit::Nanos),
                _ => None,
            };
            Scalar::integer(width, !kind.is_unsigned_integer(), date_unit)
        }
        _ => return None,
    })
}

/// None if the column can hold an envelope as it is.
pub(super) fn value_type(field: &Field) -> Option<ValueType> {
    use DataType::*;
    let unit = |unit: &TimeUnit| UNITS.iter().find(|it| it.0 == *unit).map(|it| it.1);
    let name = match (plain(field.data_type()), field.extension_type_name()) {
        (Decimal32(precision, scale), _) => format!("decimal32[{precision},{scale}]"),
        (Decimal64(precision, scale), _) => format!("decimal64[{precision},{scale}]"),
        (Decimal128(precision, scale), _) => format!("decimal128[{precision},{scale}]"),
        (Decimal256(precision, scale), _) => format!("decimal256[{precision},{scale}]"),
        (Time32(it), _) => format!("time32[{}]", unit(it)?),
        (Time64(it), _) => format!("time64[{}]", unit(it)?),
        (Duration(it), _) => format!("duration[{}]", unit(it)?),
        (Timestamp(it, None), _) => format!("timestamp[{}]", unit(it)?),
        (Timestamp(it, Some(zone)), _) => format!("timestamp[{},{zone}]", unit(it)?),
        (FixedSizeBinary(16), Some(UUID_EXTENSION)) => "uuid".into(),
        (FixedSizeBinary(size), _) => format!("fixed[{size}]"),
        (Binary | LargeBinary | BinaryView, Some(GEOMETRY_EXTENSION)) => "binary".into(),
        (kind, _) => SIMPLE.iter().find(|it| it.0 == *kind)?.1.into(),
    };
    ValueType::parse(name.as_bytes())
}

pub(super) fn data_type(value_type: &ValueType) -> Option<DataType> {
    use DataType::*;
    let [base, first, second] = value_type.parts();
    let unit = || UNITS.iter().find(|it| it.1 == first).map(|it| it.0);
    let decimal = |make: fn(u8, i8) -> DataType, most: u8| {
        let (precision, scale) = (first.parse().ok()?, second.parse().ok()?);
        let is_valid = (1..=most).contains(&precision) && i16::from(scale) <= i16::from(precision);
        is_valid.then(|| make(precision, scale))
    };
    Some(match base {
        "decimal32" => decimal(Decimal32, 9)?,
        "decimal64" => decimal(Decimal64, 18)?,
        "decimal128" => decimal(Decimal128, 38)?,
        "decimal256" => decimal(Decimal256, 76)?,
        "time32" => Time32(unit()?),
        "time64" => Time64(unit()?),
        "duration" => Duration(unit()?),
        "timestamp" => Timestamp(
            unit()?,
            Some(second).filter(|it| !it.is_empty()).map(Into::into),
        ),
        "uuid" | "fixed" => FixedSizeBinary(value_type.width()?.try_into().ok()?),
        "binary" => Binary,
        _ => SIMPLE
            .iter()
            .find(|it| it.1 == value_type.name())?
            .0
            .clone(),
    })
}
