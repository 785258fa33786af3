"""`topicveil verify` beside a consumer that does nothing with its records."""

import json
from collections.abc import Iterator
from pathlib import Path

from confluent_kafka.schema_registry import Schema

from harness import ROOT, binary

from .figures import Figure
from .files import timed
from .stage import REPEATS, RULES, Stage, generator, measure

RECORDS = 2_000_000
PARTITIONS = 4
SPREAD = ("--partitions", str(PARTITIONS))


def figures(stage: Stage) -> Iterator[Figure]:
    rules, bootstrap = stage.folder / "verify.yaml", stage.kafka.bootstrap
    rules.write_text(json.dumps({"rules": RULES["encrypted"]}))
    with stage.proxy() as proxy:
        writers = {"in clear": (bootstrap, RECORDS), "encrypted": (proxy.bootstrap, 0)}
        for label, (writer, plaintext) in writers.items():
            with stage.topic("encrypted", PARTITIONS) as topic:
                # As a serializer does. Under another subject, the look-up takes a second.
                schema = Schema((ROOT / "bench/order.avsc").read_text(), "AVRO")
                stage.registry.client().register_schema(f"{topic}-value", schema)
                measure("produce", writer, topic, RECORDS // 10, *SPREAD)
                _, _, small = verify(stage, rules, topic)
                measure("produce", writer, topic, RECORDS - RECORDS // 10, *SPREAD)
                speeds, peaks = [], []
                for _ in range(REPEATS):
                    consume = ["consume", bootstrap, topic, str(RECORDS), *SPREAD]
                    bare, _ = timed([generator(), *consume], stage.folder / "consumed")
                    counts, seconds, peak = verify(stage, rules, topic)
                    assert counts == [RECORDS, plaintext, 0], counts
                    speeds.append(bare / seconds)
                    peaks.append(peak)
            work = f"Verify, three fields {label}"
            yield Figure(work, speeds, "× a bare consumer's speed", 0.7)
            yield Figure(f"{work}, memory", peaks, f"MiB; {small:.0f} for a tenth of the records")


def verify(stage: Stage, rules: Path, topic: str) -> tuple[list[int], float, float]:
    """The counts, the seconds from start to exit, and the peak memory."""
    where = ["--bootstrap", stage.kafka.bootstrap, "--registry", stage.registry.url]
    options = [*where, "--topic", topic, "-o", "json"]
    report = stage.folder / "verification"
    seconds, peak = timed([binary(), "verify", "-f", rules, *options], report)
    (found,) = json.loads(report.read_text())["topics"]
    return [found[it] for it in ("records", "plaintext", "unread")], seconds, peak
