"""A `topicveil proxy` process."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .process import Command, Listener, free_port
from .settings import binary


class Proxy(Listener):
    """Clients connect to `bootstrap`. `wrapper` goes before the command, as prlimit would."""

    def __init__(
        self,
        folder: Path,
        rules: str,
        upstream: str | None,
        *arguments: str | Path,
        registry: str | None = None,
        keyring: Path | None = None,
        env: Mapping[str, str] | None = None,
        wrapper: Command = (),
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.bootstrap = f"127.0.0.1:{self.port}"
        self.rules = folder / "rules.yaml"
        self.keyring = keyring or folder / "keyring"
        self.write_rules(rules)
        command = [*wrapper, binary(), "proxy", "-f", self.rules, "--listen", self.bootstrap]
        command += ["--keyring", self.keyring]
        command += ["--bootstrap", upstream] if upstream else []
        command += ["--registry", registry] if registry else []
        super().__init__(
            [*command, *arguments],
            folder / "proxy.log",
            {"XDG_STATE_HOME": str(folder), **(env or {})},
        )

    def events(self) -> list[Any]:
        """The violations in its log, where they go when it has no topic for them."""
        lines = self.log().splitlines(keepends=True)
        return [json.loads(line) for line in lines if '"violation":' in line and line[-1] == "\n"]

    def peak_memory(self) -> int:
        """In bytes."""
        return self._memory("VmHWM")

    def peak_data(self) -> int:
        """Without its code, of which a debug build maps much, and another amount in each run."""
        return self.peak_memory() - self._memory("RssFile")

    def _memory(self, measure: str) -> int:
        status = Path(f"/proc/{self.pid}/status").read_text()
        return int(status.split(f"{measure}:")[1].split()[0]) << 10

    def write_rules(self, rules: str) -> None:
        draft = self.rules.with_suffix(".draft")
        draft.write_text(rules)
        draft.replace(self.rules)
