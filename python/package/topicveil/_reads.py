"""A read that the service has opened, and the rows of its splits."""

import base64
import json
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

import pyarrow as pa
from urllib3 import HTTPResponse

from ._transport import SPLITS, Connection, failure
from .errors import UnavailableError, report, warn

ENDING_MARK = b"\x1e"
MAX_ENDING_BYTES = 4096
# In a result's schema, so that `write` can name the read that its rows came from.
READ_ID = b"topicveil.read"
BY_POLICY = {
    "withheld": "the policy withholds {} rows from this reader",
    "closed": "{} values stay encrypted, perhaps in other columns: this caller and purpose have no "
    "grant for their key, or the service lacks it",
}
SHORTFALLS = {
    "skippedFiles": "{} files of the source are links or of no known format, and were not read",
    "unreadable": "{} rows are damaged, and were left out",
    "undecided": "`where` could not be evaluated on {} rows, which were left out: a field is null, "
    "absent, encrypted or of another type, so test it first with has(record.FIELD)",
    "deleted": "Kafka deleted {} offsets after the read was opened",
    "unread": "{} rows have a part that was not inspected, and so perhaps not decrypted",
}


@dataclass(frozen=True)
class Read:
    id: str
    schema: pa.Schema
    skipped_files: int
    ticket: str = field(repr=False)
    splits: list[str] = field(repr=False)


def open_read(connection: Connection, request: Mapping[str, Any]) -> Read:
    answer = connection.call("/v1/reads", {k: v for k, v in request.items() if v is not None})
    schema = pa.ipc.open_stream(base64.b64decode(answer["schema"])).schema
    schema = schema.with_metadata({**(schema.metadata or {}), READ_ID: answer["id"]})
    return Read(answer["id"], schema, answer["skippedFiles"], answer["ticket"], answer["splits"])


def split_batches(
    connection: Connection, ticket: str, split: str, counts: Counter[str]
) -> Iterator[pa.RecordBatch]:
    """Adds to `counts` at its end. Arrow alone would take a cut between batches for the end."""
    request = {"ticket": ticket, "split": split, "summary": True}
    cut = UnavailableError("the service's answer broke off before its end: read again")
    with connection.open(SPLITS, request) as response:
        # Or Arrow would find it closed on reaching its end.
        cast(HTTPResponse, response).auto_close = False
        rows = 0
        try:
            for batch in pa.ipc.open_stream(response):
                rows += batch.num_rows
                yield batch
        except (pa.ArrowInvalid, OSError) as error:
            raise cut from error
        ending = response.read(MAX_ENDING_BYTES + 2)
    if not (ending.startswith(ENDING_MARK) and ending.endswith(b"\n")):
        raise cut
    told = json.loads(ending[1:])
    if "error" in told:
        raise failure(told["error"])
    if told["summary"]["rows"] != rows:
        raise cut
    counts.update({name: told["summary"].get(name, 0) for name in (*BY_POLICY, *SHORTFALLS)})


def conclude(counts: Mapping[str, int], strict: bool) -> None:
    for name, text in BY_POLICY.items():
        if counts.get(name):
            warn(text.format(counts[name]))
    report([text.format(counts[it]) for it, text in SHORTFALLS.items() if counts.get(it)], strict)
