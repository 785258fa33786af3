"""One monitor replica beside a consumer that does nothing with its records."""

import json
import time
from collections.abc import Iterator

from harness import eventually, unique
from harness.monitor import Monitor

from .figures import Figure
from .stage import FIELDS, REPEATS, Stage, measure

RECORDS = 900_000


def figures(stage: Stage) -> Iterator[Figure]:
    rules = stage.folder / "monitor.yaml"
    patterns = zip(FIELDS, ("^Mehmet Novak$", "@example.org$", "^4000[0-9]{12}$"), strict=True)
    matching = [{"field": name, "type": "pattern-match", "regex": it} for name, it in patterns]
    rules.write_text(json.dumps({"rules": matching}))
    bootstrap, speeds = stage.kafka.bootstrap, []
    with stage.topic("watched") as topic, stage.topic("events") as events:
        measure("produce", bootstrap, topic, RECORDS)
        for _ in range(REPEATS):
            bare = RECORDS / measure("consume", bootstrap, topic, RECORDS)["seconds"]
            monitor = Monitor(
                stage.folder / unique("monitor"),
                *("-f", rules, "--bootstrap", bootstrap, "--registry", stage.registry.url),
                *("--topic", topic, "--group", unique("group"), "--violations-topic", events),
            )
            monitor.start()
            stage.callback(monitor.kill)
            speeds.append(speed(monitor, topic) / bare)
            monitor.kill()
    yield Figure(
        "Monitor, one replica, three regex rules", speeds, "× a bare consumer's speed", 0.7
    )


def speed(monitor: Monitor, topic: str) -> float:
    def inspected() -> float | None:
        return monitor.metric("records_total", topic)

    # To read the metrics takes time from the same cores, so it is done seldom.
    counts = [(eventually(inspected, interval=0.05), time.monotonic())]
    while counts[-1][0] < RECORDS:
        time.sleep(0.2)
        counts.append((inspected() or 0, time.monotonic()))
        assert len(counts) < 1000, "the monitor has stalled"
    (first, started), (last, ended) = counts[0], counts[-2]
    return (last - first) / (ended - started)
