"""Debian's PostgreSQL: ready for logical replication, or as a store of people's secrets."""

import shutil
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from .pki import Pki
from .process import Process, eventually, free_port, run, unique

BIN = Path("/usr/lib/postgresql/15/bin")
# It refuses to run as root.
AS_POSTGRES = ["setpriv", "--reuid=postgres", "--regid=postgres", "--clear-groups"]
FOR_REPLICATION = {"wal_level": "logical", "fsync": "off"}
USER, PASSWORD = "topicveil", "not-for-logs"


class Postgres:
    """From loopback, the user `postgres` needs no password."""

    def __init__(self, folder: Path, settings: Mapping[str, str] = FOR_REPLICATION) -> None:
        self.port = free_port()
        self._log = folder / "postgres.log"
        self._settings = {"listen_addresses": "127.0.0.1", **settings}

    def __enter__(self) -> Self:
        # Not under pytest's folder, which only root may enter.
        self._data = Path(tempfile.mkdtemp(prefix="topicveil-postgres-"))
        settings = {"port": self.port, "unix_socket_directories": "", **self._settings}
        options = [f"--{name}={value}" for name, value in settings.items()]
        server = [*AS_POSTGRES, str(BIN / "postgres"), "-D", str(self._data), *options]
        self.process = Process(server, self._log)
        try:
            shutil.chown(self._data, "postgres")
            plain = ["--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync"]
            run([*AS_POSTGRES, BIN / "initdb", *plain, self._data])
            self._configure(self._data)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.crash()
        shutil.rmtree(self._data)

    def start(self) -> None:
        self.process.start()
        self.process.wait_for_port(self.port)
        ready = [str(BIN / "pg_isready"), *self._login()]
        eventually(lambda: run(ready, check=False).returncode == 0, "PostgreSQL", interval=0.1)

    def crash(self) -> None:
        """Every process ends at once, and what is not in the write-ahead log is lost."""
        self.process.stop(signal.SIGQUIT)

    def sql(self, statements: str, database: str = "postgres") -> str:
        """Each statement is a transaction. Returns the rows, one to a line."""
        options = ["-XqAt", "--set=ON_ERROR_STOP=1", f"--dbname={database}"]
        return run([BIN / "psql", *self._login(), *options], statements).stdout.strip()

    def dump(self, database: str) -> str:
        return run([BIN / "pg_dump", *self._login(), database]).stdout

    def _configure(self, data: Path) -> None:
        """Between `initdb` and the first start."""

    def _login(self) -> list[str]:
        return ["--host=127.0.0.1", f"--port={self.port}", "--username=postgres"]


class SubjectsPostgres(Postgres):
    """Takes Topicveil's user only over TLS, with a password.

    By default it commits lazily, as some servers are set to: a crash then loses the last ten
    seconds of any client that does not ask for more.
    """

    LAZY = {"synchronous_commit": "off", "wal_writer_delay": "10s"}

    def __init__(
        self, folder: Path, host: str = "127.0.0.1", settings: Mapping[str, str] = LAZY
    ) -> None:
        addresses = ",".join({"127.0.0.1", host})
        super().__init__(folder, {"listen_addresses": addresses, "ssl": "on", **settings})
        self.host = host
        self._pki = Pki(folder / "postgres-pki")

    def __enter__(self) -> Self:
        super().__enter__()
        self._durably(f"CREATE USER {USER} PASSWORD '{PASSWORD}'")
        return self

    def create_database(self, dump: str = "") -> str:
        name = unique("people").replace("-", "_")
        self._durably(f"CREATE DATABASE {name} OWNER {USER}")
        self._durably(dump, name)
        return name

    def credentials(self, database: str) -> dict[str, str]:
        """The entries of a Secret."""
        login = {"username": USER, "password": PASSWORD, "ca.crt": self._pki.ca.read_text()}
        return {"host": self.host, "port": str(self.port), "dbname": database, **login}

    def serve(self, keyring: Path, database: str) -> Path:
        """Makes the database the store of a keyring. Returns the folder with the credentials."""
        folder = keyring.with_name(f"{keyring.name}.postgres")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self.credentials(database).items():
            (folder / name).write_text(text)
        return folder

    def _durably(self, statements: str, database: str = "postgres") -> None:
        self.sql(f"SET synchronous_commit = on;\n{statements}", database)

    def _configure(self, data: Path) -> None:
        identity = self._pki.issue("postgres", f"IP:{self.host}")
        for source, name in ((identity.cert, "server.crt"), (identity.key, "server.key")):
            shutil.copy(source, data / name)
            shutil.chown(data / name, "postgres")
            (data / name).chmod(0o600)
        rules = ["host all postgres 127.0.0.1/32 trust", f"hostssl all {USER} all scram-sha-256"]
        (data / "pg_hba.conf").write_text("\n".join(rules) + "\n")
