"""Ratios with their spread, as a table and as a plot."""

import html
import math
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

    def margin(self, value: float) -> float | None:
        """1 is on target, and more is better."""
        if self.at_least:
            return value / self.at_least
        return self.at_most / value if self.at_most else None

    def row(self) -> str:
        target = f"≥ {self.at_least:g}" if self.at_least else ""
        target += f"≤ {self.at_most:g}" if self.at_most else ""
        target += ", **missed**" if (self.margin(self.median) or 1) < 1 else ""
        spread = f"{min(self.samples):.3g}–{max(self.samples):.3g}"
        return f"| {self.work} | {self.median:.3g} {self.unit} | {spread} | {target} |"


def ratios(numerators: Samples, denominators: Samples) -> list[float]:
    return [above / below for above, below in zip(numerators, denominators, strict=True)]


def plot(figures: Sequence[Figure]) -> str:
    """One bar for each target, on a logarithmic scale, with the spread as a line."""
    targets = [figure for figure in figures if figure.margin(1)]
    middle, height = 640, 22 * len(targets) + 50

    def x(margin: float | None) -> int:
        return round(middle + 70 * max(-2.5, min(2.5, math.log2(margin or 1))))

    shapes = [f'<rect width="840" height="{height}" fill="white"/>']
    for margin, label in ((0.25, "4 × worse"), (1, "target"), (4, "4 × better")):
        shapes.append(f'<path d="M{x(margin)} 26V{height - 8}" stroke="#bbb"/>')
        shapes.append(f'<text x="{x(margin)}" y="18" text-anchor="middle">{label}</text>')
    for row, figure in enumerate(targets):
        y, end = 44 + 22 * row, x(figure.margin(figure.median))
        low, high = (x(figure.margin(pick(figure.samples))) for pick in (min, max))
        colour = "#2a7f62" if end >= middle else "#c8553d"
        shapes.append(f'<text x="8" y="{y + 4}">{html.escape(figure.work)}</text>')
        shapes.append(f'<path d="M{middle} {y}H{end}" stroke="{colour}" stroke-width="14"/>')
        shapes.append(f'<path d="M{low} {y}H{high}" stroke="black"/>')
    start = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 840 {height}" '
    return "\n".join([start + 'font-family="sans-serif" font-size="13">', *shapes, "</svg>\n"])
