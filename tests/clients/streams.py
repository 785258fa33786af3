"""Kafka Streams applications, which share the JVM of a Runner."""

from collections.abc import Callable
from pathlib import Path
from typing import Self, TypeVar

from harness.process import eventually

from .interface import PATIENCE, Config
from .runner import Runner

T = TypeVar("T")
STRINGS = "org.apache.kafka.common.serialization.Serdes$StringSerde"
EXACTLY_ONCE = {"processing.guarantee": "exactly_once_v2"}
IN_MEMORY = {
    "dsl.store.suppliers.class": (
        "org.apache.kafka.streams.state.BuiltInDslStoreSuppliers$InMemoryDslStoreSuppliers"
    )
}


class StreamsApplication:
    """Runs inside `with`, each time from an empty state folder.

    `topology` is a subclass of Application.java. Its topics are `NAME.purchases` and the like.
    """

    def __init__(
        self,
        java: Runner,
        topology: str,
        name: str,
        bootstrap: str,
        folder: Path,
        config: Config | None = None,
    ) -> None:
        self._java, self._topology, self._prefix = java, topology, f"{name}."
        self._config = {
            "application.id": name,
            "bootstrap.servers": bootstrap,
            "state.dir": str(folder / "state"),
            "default.key.serde": STRINGS,
            "default.value.serde": STRINGS,
            "commit.interval.ms": "200",
            **(config or {}),
        }

    def __enter__(self) -> Self:
        self._java.run(self._topology, self._prefix, self._config)
        return self

    def __exit__(self, *_: object) -> None:
        self._java.run("StopApplication", self._prefix, {})

    def state(self) -> str:
        """Raises if the application has failed."""
        return self._java.run("DescribeApplication", self._prefix, {})[0]

    def restored(self) -> set[str]:
        """The changelogs from which this run has restored records."""
        return set(self._java.run("DescribeApplication", self._prefix, {})[1:])

    def until(self, check: Callable[[], T | None]) -> T:
        """Like `eventually`, but gives up at once if the application fails."""
        return eventually(lambda: check() if self.state() else None, check.__name__, PATIENCE)
