"""A stream through the engine, and what the caller is told when it ends."""

import re
from collections.abc import Iterator

import pyarrow as pa

from ._native import Job, Settings
from .errors import report, warn
from .stream import Stream

MAX_NOTICES_SHOWN = 3
ROW_NUMBER = re.compile(r"^row:(\d+:)? ")
# What the caller asked for, and so no news.
ROUTINE = ("masked", "encrypted", "pseudonymized", "more like these")
LEFT_OUT = ("blocked", "left out")


def through_engine(
    settings: Settings,
    source: Stream,
    *,
    protects: bool,
    strict: bool,
    types: pa.Schema | None = None,
    checks_rules: bool = True,
) -> Stream:
    def start(types: pa.Schema | None) -> tuple[Job, pa.Schema]:
        job = Job(settings, protects, source.schema, source, types)
        return job, job.take()

    # Only the envelopes tell what types come out, so the first pass begins here.
    first, schema = start(types)
    begun = [first]

    def batches() -> Iterator[pa.RecordBatch]:
        job = begun.pop() if begun else start(None if protects else schema)[0]
        try:
            while (batch := job.take()) is not None:
                yield batch
        finally:
            job.close()
        _conclude(job, protects, strict, checks_rules)

    return Stream(schema, batches, source.repeats)


def survey(
    settings: Settings, table: pa.Table, protects: bool, types: pa.Schema | None
) -> tuple[pa.Schema, list[str]]:
    """The schema that the table would get, and a line for each rule whose path it lacks."""
    job = Job(settings, protects, table.schema, table.to_batches(), types)
    schema = job.take()
    while job.take() is not None:
        pass
    return schema, _unmatched(job)


def _unmatched(job: Job) -> list[str]:
    return [
        f"no row has the path of rule {it}: check its spelling, and `topic`"
        for it in job.unmatched_rules()
    ]


def _conclude(job: Job, protects: bool, strict: bool, checks_rules: bool) -> None:
    counts = job.counts()
    notices = list(dict.fromkeys(ROW_NUMBER.sub("", it) for it in job.notices()))
    causes = [it for it in notices if it.startswith(LEFT_OUT)][:MAX_NOTICES_SHOWN]
    why = f" ({'; '.join(causes)})" if causes else ""
    shortfalls = []
    if missing := counts["given"] - counts["returned"]:
        if protects or counts["malformed"]:
            shortfalls.append(f"{missing} of {counts['given']} rows were left out{why}")
        else:
            warn(f"the policy withholds {missing} rows from this reader{why}")
    if counts["left_closed"]:
        shortfalls.append(
            f"{counts['left_closed']} envelopes did not open: check the keyring, "
            "and with an AccessPolicy the `workload` and `purpose`"
        )
    if counts["unread"]:
        shortfalls.append(f"{counts['unread']} rows have a part that was not inspected")
    if checks_rules and counts["given"]:
        shortfalls += _unmatched(job)
    report(shortfalls, strict)
    findings = [it for it in notices if not it.startswith(ROUTINE + LEFT_OUT)]
    for finding in findings[:MAX_NOTICES_SHOWN]:
        warn(finding)
