//! Avro datums as JSON Lines.

use std::borrow::Cow;
use std::sync::Once;

use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::{NamesRef, ResolvedSchema};
use apache_avro::types::Value;
use apache_avro::{AvroResult, BigDecimal, Schema as Avro, validator};

use super::container::{read_long, read_sized};
use crate::error::Problem;

/// A record's number, its datum, and the values of its partitions.
type Record<'a> = (u64, Cow<'a, [u8]>, &'a [u8]);

/// Writers do not keep to the specification's names: Polars calls its record "", and gives a field
/// whatever name its column has.
struct AnyName;

impl validator::SchemaNameValidator for AnyName {
    fn validate(&self, name: &str) -> AvroResult<usize> {
        Ok(name.rfind('.').map_or(0, |at| at + 1))
    }
}

impl validator::SchemaNamespaceValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl validator::RecordFieldNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

impl validator::EnumSymbolNameValidator for AnyName {
    fn validate(&self, _: &str) -> AvroResult<()> {
        Ok(())
    }
}

/// The library takes its validators once for the process, and keeps its own if it has already used them.
fn accept_any_name() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        let _ = validator::set_schema_name_validator(Box::new(AnyName));
        let _ = validator::set_schema_namespace_validator(Box::new(AnyName));
        let _ = validator::set_record_field_name_validator(Box::new(AnyName));
        let _ = validator::set_enum_symbol_name_validator(Box::new(AnyName));
    });
}

pub(super) fn lines<'a>(
    schema: &str,
    partitions: &[String],
    records: impl Iterator<Item = Result<Record<'a>, Problem>>,
) -> Result<Vec<u8>, Problem> {
    accept_any_name();
    let schema = Avro::parse_str(schema).map_err(Problem::new)?;
    let resolved = ResolvedSchema::try_from(&schema).map_err(Problem::new)?;
    let reader = GenericDatumReader::builder(&schema)
        .build()
        .map_err(Problem::new)?;
    let mut out = String::new();
    for record in records {
        let (number, datum, mut values) = record?;
        let json = reader.read_value(&mut &*datum).and_then(|mut value| {
            spell_out(&mut value, &schema, resolved.get_names());
            serde_json::Value::try_from(value)
        });
        // The library's own text would quote the value.
        let mut json =
            json.map_err(|_| Problem::at(number, "the record cannot be written as JSON"))?;
        for name in partitions {
            let value = read_long(&mut values)
                .filter(|&it| it == 1)
                .and_then(|_| read_sized(&mut values));
            let value = value.as_deref().map(String::from_utf8_lossy);
            json.as_object_mut()
                .into_iter()
                .for_each(|it| _ = it.insert(name.clone(), value.clone().into()));
        }
        out += &format!("{json}\n");
    }
    Ok(out.into())
}

/// Makes text of the numbers that JSON has no form for.
fn spell_out(value: &mut Value, schema: &Avro, names: &NamesRef) {
    match (&mut *value, schema) {
        (_, Avro::Ref { name }) => names
            .get(name)
            .into_iter()
            .for_each(|it| spell_out(value, it, names)),
        (Value::Union(branch, inner), Avro::Union(union)) => union
            .variants()
            .get(*branch as usize)
            .into_iter()
            .for_each(|it| spell_out(inner, it, names)),
        (Value::Array(items), Avro::Array(array)) => items
            .iter_mut()
            .for_each(|it| spell_out(it, &array.items, names)),
        (Value::Map(entries), Avro::Map(map)) => entries
            .values_mut()
            .for_each(|it| spell_out(it, &map.types, names)),
        (Value::Record(fields), Avro::Record(record)) => fields
            .iter_mut()
            .zip(&record.fields)
            .for_each(|((_, it), field)| spell_out(it, &field.schema, names)),
        (Value::Decimal(digits), Avro::Decimal(decimal)) => {
            *value = BigDecimal::new(digits.clone().into(), decimal.scale as i64)
                .to_string()
                .into()
        }
        (Value::Double(number), _) if !number.is_finite() => *value = number.to_string().into(),
        (Value::Float(number), _) if !number.is_finite() => *value = number.to_string().into(),
        _ => {}
    }
}
