"""Running programs, and waiting for them."""

import contextlib
import os
import random
import secrets
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Self, TypeVar

T = TypeVar("T")
Command = Sequence[str | Path]

NO_AMBIENT_KEYS = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/nonexistent",
    "AWS_SHARED_CREDENTIALS_FILE": "/nonexistent",
}
CLOUDS = "AWS_", "AZURE_", "GOOGLE_", "HADOOP_", "SERVICE_ACCOUNT", "STORAGE_EMULATOR_HOST"

_ports_given: set[int] = set()


class CommandError(Exception):
    """A program that had to succeed did not."""


def drop_ambient_logins() -> None:
    """So that nothing started from here finds this machine's own cloud role or KMS."""
    for name in list(os.environ):
        if name.startswith(CLOUDS + ("VAULT_", "TOPICVEIL_KMS_SOCKET")):
            del os.environ[name]
    os.environ.update(NO_AMBIENT_KEYS)


def unique(prefix: str) -> str:
    """A name that no other test uses, fit for a topic, group or namespace."""
    return f"{prefix}-{secrets.token_hex(4)}"


def free_port() -> int:
    """Below the ephemeral range and the proxy's, so it stays free while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(10000, 15000)
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


def eventually(
    check: Callable[[], T | None], what: str = "", timeout: float = 120, interval: float = 0.5
) -> T:
    """Calls `check` until it returns something true without failing an assertion."""
    deadline = time.monotonic() + timeout
    while True:
        failure = None
        try:
            if result := check():
                return result
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g} s for {what or check.__name__}") from failure
        time.sleep(interval)


def run(
    command: Command, stdin: str | None = None, check: bool = True, timeout: float = 600
) -> subprocess.CompletedProcess[str]:
    """Runs a program to its end. A failure carries what it printed."""
    done = subprocess.run(
        command,
        input=stdin or "",
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
    )
    if check and done.returncode != 0:
        shown = " ".join(str(word)[:80] for word in command)
        output = done.stdout[-4000:] + done.stderr[-6000:]
        raise CommandError(f"{shown} exited with {done.returncode}:\n{output}")
    return done


class Process:
    """A server with a log file. Its pid is kept beside the log, so a later run can take it over."""

    def __init__(self, command: Command, log: Path, env: Mapping[str, str] | None = None) -> None:
        self.command = list(command)
        self.log_path = log
        self.env = dict(env or {})
        self._pid_path = log.with_suffix(".pid")
        self._child: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log:
            self._child = subprocess.Popen(
                self.command,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
                start_new_session=True,
            )
        self._pid_path.write_text(f"{self._child.pid} {_started_at(self._child.pid)}")

    @property
    def pid(self) -> int | None:
        """None unless the very process that was started is still running."""
        if self._child:
            return self._child.pid if self._child.poll() is None else None
        if not self._pid_path.exists():
            return None
        pid, started = self._pid_path.read_text().split()
        return int(pid) if _started_at(int(pid)) == started else None

    def log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def wait_for_port(self, port: int, host: str = "127.0.0.1") -> None:
        def listening() -> bool:
            self.require_running()
            with socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
                return probe.connect_ex((host, port)) == 0

        eventually(listening, f"port {port} (see {self.log_path})", timeout=300, interval=0.1)

    def require_running(self) -> None:
        if self.pid is None:
            raise CommandError(f"{self.log_path.stem} has exited:\n{self.log()[-4000:]}")

    def stop(self, how: signal.Signals = signal.SIGTERM) -> None:
        if pid := self.pid:
            os.killpg(pid, how)
            eventually(lambda: self.pid is None, f"{self.log_path.stem} to exit", interval=0.05)

    def kill(self) -> None:
        self.stop(signal.SIGKILL)


class Listener(Process):
    """A server that has started once its port is open, and that a `with` block runs."""

    port: int

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def start(self) -> None:
        super().start()
        self.wait_for_port(self.port)


def _started_at(pid: int) -> str | None:
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return None
    return None if state == "Z" else fields[18]
