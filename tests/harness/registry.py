"""Starts and stops the schema registry of registry_server.py."""

import sys
from pathlib import Path
from typing import Any, Self

from confluent_kafka.schema_registry import SchemaRegistryClient

from .pki import Pki
from .process import Command, Process, free_port


class Registry:
    """Schemas survive `stop` and `start`. `pki` turns TLS on, and `login` is USER:PASSWORD."""

    def __init__(
        self,
        folder: Path,
        pki: Pki | None = None,
        login: str | None = None,
        port: int | None = None,
        host: str = "127.0.0.1",
        wrapper: Command = (),
    ) -> None:
        self.port = port or free_port()
        self.url = f"{'https' if pki else 'http'}://127.0.0.1:{self.port}"
        self._client_config: dict[str, Any] = {"url": self.url}
        server = Path(__file__).with_name("registry_server.py")
        command = [*wrapper, sys.executable, "-I", server, host, str(self.port)]
        command.append(folder / "schemas.json")
        if pki:
            command += ["--tls", pki.issue("registry").both]
            self._client_config["ssl.ca.location"] = str(pki.ca)
        if login:
            command += ["--login", login]
            self._client_config["basic.auth.user.info"] = login
        self._process = Process(command, folder / "registry.log")

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if self._process.pid is None:
            self._process.start()
        self._process.wait_for_port(self.port)

    def stop(self) -> None:
        self._process.kill()

    def client(self) -> SchemaRegistryClient:
        """Confluent's own client, set up for this registry."""
        return SchemaRegistryClient(self._client_config)

    def log(self) -> str:
        """One line for each request."""
        return self._process.log()
