"""How long a paced producer waits for its acknowledgements."""

import statistics
from collections.abc import Iterator

from .figures import Figure, ratios
from .stage import Stage, measure

RATE = 10_000
SECONDS = 2
# A tail is mostly the broker's pauses, so it takes many short turns to tell two proxies apart.
TURNS = 25


def figures(stage: Stage) -> Iterator[Figure]:
    with stage.proxy() as proxy, stage.topic("plain") as plain, stage.topic("encrypted") as topic:
        ways = [(stage.kafka.address("HAPROXY"), plain), (proxy.bootstrap, topic)]

        def turn() -> list[dict[str, float]]:
            return [measure("produce", *way, SECONDS * RATE, f"--rate={RATE}") for way in ways]

        for _ in range(3):
            turn()
        turns = [turn() for _ in range(TURNS)]
    for name, target in (("p50", None), ("p99", 1.25)):
        theirs, ours = ([it[way][name] for it in turns] for way in (0, 1))
        work = f"{name} produce latency at 10,000 records a second"
        unit = f"× HAProxy's ({statistics.median(ours) * 1e3:.1f} ms)"
        yield Figure(work, ratios(ours, theirs), unit, at_most=target)
