"""`spark.read.format("topicveil")`: a `Scan` behind Spark's interface for Python data sources."""

from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from pyspark.sql.datasource import DataSource, DataSourceReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema, to_arrow_schema
from pyspark.sql.types import StructType

from .scan import Scan


class TopicveilSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "topicveil"

    def __init__(self, options: dict[str, str]) -> None:
        super().__init__(options)
        # Spark pickles this object, so every later step continues the read that opens here.
        self.scan = Scan(options)

    def schema(self) -> StructType:
        return from_arrow_schema(self.scan.schema)

    def reader(self, schema: StructType) -> DataSourceReader:
        return (FilteringReader if self.scan.pushes_filters else Reader)(self.scan, schema)


class Reader(DataSourceReader):
    def __init__(self, scan: Scan, schema: StructType) -> None:
        self.scan = scan
        self.schema = schema
        self.filters: list[Any] = []

    def partitions(self) -> list[InputPartition]:
        return [InputPartition(it) for it in self.scan.plan(self.schema.names, self.filters)]

    def read(self, partition: InputPartition) -> Iterator[pa.RecordBatch]:
        # For a source with no splits, Spark makes up one task.
        if partition.value is not None:
            yield from self.scan.read(partition.value, to_arrow_schema(self.schema, timezone="UTC"))


class FilteringReader(Reader):
    """Only on request: Spark gives the filter last pushed to every scan of the same `load()`."""

    def pushFilters(self, filters: list[Any]) -> Iterable[Any]:
        # Under another type or collation than the source's, a comparison means something else.
        own = {it.name: it.dataType for it in from_arrow_schema(self.scan.schema)}
        unchanged = {it.name for it in self.schema if own.get(it.name) == it.dataType}
        self.filters = [it for it in filters if getattr(it, "child", it).attribute[0] in unchanged]
        # Spark evaluates them all again.
        return filters
