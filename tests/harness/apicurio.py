"""Apicurio Registry 2.3, in memory."""

import contextlib
import json
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from .process import Process, free_port
from .settings import CACHE, JAVA


class Apicurio(Process):
    """`url` is the base of its own API, and `confluent_url` of Confluent's."""

    url: str
    confluent_url: str

    @classmethod
    @contextlib.contextmanager
    def running(cls, folder: Path) -> Iterator["Apicurio"]:
        port = free_port()
        (jar,) = (CACHE / "apicurio").glob("*-runner.jar")
        listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
        server = cls([*JAVA, *listen, "-jar", jar], folder / "apicurio.log")
        server.url = f"http://127.0.0.1:{port}/apis/registry/v2"
        server.confluent_url = f"http://127.0.0.1:{port}/apis/ccompat/v6"
        server.start()
        try:
            server.wait_for_port(port)
            yield server
        finally:
            server.kill()

    def create(
        self,
        name: str,
        schema: object,
        references: Sequence[object] = (),
        kind: str = "AVRO",
        group: str = "default",
    ) -> Any:
        """The new artifact's metadata, with its `globalId` and `contentId`."""
        content = schema if isinstance(schema, str) else json.dumps(schema)
        request = urllib.request.Request(
            f"{self.url}/groups/{group}/artifacts",
            json.dumps({"content": content, "references": references}).encode(),
            {
                "Content-Type": "application/create.extended+json",
                "X-Registry-ArtifactId": name,
                "X-Registry-ArtifactType": kind,
            },
        )
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.load(answer)
