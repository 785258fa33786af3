from collections.abc import Mapping, Sequence
from typing import Protocol

Config = Mapping[str, str]
"""Settings under the Java client's names, `bootstrap.servers` among them."""

PATIENCE = 180


class Client(Protocol):
    def produce(self, topic: str, values: Sequence[str], config: Config) -> None:
        """Sends as fast as it can, and raises if any send fails."""

    def transact(self, topic: str, values: Sequence[str], size: int, config: Config) -> None:
        """Sends transactions of `size` records, aborting every second one."""

    def consume(self, topic: str, count: int, config: Config) -> list[str]:
        """Joins the group, reads at least `count` values, and commits."""
