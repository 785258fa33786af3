"""The engine alone."""

import statistics
from collections.abc import Iterator

from .figures import Figure, ratios
from .stage import REPEATS, measure

LIBRARIES = {
    "Avro": ("apache-avro", 7),
    "Json": ("serde_json", 3),
    "Protobuf": ("prost-reflect", 3),
}


def figures() -> Iterator[Figure]:
    times = measure("engine", 2 * REPEATS)
    faster = ratios(times["regex baseline"], times["regex"])
    yield Figure("Engine, 1 KB Avro, three regex rules", faster, "× apache-avro's speed", 10)
    for kind, (library, target) in LIBRARIES.items():
        name = kind.replace("Json", "JSON")
        for size, label in ((1000, "1 KB"), (200, "200 B")):
            yield Figure(
                f"Engine, {label} {name}, three fields encrypted",
                ratios(times[f"{kind} {size} baseline"], times[f"{kind} {size}"]),
                f"× {library}'s speed ({statistics.median(times[f'{kind} {size}']):.0f} ns)",
                at_least=target if size == 1000 else None,
            )
        longer = ratios(times[f"{kind} 10000"], times[f"{kind} 1000"])
        yield Figure(f"Engine, 10 KB {name}", longer, "× the time of 1 KB", at_most=10)
    more = ratios(times["500 rules"], times["regex"])
    yield Figure("500 rules of which three apply", more, "× the time of those three", at_most=1.1)
    caesar = ratios(times["caesar"], times["Avro 1000"])
    yield Figure("The Caesar processor, 1 KB", caesar, "× the time to encrypt three fields")
