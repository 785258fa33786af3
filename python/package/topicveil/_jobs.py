"""A stream through the engine, and what the caller is told when it ends."""

from collections.abc import Iterator

import pyarrow as pa

from ._native import Job, Settings
from .errors import report, warn
from .stream import Stream

MAX_EXAMPLES = 10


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


def _examples(job: Job, blocked: bool) -> str:
    findings = [it for it in job.findings() if it.startswith("blocked") == blocked]
    return f" ({'; '.join(findings[:MAX_EXAMPLES])})" if findings else ""


def _conclude(job: Job, protects: bool, strict: bool, checks_rules: bool) -> None:
    counts, shortfalls = job.counts(), []
    missing, why = counts["given"] - counts["returned"], _examples(job, blocked=True)
    # A reader loses nothing by a row that the policy means to withhold.
    lost = missing if protects else counts["unreadable"]
    if lost:
        shortfalls.append(f"{lost} of {counts['given']} rows were left out{why}")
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
    if missing > lost:
        warn(f"the policy withholds {missing - lost} rows from this reader{why}")
    if reported := counts["reported"]:
        warn(f"{reported} rows have findings that were only reported{_examples(job, False)}")
