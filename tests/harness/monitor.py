"""A `topicveil monitor` process."""

import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path

from .process import Process, eventually, free_port
from .settings import binary


class Monitor(Process):
    def __init__(
        self, folder: Path, *arguments: str | Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.port = free_port()
        command = [binary(), "monitor", "--admin", f"127.0.0.1:{self.port}", *arguments]
        super().__init__(command, folder / "monitor.log", env)

    def start(self) -> None:
        super().start()
        self.wait_for_port(self.port)

    def is_ready(self) -> bool:
        try:
            return bool(self._get("ready"))
        except urllib.error.HTTPError as refusal:
            refusal.close()
            return False

    def wait_until_ready(self) -> None:
        eventually(self.is_ready, f"a monitor to be ready (see {self.log_path})", interval=0.2)

    def metric(self, name: str, topic: str | None = None) -> float | None:
        series = f"topicveil_monitor_{name}" + (f'{{topic="{topic}"}}' if topic else "")
        samples = dict(line.rsplit(" ", 1) for line in self._get("metrics").splitlines())
        return float(samples[series]) if series in samples else None

    def _get(self, path: str) -> str:
        self.require_running()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{self.port}/{path}", timeout=30) as response:
            return str(response.read().decode())
