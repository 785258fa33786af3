"""The proxy's memory under many rules with regular expressions."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import Kafka, Proxy, eventually, unique

from .figures import Figure
from .stage import REPEATS, Stage, mebibytes

MOST_MEBIBYTES = {200: 64, 2000: 128}
FIELDS = 20
TAILS = ("123-order_42", "٤٥٦-заказ名前é")


def figures(stage: Stage) -> Iterator[Figure]:
    for count, most in MOST_MEBIBYTES.items():
        runs = [memory(stage.kafka, stage.folder / unique("proxy"), count) for _ in range(REPEATS)]
        before, after = zip(*runs, strict=True)
        work = f"Proxy memory, {count:,} regex rules"
        yield Figure(work, before, "MiB", at_most=most)
        yield Figure(f"{work}, after all are edited", after, "MiB", at_most=most)


def memory(kafka: Kafka, folder: Path, count: int, measure: str = "VmRSS") -> tuple[float, float]:
    """RSS once every rule has matched, and the same after every rule has been edited."""
    with Proxy(folder, rules("ID", count), kafka.bootstrap) as proxy:
        exercise(kafka, proxy, "ID", count)
        before, policies = mebibytes(proxy.pid, measure), policies_applied(proxy)
        proxy.write_rules(rules("NO", count))
        eventually(lambda: policies_applied(proxy) > policies, "the edited rules")
        exercise(kafka, proxy, "NO", count)
        return before, mebibytes(proxy.pid, measure)


def rules(prefix: str, count: int) -> str:
    masking = {"type": "pattern-match", "action": "mask"}
    each = [
        {"field": f"f{n % FIELDS}", "regex": rf"{prefix}{n}-\d{{3}}-\w{{4,12}}", **masking}
        for n in range(count)
    ]
    return json.dumps({"rules": each})


def policies_applied(proxy: Proxy) -> int:
    return proxy.log().count("a new policy is in force")


def exercise(kafka: Kafka, proxy: Proxy, prefix: str, count: int) -> None:
    """Each rule gets a match in ASCII, one beyond it, and a near miss."""
    topic, sent, expected = kafka.create_topic(), [], []
    for first in range(0, count, FIELDS):
        for tail in (*TAILS, "123-заказ😀"):
            record = {f"f{n}": f"{prefix}{first + n}-{tail}" for n in range(FIELDS)}
            sent.append(json.dumps(record, ensure_ascii=False))
            expected.append(dict.fromkeys(record, "") if tail in TAILS else record)
    kafka.produce(topic, sent, via=proxy.bootstrap)
    assert kafka.events(topic) == expected
    kafka.delete_topics(topic)
