"""Many topics, large records, and clients that stall."""

import contextlib
import json
import select
import socket
import time
from collections.abc import Callable, Iterator

from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema

from clients.raw import API_VERSIONS, Connection, batch
from harness import Proxy, free_port, loads, unique
from harness.relay import RelayedKafka

from .figures import Figure, ratios
from .stage import Stage

REPEATS = 3
TOPICS = 3000
FIELDS = 50_000
# Past the least time for which the proxy keeps a topic's settings.
SETTINGS_LIFETIME = 31


def seconds(work: Callable[[], object]) -> float:
    started = time.monotonic()
    work()
    return time.monotonic() - started


def proxy(stage: Stage, upstream: str | None = None, registry: str | None = None) -> Proxy:
    folder, upstream = stage.folder / unique("proxy"), upstream or stage.kafka.bootstrap
    return Proxy(folder, loads.FIELD_RULES, upstream, registry=registry)


def figures(stage: Stage) -> Iterator[Figure]:
    yield from large_records(stage)
    yield from stalls(stage)
    yield from one_core(stage)
    yield from many_topics(stage)


def many_topics(stage: Stage) -> Iterator[Figure]:
    def rounds(address: str) -> tuple[float, float]:
        producer = Producer({"bootstrap.servers": address})
        first = seconds(lambda: loads.write_to_each(producer, topics))
        time.sleep(SETTINGS_LIFETIME)
        return first, seconds(lambda: loads.write_to_each(producer, topics))

    with RelayedKafka(stage.folder / "distant") as kafka:
        topics = loads.new_topics(kafka, TOPICS)
        loads.write_to_each(Producer({"bootstrap.servers": kafka.bootstrap}), topics)
        kafka.delay, direct, ours = 0.02, [], []
        for _ in range(REPEATS):
            direct.append(rounds(kafka.relayed))
            with proxy(stage, kafka.relayed) as through:
                ours.append(rounds(through.bootstrap))
    for at, when in enumerate(("the first time", "again after 30 s")):
        slower = ratios([it[at] for it in ours], [it[at] for it in direct])
        unit = f"× a direct connection's time ({direct[-1][at]:.1f} s)"
        yield Figure(f"Writing to {TOPICS:,} topics 20 ms away, {when}", slower, unit, at_most=1.5)


def large_records(stage: Stage) -> Iterator[Figure]:
    peaks = []
    for _ in range(REPEATS):
        with proxy(stage) as through:
            loads.exchange_large_records(stage.kafka, through.bootstrap, clients=8, records=8)
            peaks.append(through.peak_memory() / 2**20)
    yield Figure("Memory, 10 MB records, 8 producers and 8 consumers", peaks, "MiB", at_most=160)


def stalls(stage: Stage) -> Iterator[Figure]:
    value = loads.large_record(500_000)

    def round_trip(address: str) -> None:
        with Connection(address) as raw:
            raw.send_fetch(healthy, raw.produce(healthy, batch([value])).offset)
            assert value in raw.fetched()[1]

    with contextlib.ExitStack() as stack:
        full, healthy = (stack.enter_context(stage.topic(it)) for it in ("full", "healthy"))
        stage.kafka.produce(full, [b"x" * 900_000] * 5)
        hung = stack.enter_context(socket.create_server(("127.0.0.1", 0), backlog=1000))
        crowds = {
            "100 consumers that stop reading": (loads.consumers_that_stop_reading, 100),
            "40 writers that wait for a hung registry": (loads.writers_that_need_a_schema, 40),
        }
        for name, (crowd, count) in crowds.items():
            alone, longest = [], []
            for _ in range(REPEATS):
                with proxy(stage, registry=f"http://127.0.0.1:{hung.getsockname()[1]}") as through:

                    def slowest(address: str = through.bootstrap) -> float:
                        return max(seconds(lambda: round_trip(address)) for _ in range(20))

                    alone.append(slowest())
                    with crowd(through.bootstrap, full, count):
                        longest.append(slowest())
            unit = f"s ({max(alone):.2f} s alone)"
            yield Figure(f"Slowest 500 KB write and read beside {name}", longest, unit, at_most=1)


def one_core(stage: Stage) -> Iterator[Figure]:
    def waits(topic: str, values: list[bytes]) -> tuple[float, float]:
        """The longest for a small request and `/live`, and that for the batch."""
        folder, port = stage.folder / unique("proxy"), free_port()
        rules = loads.rules_with_a_slow_processor(stage.folder, slow)
        arguments = stage.kafka.bootstrap, "--admin", f"127.0.0.1:{port}"
        with (
            Proxy(
                folder, rules, *arguments, registry=stage.registry.url, wrapper=loads.ONE_CORE
            ) as through,
            Connection(through.bootstrap) as busy,
            Connection(through.bootstrap) as member,
        ):
            started, longest = time.monotonic(), 0.0
            busy.send_produce(topic, batch(values))
            while not select.select([busy.socket], [], [], 0.005)[0]:
                heartbeat = seconds(lambda: member.ask(API_VERSIONS, 0, b""))
                longest = max(longest, heartbeat, seconds(lambda: loads.admin_page(port, "live")))
            assert busy.receipts()[0].error == 0
            return longest, time.monotonic() - started

    fields = [{"name": f"field_{n}", "type": ["null", "string"]} for n in range(FIELDS)]
    schema = Schema(json.dumps({"type": "record", "name": "Wide", "fields": fields}), "AVRO")
    with stage.topic("slow") as slow, stage.topic("wide") as wide:
        number = stage.registry.client().register_schema(f"{wide}-value", schema)
        for name, topic, values in [
            ("a slow processor", slow, [b"{}"] * 3000),
            (
                f"a new schema of {FIELDS:,} fields",
                wide,
                [b"\0" + number.to_bytes(4) + bytes(FIELDS)],
            ),
        ]:
            longest, whole = zip(*(waits(topic, values) for _ in range(REPEATS)), strict=True)
            work = f"Slowest heartbeat or `/live` on one core, beside {name}"
            yield Figure(
                work,
                [1000 * it for it in longest],
                f"ms (its batch takes {1000 * min(whole):.0f} ms)",
            )
