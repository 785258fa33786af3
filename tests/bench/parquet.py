"""Encrypting two columns of a wide Parquet file, beside pyarrow reading and writing it."""

import json
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from harness import binary
from harness.process import Command

from .figures import Figure
from .files import timed
from .stage import REPEATS

ROWS = 500_000
PERSONAL = ["name", "email"]
WORDS = "steel blue cotton lamp garden large travel wooden cable kitchen organic spare".split()  # noqa: SIM905


def table(length: int = ROWS) -> Any:
    """Two personal columns, and four each of seven kinds."""
    seeded, rows = random.Random(1), range(length)
    names = [f"{seeded.choice(WORDS).title()} Novak{seeded.getrandbits(16)}" for _ in rows]
    columns = {"name": names, "email": [f"{it.replace(' ', '.')}@example.com" for it in names]}
    kinds: dict[str, tuple[Any, Callable[[], object]]] = {
        "id": (pa.int64(), lambda: seeded.getrandbits(40)),
        "count": (pa.int32(), lambda: seeded.getrandbits(6)),
        "price": (pa.float64(), lambda: seeded.getrandbits(16) / 100),
        "at": (pa.timestamp("ms"), lambda: 1_700_000_000_000 + seeded.getrandbits(34)),
        "flag": (pa.bool_(), lambda: seeded.choice([True, False, None])),
        "kind": (pa.string(), lambda: seeded.choice(WORDS)),
        "note": (pa.string(), lambda: " ".join(seeded.choices(WORDS, k=5))),
    }
    for name, (kind, value) in kinds.items():
        for copy in range(4):
            columns[f"{name}{copy}"] = pa.array([value() for _ in rows], kind)
    return pa.table(columns)


def figures(folder: Path) -> Iterator[Figure]:
    source, rules, original = folder / "wide.parquet", folder / "encrypt.yaml", table()
    pq.write_table(original, source)
    rules.write_text(json.dumps({"rules": [{"field": it, "action": "encrypt"} for it in PERSONAL]}))
    protect: Command = [binary(), "protect", "-f", rules, "--keyring", folder / "keyring", source]
    speeds = []
    for _ in range(REPEATS):
        started = time.monotonic()
        pq.write_table(pq.read_table(source), folder / "theirs.parquet")
        theirs = time.monotonic() - started
        ours, memory = timed(protect, folder / "ours.parquet")
        speeds.append(theirs / ours)
    written = pq.read_table(folder / "ours.parquet")
    assert written.drop_columns(PERSONAL).equals(original.drop_columns(PERSONAL))
    assert all(pc.all(pc.starts_with(written[it], "tv1:")).as_py() for it in PERSONAL)
    unit = f"× pyarrow's speed ({ROWS / ours:,.0f} rows a second, in {memory:.0f} MiB)"
    yield Figure("Parquet, 2 of 30 columns encrypted", speeds, unit, at_least=0.8)
