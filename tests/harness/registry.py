"""Starts and stops the schema registry of registry_server.py."""

import json
import sys
from pathlib import Path
from typing import Any, Self

from confluent_kafka.schema_registry import SchemaRegistryClient

from .kafka import Kafka
from .pki import Pki
from .process import Command, Process, free_port
from .settings import ROOT


class Registry:
    """Schemas survive `stop` and `start`. `pki` turns TLS on, and `login` is USER:PASSWORD.

    `options` are the server's own, such as `--no-guids` or `--lag=0.1`.
    """

    def __init__(
        self,
        folder: Path,
        pki: Pki | None = None,
        login: str | None = None,
        port: int | None = None,
        host: str = "127.0.0.1",
        wrapper: Command = (),
        options: Command = (),
    ) -> None:
        self.port = port or free_port()
        self.url = f"{'https' if pki else 'http'}://127.0.0.1:{self.port}"
        self._client_config: dict[str, Any] = {"url": self.url}
        command = [*wrapper, sys.executable, "-m", "harness.registry_server", host, str(self.port)]
        command += [folder / "schemas.json", *options]
        if pki:
            command += ["--tls", pki.issue("registry").both]
            self._client_config["ssl.ca.location"] = str(pki.ca)
        if login:
            command += ["--login", login]
            self._client_config["basic.auth.user.info"] = login
        self._process = Process(
            command, folder / "registry.log", {"PYTHONPATH": str(ROOT / "tests")}
        )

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

    def client(self, context: str | None = None) -> SchemaRegistryClient:
        """Confluent's own client, set up for this registry, or for a context such as `.shop`."""
        url = f"{self.url}/contexts/{context}" if context else self.url
        return SchemaRegistryClient({**self._client_config, "url": url})

    def log(self) -> str:
        """One line for each request."""
        return self._process.log()


def connection(kafka: Kafka, url: str, framing: str, **registry: str) -> str:
    """A KafkaConnection, to append to a proxy's manifests."""
    spec = {
        "bootstrap": [kafka.bootstrap],
        "schemaRegistry": {"url": url, "framing": framing, **registry},
    }
    kind = {"apiVersion": "topicveil.dev/v1alpha1", "kind": "KafkaConnection"}
    return f"\n---\n{json.dumps({**kind, 'metadata': {'name': 'default'}, 'spec': spec})}\n"
