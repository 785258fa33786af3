"""Debian's PostgreSQL on loopback, ready for logical replication."""

import shutil
import signal
import tempfile
from pathlib import Path
from typing import Self

from .process import Process, eventually, free_port, run

BIN = Path("/usr/lib/postgresql/15/bin")
# It refuses to run as root.
AS_POSTGRES = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]


class Postgres:
    """The user `postgres` needs no password."""

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        self._log = folder / "postgres.log"

    def __enter__(self) -> Self:
        # Not under pytest's folder, which only root may enter.
        self._data = Path(tempfile.mkdtemp(prefix="topicveil-postgres-"))
        settings = {
            "listen_addresses": "127.0.0.1",
            "port": self.port,
            "unix_socket_directories": "",
            "wal_level": "logical",
            "fsync": "off",
        }
        options = [f"--{name}={value}" for name, value in settings.items()]
        server = [*AS_POSTGRES, str(BIN / "postgres"), "-D", str(self._data), *options]
        self._process = Process(server, self._log)
        try:
            shutil.chown(self._data, "postgres")
            plain = ["--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            run([*AS_POSTGRES, BIN / "initdb", *plain, self._data])
            self._process.start()
            self._process.wait_for_port(self.port)
            ready = [str(BIN / "pg_isready"), *self._login()]
            eventually(lambda: run(ready, check=False).returncode == 0, "PostgreSQL", interval=0.1)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._process.stop(signal.SIGQUIT)
        shutil.rmtree(self._data)

    def sql(self, statements: str, database: str = "postgres") -> str:
        """Each statement is a transaction. Returns the rows, one to a line."""
        options = ["-XqAt", "--set=ON_ERROR_STOP=1", f"--dbname={database}"]
        return run([BIN / "psql", *self._login(), *options], statements).stdout.strip()

    def _login(self) -> list[str]:
        return ["--host=127.0.0.1", f"--port={self.port}", "--username=postgres"]
