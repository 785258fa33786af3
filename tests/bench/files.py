"""Masking JSON Lines, beside jq."""

import filecmp
import json
import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from harness import binary
from harness.process import Command

from .figures import Figure
from .stage import FIELDS, REPEATS, generator, mebibytes


def timed(command: Command, output: Path) -> tuple[float, float]:
    """Its seconds, and its peak memory."""
    with output.open("wb") as file:
        started, peak = time.monotonic(), 0.0
        child = subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL)
        while child.poll() is None:
            peak = max(peak, mebibytes(child.pid, "VmHWM"))
            time.sleep(0.003)
        seconds = time.monotonic() - started
    assert child.returncode < 2, command
    return seconds, peak


def figures(folder: Path) -> Iterator[Figure]:
    framed, lines, at = subprocess.check_output([generator(), "records", "json", "1000"]), [], 0
    while at < len(framed):
        end = at + 4 + int.from_bytes(framed[at : at + 4])
        lines.append(framed[at + 4 : end] + b"\n")
        at = end
    # jq writes 12.0 as 12, so the input is spelled its way, and the outputs can be compared.
    corpus = subprocess.check_output(["jq", "-c", "."], input=b"".join(lines))
    small, large, rules = folder / "small.jsonl", folder / "large.jsonl", folder / "mask.yaml"
    small.write_bytes(25 * corpus)
    large.write_bytes(250 * corpus)
    rules.write_text(json.dumps({"rules": [{"field": it, "action": "mask"} for it in FIELDS]}))
    protect: Command = [binary(), "protect", "-f", rules]
    program = " | ".join(f'.{field} = ""' for field in FIELDS)
    faster, larger = [], []
    for _ in range(REPEATS):
        theirs, _ = timed(["jq", "-c", program, small], folder / "theirs")
        ours, memory = timed([*protect, small], folder / "ours")
        assert filecmp.cmp(folder / "theirs", folder / "ours", shallow=False)
        faster.append(theirs / ours)
        larger.append(timed([*protect, large], Path("/dev/null"))[1] / memory)
    yield Figure("Masking 50 MB of JSON Lines", faster, "× jq's speed", at_least=10)
    yield Figure(
        "Memory for 500 MB of JSON Lines",
        larger,
        f"× that for 50 MB ({memory:.0f} MiB)",
        at_most=1.25,
    )
