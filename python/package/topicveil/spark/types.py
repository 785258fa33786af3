"""Arrow's types, narrowed to those that Spark has."""

import pyarrow as pa

from ..errors import DataError

SUBSTITUTES = {
    pa.string_view(): pa.string(),
    pa.large_string(): pa.string(),
    pa.binary_view(): pa.binary(),
    pa.large_binary(): pa.binary(),
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.float16(): pa.float32(),
    pa.date64(): pa.date32(),
    pa.time32("s"): pa.time64("ns"),
    pa.time32("ms"): pa.time64("ns"),
}


def narrowed(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return narrowed(kind.storage_type)
    if pa.types.is_dictionary(kind):
        return narrowed(kind.value_type)
    if pa.types.is_struct(kind):
        return pa.struct(map(narrowed_field, kind))
    if pa.types.is_map(kind):
        return pa.map_(narrowed_field(kind.key_field), narrowed_field(kind.item_field))
    if hasattr(kind, "value_field"):
        return pa.list_(narrowed_field(kind.value_field))
    return SUBSTITUTES.get(kind, kind)


def narrowed_field(field: pa.Field) -> pa.Field:
    return field.with_type(narrowed(field.type))


def conform(batch: pa.RecordBatch, schema: pa.Schema) -> pa.RecordBatch:
    """Spark takes a batch only with exactly its own types. No value is rounded to fit them."""
    columns = []
    for column, field in zip(batch.columns, schema, strict=True):
        try:
            columns.append(column if column.type == field.type else column.cast(field.type))
        except pa.ArrowException:
            # Arrow's message quotes the value.
            raise DataError(
                f"the column {field.name} is {column.type}, and Spark's {field.type} cannot hold "
                "all of it: leave it out, or give it another type with .schema(...)"
            ) from None
    return pa.RecordBatch.from_arrays(columns, schema=schema)
