"""Arrow batches on their way in and out."""

import threading
from collections.abc import Callable, Iterator, Sized
from typing import Any, Protocol

import pyarrow as pa

from .errors import DataError


class ArrowData(Protocol):
    """A table or reader of pyarrow, a frame of pandas or Polars, a DuckDB relation and the like."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Stream:
    """Rows that are worked on as they are taken, a batch at a time.

    Each pass starts from the first row. Another library reports an error of ours as one of its own;
    use the stream in a `with` block to get ours.
    """

    def __init__(
        self, schema: pa.Schema, batches: Callable[[], Iterator[pa.RecordBatch]], repeats: bool
    ) -> None:
        self.schema = schema
        self.repeats = repeats
        self._batches = batches
        self._first_pass = threading.Lock()
        self._failure: BaseException | None = None

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        try:
            # A reader that is used up gives no rows, which would pass for an empty table.
            if not self.repeats and not self._first_pass.acquire(blocking=False):
                raise DataError("this stream's input can be read only once: keep `read_all()`")
            yield from self._batches()
        except (Exception, KeyboardInterrupt) as error:
            self._failure = error
            raise

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object:
        # No pass starts before a batch is asked for: DuckDB first takes a stream for its schema.
        reader = pa.RecordBatchReader.from_batches(self.schema, iter(self))
        return reader.__arrow_c_stream__(requested_schema)

    def read_all(self) -> pa.Table:
        return pa.Table.from_batches(list(self), self.schema)

    def __enter__(self) -> "Stream":
        self._failure = None
        return self

    def __exit__(self, _kind: object, raised: BaseException | None, _trace: object) -> None:
        failure, self._failure = self._failure, None
        if failure is not None and failure is not raised:
            raise failure


def as_stream(data: ArrowData) -> Stream:
    if isinstance(data, Stream):
        return data
    if not hasattr(data, "__arrow_c_stream__"):
        raise TypeError(
            f"a {type(data).__name__} has no __arrow_c_stream__: pass a table, frame or reader"
        )
    unread = [_reader(data)]

    def batches() -> Iterator[pa.RecordBatch]:
        yield from unread.pop() if unread else _reader(data)

    return Stream(unread[0].schema, batches, repeats=isinstance(data, Sized))


def _reader(data: ArrowData) -> pa.RecordBatchReader:
    # Taken as it is, a reader raises its own exceptions, and not just their text.
    if isinstance(data, pa.RecordBatchReader):
        return data
    try:
        return pa.RecordBatchReader.from_stream(data)
    except pa.ArrowException as error:
        # For pandas, the first of the two messages quotes a value and the last names its column.
        raise DataError(
            f"this {type(data).__name__} cannot be read as an Arrow table ({error.args[-1]}): "
            "give it named columns, each of one Arrow type"
        ) from None
