"""The client of the data service, which holds the keys and applies the policy."""

import io
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlencode

import pyarrow as pa

from ._reads import READ_ID, conclude, open_read, split_batches
from ._transport import Transport
from .errors import ConfigError, report, warn
from .stream import ArrowData, Stream, as_stream

ROWS_PER_UPLOADED_BATCH = 8192
VIEWS = [(pa.string_view(), pa.large_string()), (pa.binary_view(), pa.large_binary())]


@dataclass(frozen=True)
class Written:
    """A file that the service has stored. `changed` counts the rows that a rule protected."""

    id: str
    file: str
    rows: int
    changed: int


@dataclass(frozen=True)
class Client:
    """From `connect`. Threads can share it, and it can be forked and pickled."""

    _transport: Transport
    purpose: str | None
    strict: bool

    def read(
        self,
        source: str,
        *,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        since: datetime | None = None,
    ) -> pa.Table:
        """A source's rows as this caller may see them. `where` is CEL; `since` is for topics."""
        return self.read_stream(source, columns=columns, where=where, since=since).read_all()

    def read_stream(
        self,
        source: str,
        *,
        columns: Sequence[str] | None = None,
        where: str | None = None,
        since: datetime | None = None,
    ) -> Stream:
        """`read`, for more than fits in memory. Every pass gives the same rows, as one read."""
        if isinstance(columns, str) or (columns is not None and len(columns) == 0):
            raise ConfigError("give `columns` as a list of one name or more, or None for all")
        if since is not None and since.utcoffset() is None:
            raise ConfigError("give `since` a time zone")
        request = {
            "source": source,
            "purpose": self.purpose,
            "columns": None if columns is None else list(columns),
            "where": where,
            "since": since and since.isoformat(),
        }
        with self._transport.connected() as connection:
            read = open_read(connection, request)
        conclude({"skippedFiles": read.skipped_files}, self.strict)

        def batches() -> Iterator[pa.RecordBatch]:
            counts: Counter[str] = Counter()
            with self._transport.connected() as connection:
                for split in read.splits:
                    yield from split_batches(connection, read.ticket, split, counts)
            conclude(counts, self.strict)

        return Stream(read.schema, batches, repeats=True)

    def write(
        self, source: str, data: ArrowData, *, derived_from: Sequence[pa.Table | Stream | str] = ()
    ) -> Written:
        """Stores the rows under the produce rules as one new Parquet file, or stores nothing.

        `derived_from` names, for lineage, the results of `read` that they came from, or their IDs.
        """
        if isinstance(derived_from, str | pa.Table | Stream):
            derived_from = [derived_from]
        stream = as_stream(data)
        reads = ",".join(map(_read_id, derived_from))
        query = {"source": source, "purpose": self.purpose, "from": reads}
        path = "/v1/writes?" + urlencode({name: it for name, it in query.items() if it})
        # The stream's own error, such as an OSError, must not pass for the network's.
        with (
            stream,
            self._transport.connected() as connection,
            connection.open(path, upload=lambda: _encode(stream), repeats=stream.repeats) as sent,
        ):
            answer = connection.parse(sent.read())
        stored = f"{answer['file']} has been stored, but"
        if answer["unread"]:
            report([f"{stored} {answer['unread']} rows were not wholly inspected"], self.strict)
        # No error, since it depends on what else this caller has written through that replica.
        if unmatched := ", ".join(answer.get("unmatchedRules", ())):
            warn(f"{stored} no row has the path of rule {unmatched}: check the columns' names")
        elif answer["rows"] and not answer["changed"]:
            warn(f"{stored} no rule changed any row: check the columns' names against the rules")
        return Written(answer["id"], answer["file"], answer["rows"], answer["changed"])


def _read_id(read: pa.Table | Stream | str) -> str:
    if isinstance(read, str):
        return read
    metadata = getattr(getattr(read, "schema", None), "metadata", None) or {}
    if READ_ID not in metadata:
        raise ConfigError("`derived_from` takes what `read` returned, or the ID of a read")
    return str(metadata[READ_ID].decode())


def _without_views(field: pa.Field) -> pa.Field:
    """Each slice of a column of views, such as Polars' text, would carry all the column's bytes."""
    kind = field.type
    if pa.types.is_struct(kind):
        kind = pa.struct(map(_without_views, kind))
    elif pa.types.is_map(kind):
        kind = pa.map_(_without_views(kind.key_field), _without_views(kind.item_field))
    elif pa.types.is_list(kind):
        kind = pa.list_(_without_views(kind.value_field))
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(_without_views(kind.value_field))
    elif pa.types.is_fixed_size_list(kind):
        kind = pa.list_(_without_views(kind.value_field), kind.list_size)
    return field.with_type(next((plain for view, plain in VIEWS if view == kind), kind))


def _encode(stream: Stream) -> Iterator[bytes]:
    """If the stream fails, the request is never ended, and so nothing is stored."""
    sink = io.BytesIO()
    schema = pa.schema(map(_without_views, stream.schema), stream.schema.metadata)
    writer = pa.ipc.new_stream(sink, schema)
    for given in stream:
        batch = given if schema == stream.schema else given.cast(schema)
        for start in range(0, batch.num_rows, ROWS_PER_UPLOADED_BATCH):
            writer.write_batch(batch.slice(start, ROWS_PER_UPLOADED_BATCH))
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    writer.close()
    yield sink.getvalue()


def connect(
    url: str,
    *,
    purpose: str | None = None,
    token: str | None = None,
    token_file: str | os.PathLike[str] | None = None,
    ca: str | os.PathLike[str] | None = None,
    timeout: float = 300,
    strict: bool = True,
) -> Client:
    """A client of `topicveil serve`. Nothing is sent before the first read or write.

    With neither `token` nor `token_file`, the token is in TOPICVEIL_TOKEN, or in the file that
    TOPICVEIL_TOKEN_FILE names, or in the pod's. `ca` is a PEM file to trust in place of the
    system's authorities. `timeout` is the seconds to wait on a silent or busy service. With
    `strict=False`, what would be an `IncompleteError` is a warning.
    """
    token_path, ca_path = (None if it is None else os.path.abspath(it) for it in (token_file, ca))
    transport = Transport(url, token, token_path, ca_path, timeout)
    return Client(transport, purpose or os.environ.get("TOPICVEIL_PURPOSE") or None, strict)
