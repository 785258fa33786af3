"""The data source's planning and reading, which need nothing of Spark's."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import environ
from typing import Any

import pyarrow as pa

from .._reads import conclude, open_read, split_batches
from .._transport import Transport
from ..errors import ConfigError, IncompleteError
from .filters import condition
from .types import conform, narrowed_field

OPTIONS = (
    *("path", "url", "purpose", "columns", "where", "since"),
    *("pushFilters", "strict", "tokenFile", "ca", "timeout"),
)


@dataclass(frozen=True)
class Task:
    """One split."""

    ticket: str = field(repr=False)
    split: str = field(repr=False)
    is_narrowed: bool


class Scan:
    """One `load()`. However often it is planned, it is one read in the audit."""

    def __init__(self, given: Mapping[str, str]) -> None:
        options = _checked(given)
        url = options.get("url") or environ.get("TOPICVEIL_URL")
        if not url:
            raise ConfigError('name the data service with .option("url", ...) or TOPICVEIL_URL')
        if not options.get("path"):
            raise ConfigError('name one source, as in .load("hr/employees")')
        if not options.get("timeout", "1").isdecimal():
            raise ConfigError("give the option timeout in whole seconds")
        timeout = int(options.get("timeout", 300))
        self.transport = Transport(url, None, options.get("tokenFile"), options.get("ca"), timeout)
        self.strict = _flag(options, "strict", True)
        self.pushes_filters = _flag(options, "pushFilters", False)
        self.where = options.get("where")
        columns = options.get("columns")
        self._request: dict[str, Any] = {
            "source": options["path"],
            "purpose": options.get("purpose") or environ.get("TOPICVEIL_PURPOSE") or None,
            "columns": None if columns is None else [it.strip() for it in columns.split(",")],
            "where": self.where,
            "since": options.get("since"),
        }
        with self.transport.connected() as connection:
            read = open_read(connection, {**self._request, "schemaOnly": True})
        self._request["ticket"] = read.ticket
        self.schema = pa.schema(map(narrowed_field, read.schema))

    def plan(self, columns: Sequence[str], filters: Iterable[Any] = ()) -> list[Task]:
        types = {it.name: it.type for it in self.schema}
        where = condition(filters, types, self.where) or None
        request = {**self._request, "where": where}
        # A read that names no column fails on one that its schema lacks, rather than dropping it.
        if list(columns) != self.schema.names:
            request["columns"] = list(columns)
        with self.transport.connected() as connection:
            read = open_read(connection, request)
        conclude({"skippedFiles": read.skipped_files}, self.strict)
        return [Task(read.ticket, it, where != (self.where or None)) for it in read.splits]

    def read(self, task: Task, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        counts: Counter[str] = Counter()
        with self.transport.connected() as connection:
            for batch in split_batches(connection, task.ticket, task.split, counts):
                yield conform(batch, schema)
        # Spark might have kept those rows, and pushing a filter must not change the answer.
        if task.is_narrowed and counts["undecided"]:
            raise IncompleteError(
                f"the service could not evaluate the filter on {counts['undecided']} rows, where a "
                "field is encrypted or of another type: leave out the option pushFilters"
            )
        conclude(counts, self.strict)


def _checked(given: Mapping[str, str]) -> dict[str, str]:
    """A misspelt `where` must not go unnoticed. Spark ignores the case of options' names."""
    known = {name.lower(): name for name in OPTIONS}
    for name in given:
        if name.lower() == "token":
            raise ConfigError("Spark shows options in its plans: use tokenFile or TOPICVEIL_TOKEN")
        if name.lower() not in known:
            raise ConfigError(f"there is no option {name}: use {', '.join(OPTIONS[1:])}")
    return {known[name.lower()]: value for name, value in given.items()}


def _flag(options: Mapping[str, str], name: str, default: bool) -> bool:
    value = options.get(name, str(default)).lower()
    if value not in ("true", "false"):
        raise ConfigError(f"set the option {name} to true or false")
    return value == "true"
