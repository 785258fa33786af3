"""PostgreSQL on the node, as the store of an EncryptionKey's people."""

import base64
import contextlib
import json
from collections.abc import Iterator
from pathlib import Path

from harness import Cluster
from harness.cluster import NODE_IP
from harness.postgres import SubjectsPostgres
from harness.release import NAMESPACE


class Database:
    """The operator finds it in the Secret KEY-db."""

    def __init__(self, cluster: Cluster, server: SubjectsPostgres, key: str, dump: str) -> None:
        self._cluster = cluster
        self.server = server
        self.secret = f"{key}-db"
        self.name = server.create_database(dump)
        self.point_at(self.name)

    @classmethod
    @contextlib.contextmanager
    def running(
        cls, cluster: Cluster, key: str, folder: Path, dump: str = ""
    ) -> Iterator["Database"]:
        """The key is of no use without it, and so is deleted with it."""
        with SubjectsPostgres(folder, NODE_IP) as server:
            database = cls(cluster, server, key, dump)
            try:
                yield database
            finally:
                cluster.kubectl("delete", "encryptionkey", key, "--ignore-not-found")
                secrets = [database.secret, *_generation_secrets(cluster, key)]
                cluster.kubectl("delete", "secret", "-n", NAMESPACE, *secrets)

    def point_at(self, name: str) -> None:
        """Puts this database of the server in the Secret."""
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": self.secret}}
        entries = self.server.credentials(name)
        self._cluster.apply({**secret, "stringData": entries}, namespace=NAMESPACE)

    def dump(self) -> str:
        return self.server.dump(self.name)

    def secrets(self) -> int:
        """How many people have one. The key of the keyed hash has a row too."""
        return int(self.server.sql("SELECT count(*) - 1 FROM topicveil_secrets", self.name))


def _generation_secrets(cluster: Cluster, key: str) -> Iterator[str]:
    found = cluster.get("secrets", "-n", NAMESPACE, "-l", "topicveil.dev/generation")
    for secret in found["items"]:
        if json.loads(base64.b64decode(secret["data"]["generation.json"]))["key"] == key:
            yield secret["metadata"]["name"]
