"""Labelled text, and scoring against it."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

SENTENCES = ["presidio-synth", "kiji", "wikigold", "wnut17"]
FIELDS = ["presidio-fields", "kiji-fields"]


class Span(NamedTuple):
    start: int
    end: int
    type: str


class Sample(NamedTuple):
    text: str
    spans: list[Span]


class Score(NamedTuple):
    gold: int = 0
    found: int = 0
    right: int = 0

    @property
    def f1(self) -> float:
        return 2 * self.right / max(self.gold + self.found, 1)


def spans_of(line: bytes) -> list[Span]:
    return sorted(Span(s["start"], s["end"], s["type"]) for s in json.loads(line)["spans"])


def read(folder: Path, name: str) -> list[Sample]:
    lines = (folder / f"{name}.jsonl").read_bytes().splitlines()
    return [Sample(json.loads(line)["text"], spans_of(line)) for line in lines]


def pool(scores: Iterable[Score]) -> Score:
    return Score(*map(sum, zip(*scores, strict=True)))


def score_one(gold: list[Span], found: list[Span]) -> Score:
    """A found span is right if it overlaps a gold span of its type that no earlier one took."""
    left = list(gold)
    for span in found:
        hits = [
            g for g in left if g.type == span.type and span.start < g.end and g.start < span.end
        ]
        if hits:
            left.remove(hits[0])
    return Score(len(gold), len(found), len(gold) - len(left))


def score(samples: list[Sample], found: list[list[Span]]) -> Score:
    return pool(score_one(s.spans, f) for s, f in zip(samples, found, strict=True))


def print_table(columns: dict[str, dict[str, Score]]) -> None:
    """One row for each set and each pool of sets, one column for each system."""
    rows = {name: [name] for name in SENTENCES + FIELDS}
    rows |= {"sentences, pooled": SENTENCES, "fields, pooled": FIELDS}
    print(f"{'precision recall F1':<20}" + "".join(f"{system:>22}" for system in columns))
    for row, names in rows.items():
        pooled = [pool(scores[name] for name in names) for scores in columns.values()]
        cells = (
            f"{s.right / max(s.found, 1):.3f} {s.right / s.gold:.3f} {s.f1:.3f}" for s in pooled
        )
        print(f"{row:<20}" + "".join(f"{cell:>22}" for cell in cells))
