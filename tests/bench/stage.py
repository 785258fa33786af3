"""One broker, reached directly, through HAProxy or through the proxy."""

import contextlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from confluent_kafka.schema_registry import Schema

from harness import ROOT, Kafka, Process, Proxy, Registry, binary, unique
from harness.admission import resource
from harness.process import Command, run

REPEATS = 5
FIELDS = ("name", "email", "card")
RULES = {
    "encrypted": [{"field": field, "action": "encrypt"} for field in FIELDS],
    "whole": [{"in": "payload", "action": "encrypt"}],
}
FULL_SPEED = "-XX:TieredStopAtLevel=4"


def generator() -> Path:
    return binary().with_name("examples") / "bench"


def measure(*arguments: object, wrapper: Command = ()) -> Any:
    return json.loads(run([*wrapper, generator(), *map(str, arguments)], timeout=3600).stdout)


def cpu_seconds(process: Process) -> float:
    assert process.pid
    return process_seconds(process.pid)


def process_seconds(pid: int) -> float:
    """Of all its threads. The clock's number is what clock_getcpuclockid(3) would give."""
    return time.clock_gettime(~pid << 3 | 2)


def mebibytes(pid: int | None, measure: str) -> float:
    """VmRSS is what it holds now, and VmHWM the most that it has held."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition(f"{measure}:")[2].partition("kB")[0] or 0) / 1024


class BehindHaproxy(Kafka):
    """Its listener BEHIND advertises HAProxy's port."""

    def _endpoints(self, listener: str, broker: int) -> tuple[str, str]:
        advertised = "HAPROXY" if listener == "BEHIND" else listener
        return self.address(listener, broker), self.address(advertised, broker)


class Stage(contextlib.ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self.folder = folder
        config = {"log.segment.delete.delay.ms": 0, "log.retention.check.interval.ms": 5000}
        self.kafka = BehindHaproxy(folder / "kafka", 1, {"BEHIND": "PLAINTEXT"}, config)
        self.kafka.java_options.append(FULL_SPEED)
        self.registry = Registry(folder / "registry")
        self.haproxy = Process(["haproxy", "-f", folder / "haproxy.cfg"], folder / "haproxy.log")

    def start(self) -> None:
        self.enter_context(self.kafka)
        client = self.enter_context(self.registry).client()
        for name, kind in (("order.avsc", "AVRO"), ("order.proto", "PROTOBUF")):
            client.register_schema(name, Schema((ROOT / "bench" / name).read_text(), kind))
        (self.folder / "haproxy.cfg").write_text(
            "global\n  maxconn 1000\n"
            "listen kafka\n  mode tcp\n  timeout connect 5s\n"
            "  timeout client 10m\n  timeout server 10m\n"
            f"  bind {self.kafka.address('HAPROXY')}\n"
            f"  server broker {self.kafka.address('BEHIND')}\n"
        )
        self.haproxy.start()
        self.callback(self.haproxy.kill)
        self.haproxy.wait_for_port(self.kafka.port("HAPROXY", 1))

    def proxy(self) -> Proxy:
        """Each of RULES covers the topics whose prefix is its name."""
        folder, upstream = self.folder / unique("proxy"), self.kafka.bootstrap
        sets = [resource("PiiRule", it, topics=[f"{it}-*"], rules=RULES[it]) for it in RULES]
        return Proxy(folder, yaml.safe_dump_all(sets), upstream, registry=self.registry.url)

    @contextlib.contextmanager
    def topic(self, prefix: str, partitions: int = 1) -> Iterator[str]:
        config = {"retention.bytes": str(1 << 30), "segment.bytes": str(1 << 28)}
        name = self.kafka.create_topic(unique(prefix), partitions, config=config)
        yield name
        self.kafka.delete_topics(name)
