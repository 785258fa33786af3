"""A Kafka Connect worker in distributed mode, so that it keeps its own state in Kafka."""

import json
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from .process import CommandError, Process, eventually, free_port, unique
from .settings import CACHE, JAVA, classpath

JSON_CONVERTER = "org.apache.kafka.connect.json.JsonConverter"


def write_properties(path: Path, settings: Mapping[str, object]) -> Path:
    path.write_text("".join(f"{name}={value}\n" for name, value in settings.items()))
    return path


class Connect(Process):
    """Its own topics are those of examples/connect."""

    def __init__(self, folder: Path, bootstrap: str) -> None:
        self.folder = folder
        self.port = free_port()
        settings: dict[str, object] = {
            "bootstrap.servers": bootstrap,
            "group.id": "connect",
            "listeners": f"http://127.0.0.1:{self.port}",
            "plugin.path": CACHE / "connect-plugins",
            "plugin.discovery": "service_load",
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
            "offset.flush.interval.ms": 500,
            "offset.storage.partitions": 1,
            "status.storage.partitions": 1,
        }
        for store, topic in {"config": "configs", "offset": "offsets", "status": "status"}.items():
            settings[f"{store}.storage.topic"] = f"connect-{topic}"
            settings[f"{store}.storage.replication.factor"] = 1
        java = [*JAVA, "-Xmx1g", "-cp", classpath("kafka")]
        main = "org.apache.kafka.connect.cli.ConnectDistributed"
        properties = write_properties(folder / "worker.properties", settings)
        super().__init__([*java, main, properties], folder / "connect.log")

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        super().start()
        self.wait_for_port(self.port)
        self.request("GET", "health")

    def create(self, name: str, config: Mapping[str, object]) -> None:
        self.request("PUT", f"connectors/{name}/config", config)

    def create_sink(self, topic: str, config: Mapping[str, object]) -> str:
        """Returns the name of a new sink, for `received`."""
        name = unique("sink")
        (file := self.folder / name).touch()
        self.create(
            name, {"connector.class": "JsonSink", "topics": topic, "file": str(file), **config}
        )
        return name

    def received(self, sink: str, count: int) -> list[Any]:
        """Waits until a sink has this many records, and gives each as [key, value]."""

        def lines() -> list[str] | None:
            self.require_healthy(sink)
            whole = (self.folder / sink).read_text().split("\n")[:-1]
            return whole if len(whole) >= count else None

        return [json.loads(line) for line in eventually(lines, f"{count} records in {sink}")]

    def failure(self, name: str) -> str | None:
        """The stack trace with which a connector, or one of its tasks, has failed."""
        status = self.request("GET", f"connectors/{name}/status")
        traces = (part.get("trace") for part in [status["connector"], *status["tasks"]])
        return next(filter(None, traces), None)

    def require_healthy(self, *names: str) -> None:
        for name in names:
            if trace := self.failure(name):
                raise CommandError(f"{name} has failed:\n{trace}")

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Asks again while the worker starts or rebalances."""
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/{path}",
            None if body is None else json.dumps(body).encode(),
            {"Content-Type": "application/json"},
            method=method,
        )

        def answer() -> bytes:
            self.require_running()
            try:
                with urllib.request.urlopen(request, timeout=120) as response:
                    return response.read() or b"null"
            except urllib.error.HTTPError as error:
                problem = f"{method} {path}: {error.code} {error.read().decode()}"
                raise (CommandError if error.code == 400 else AssertionError)(problem) from None

        return json.loads(eventually(answer, f"Connect to answer {method} {path}", 300))
