"""Ratios with their spread, as the rows of a table."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

Samples = Sequence[float]


@dataclass
class Figure:
    work: str
    samples: Samples
    unit: str
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def is_missed(self) -> bool:
        return not (self.at_least or 0) <= self.median <= (self.at_most or self.median)

    def row(self) -> str:
        target = f"≥ {self.at_least:g}" if self.at_least else ""
        target += f"≤ {self.at_most:g}" if self.at_most else ""
        target += ", **missed**" if self.is_missed else ""
        spread = f"{min(self.samples):.3g}–{max(self.samples):.3g}"
        return f"| {self.work} | {self.median:.3g} {self.unit} | {spread} | {target} |"


def ratios(numerators: Samples, denominators: Samples) -> list[float]:
    return [above / below for above, below in zip(numerators, denominators, strict=True)]
