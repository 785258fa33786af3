"""Python's `reveal` beside the engine alone, and the data service beside a local `cat`."""

import filecmp
import importlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from resource import RUSAGE_CHILDREN, getrusage
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from harness import binary
from harness.admission import resource
from harness.package import stage_package
from harness.process import Command
from harness.service import Service

from .figures import Figure
from .parquet import PERSONAL, table
from .stage import REPEATS, measure, mebibytes

ROWS = 100_000
PASSES = 3
GROWTH = 4
READER = {"reader": {"serviceAccount": "bench/reader"}}
GRANT = {"topics": ["*"], "grants": [{"serviceAccounts": ["bench/reader"], "keys": ["default"]}]}


def figures(folder: Path, rows: int = ROWS) -> Iterator[Figure]:
    folder = folder / "lake"
    sys.path.insert(0, str(stage_package(folder / "package")))
    rules, keyring = folder / "encrypt.yaml", folder / "keyring"
    rules.write_text(json.dumps({"rules": [{"field": it, "action": "encrypt"} for it in PERSONAL]}))
    engine = importlib.import_module("topicveil").open(policy=rules, keyring=keyring)
    clear = pa.concat_tables([table(rows)] * 5).combine_chunks()
    safe = engine.protect(clear)
    yield from reveal(folder, engine, clear, safe)

    for name, copies in ("small", 1), ("large", GROWTH):
        whole = pa.concat_tables([safe] * copies)
        pq.write_table(whole, folder / f"{name}.parquet", row_group_size=rows)
    pq.write_table(safe.slice(0, rows), folder / "some.parquet")
    convert: Command = [binary(), "cat", "-o", "jsonl", folder / "some.parquet"]
    lines = subprocess.run(convert, capture_output=True).stdout
    assert lines.count(b'"tv1:') == rows * len(PERSONAL)
    (folder / "small.jsonl").write_bytes(lines)
    (folder / "large.jsonl").write_bytes(GROWTH * lines)
    yield from streaming(folder, "Parquet", "parquet", "arrow")
    yield from streaming(folder, "JSON Lines", "jsonl", "jsonl")


def reveal(folder: Path, engine: Any, clear: Any, safe: Any) -> Iterator[Figure]:
    """The engine's time is on one thread, and leaves out its start and its input."""
    envelopes = safe.select(PERSONAL)
    with pa.ipc.new_file(folder / "envelopes.arrow", envelopes.schema) as file:
        file.write_table(envelopes, max_chunksize=8192)
    assert engine.reveal(safe).equals(clear)
    values = safe.num_rows * len(PERSONAL)

    def engine_seconds(passes: int) -> float:
        before = getrusage(RUSAGE_CHILDREN)
        assert measure("reveal", folder / "envelopes.arrow", folder / "keyring", passes) == values
        after = getrusage(RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    longer, elapsed = [], []
    for _ in range(REPEATS):
        alone = engine_seconds(PASSES) - engine_seconds(0)
        started, began = time.process_time(), time.monotonic()
        for _ in range(PASSES):
            engine.reveal(safe)
        ours = time.process_time() - started
        longer.append(ours / alone)
        elapsed.append((time.monotonic() - began) / alone)
    unit = f"× the engine's processor time ({ours / PASSES / values * 1e9:.0f} ns a value)"
    yield Figure("Python's `reveal`, 2 of 30 columns", elapsed, "× the engine's time", at_most=1.5)
    yield Figure("Its processor time, on all threads", longer, unit, at_most=1.5)


def seconds(command: Command, output: Path = Path("/dev/null")) -> float:
    with output.open("wb") as file:
        started = time.monotonic()
        done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE)
    assert done.returncode == 0, done.stderr.decode()
    return time.monotonic() - started


def is_same(one: Path, other: Path, output: str) -> bool:
    if output == "jsonl":
        return filecmp.cmp(one, other, shallow=False)
    return bool(pa.ipc.open_stream(one).read_all().equals(pa.ipc.open_stream(other).read_all()))


def streaming(folder: Path, label: str, extension: str, output: str) -> Iterator[Figure]:
    """The client shares the cores with the service, and reads over TLS."""
    small, large = folder / f"small.{extension}", folder / f"large.{extension}"
    policy, keyring = json.dumps(resource("AccessPolicy", "bench", **GRANT)), folder / "keyring"
    sources = [{"name": it.stem, "path": it} for it in (small, large)]
    cat: Command = [binary(), "cat", "-o", output]
    local: Command = [*cat, "--keyring", keyring, small]

    def served(source: Path, into: Path = Path("/dev/null")) -> tuple[float, float]:
        """Its seconds, and the peak memory of a service that has done nothing else."""
        with Service(folder / "service", policy, sources, READER, keyring=keyring) as service:
            (folder / "token").write_text(service.tokens["reader"])
            login: Command = ["--server-ca", service.ca, "--token-file", folder / "token"]
            taken = seconds([*cat, "--server", service.url, *login, source.stem], into)
            return taken, mebibytes(service.pid, "VmHWM")

    seconds(local, folder / "local")
    served(small, folder / "served")
    assert is_same(folder / "local", folder / "served", output)
    speeds, growth = [], []
    for _ in range(REPEATS):
        theirs, (ours, memory) = seconds(local), served(small)
        speeds.append(theirs / ours)
        growth.append(served(large)[1] / memory)
    megabytes = small.stat().st_size / 1e6
    unit = f"× a local `cat` ({megabytes / ours:.0f} MB a second)"
    yield Figure(f"The data service, {label} as `-o {output}`", speeds, unit, at_least=0.5)
    work = f"Its memory for {GROWTH * megabytes:.0f} MB of {label}"
    yield Figure(work, growth, f"× that for {megabytes:.0f} MB ({memory:.0f} MiB)", at_most=1.25)
