"""The Java and Go clients, each a long-lived process that runs scenarios on request."""

import subprocess
from collections.abc import Sequence
from pathlib import Path

from harness.process import Command, CommandError
from harness.settings import CACHE, JAVA, classpath

from .interface import Config

COMMANDS: dict[str, Command] = {
    "java-4": [*JAVA, "-Xmx512m", "-cp", classpath("kafka", "clients"), "Runner"],
    "java-3": [*JAVA, "-Xmx512m", "-cp", classpath("kafka-3", "clients"), "Runner"],
    "franz-go": [CACHE / "clients/franz-go"],
}


class Runner:
    def __init__(self, name: str, folder: Path) -> None:
        self._values = folder / f"{name}.values"
        self._log = folder / f"{name}.log"
        with self._log.open("w") as log:
            self._child = subprocess.Popen(
                COMMANDS[name], stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
            )

    def close(self) -> None:
        self._child.kill()
        self._child.communicate()

    def run(
        self, scenario: str, topic: str, config: Config, values: Sequence[str] = (), count: int = 0
    ) -> list[str]:
        """Returns the lines that the scenario printed."""
        assert self._child.stdin and self._child.stdout
        self._values.write_text("".join(f"{value}\n" for value in values))
        pairs = {"topic": topic, "file": self._values, "count": count, **config}
        words = [scenario, *(f"{name}={value}" for name, value in pairs.items())]
        print(*words, sep="\t", file=self._child.stdin, flush=True)
        printed = []
        while (line := self._child.stdout.readline().rstrip("\n")).startswith("> "):
            printed.append(line[2:])
        if line != "ok":
            raise CommandError(f"{scenario} {line or 'exited'}\n{self._log.read_text()[-4000:]}")
        return printed

    def produce(self, topic: str, values: Sequence[str], config: Config) -> None:
        self.run("Produce", topic, config, values)

    def transact(self, topic: str, values: Sequence[str], size: int, config: Config) -> None:
        self.run("Transact", topic, config, values, size)

    def consume(self, topic: str, count: int, config: Config) -> list[str]:
        return self.run("Consume", topic, config, count=count)
