"""The engine on Spark's executors, through `mapInArrow`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import pyarrow as pa

from .._jobs import survey, through_engine
from ..engine import Engine
from ..errors import report
from ..stream import Stream
from .types import conform, narrowed_field

if TYPE_CHECKING:
    from pyspark.sql import DataFrame
    from pyspark.sql.types import StructType

SAMPLE_ROWS = 10_000


def protect(frame: "DataFrame", engine: Engine) -> "DataFrame":
    """Applies the produce rules. Keys are made here, on the driver, and by no executor."""
    return _mapped(frame, engine, True, _no_rows(frame.schema))


def reveal(frame: "DataFrame", engine: Engine, schema: "StructType | None" = None) -> "DataFrame":
    """Decrypts, and applies the fetch rules.

    Spark needs the types before it runs. They are those of the envelopes in the first 10,000 rows,
    or those of `schema`, which is the frame's as it was before `protect`.
    """
    if schema is not None:
        return _mapped(frame, engine, False, _no_rows(frame.schema), _no_rows(schema).schema)
    return _mapped(frame, engine, False, _sample(frame))


@dataclass(frozen=True)
class Partitions:
    """What Spark pickles for each task."""

    engine: Engine
    protects: bool
    # In UTC: an envelope carries its type, which must not depend on the session's time zone.
    given: pa.Schema
    # As the engine gives it, and as Spark takes it.
    types: pa.Schema
    schema: pa.Schema

    def __call__(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        output = through_engine(
            self.engine._settings(self.protects),
            Stream(self.given, lambda: (conform(it, self.given) for it in batches), repeats=False),
            protects=self.protects,
            strict=self.engine.strict,
            types=None if self.protects else self.types,
            # One partition may well lack a path. The driver has checked the frame.
            checks_rules=False,
        )
        yield from (conform(batch, self.schema) for batch in output)


def _mapped(
    frame: "DataFrame",
    engine: Engine,
    protects: bool,
    sample: pa.Table,
    types: pa.Schema | None = None,
) -> "DataFrame":
    from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema

    settings = engine._settings(protects)
    output, unmatched = survey(settings, sample, protects, types)
    # A key of a map, or a path in a column of JSON, shows only in rows.
    if unmatched and not sample.num_rows:
        rows = _sample(frame)
        unmatched = survey(settings, rows, protects, types)[1] if rows.num_rows else []
    report(unmatched, engine.strict)
    schema = from_arrow_schema(pa.schema(map(narrowed_field, output)))
    is_large = frame.sparkSession.conf.get("spark.sql.execution.arrow.useLargeVarTypes") == "true"
    expected = to_arrow_schema(schema, timezone="UTC", prefers_large_types=is_large)
    return frame.mapInArrow(
        Partitions(engine, protects, _no_rows(frame.schema).schema, output, expected), schema
    )


def _no_rows(schema: "StructType") -> pa.Table:
    from pyspark.sql.pandas.types import to_arrow_schema

    return pa.Table.from_batches([], to_arrow_schema(schema, timezone="UTC"))


def _sample(frame: "DataFrame") -> pa.Table:
    return _no_rows(frame.schema) if frame.isStreaming else frame.limit(SAMPLE_ROWS).toArrow()
