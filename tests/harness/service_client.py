"""Calls the data service with no code of ours, and holds each answer to its description."""

import http.client
import io
import json
import ssl
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

import jsonschema  # type: ignore[import-untyped]
import pyarrow

from .service import Service
from .settings import ROOT

DESCRIPTION = json.loads((ROOT / "server/openapi.json").read_text())
ARROW = "application/vnd.apache.arrow.stream"


class Refused(Exception):
    """Its text is the code, and then the message."""

    def __init__(self, error: dict[str, str], status: int | None = None) -> None:
        super().__init__(f"{error['code']}: {error['message']}")
        self.status = status


def check(value: Any, schema: dict[str, Any]) -> Any:
    jsonschema.validate(value, {**schema, "components": DESCRIPTION["components"]})
    return value


def ending(line: bytes) -> Any:
    assert line[:1] == b"\x1e" and len(line) <= 4096, line[:100]
    found = check(json.loads(line[1:]), {"$ref": "#/components/schemas/Ending"})
    if "error" in found:
        raise Refused(found["error"])
    return found["summary"]


@dataclass
class ServiceClient:
    service: Service
    token: str | None

    def connect(self) -> http.client.HTTPSConnection:
        context = ssl.create_default_context(cafile=self.service.ca)
        return http.client.HTTPSConnection("127.0.0.1", self.service.port, context=context)

    def send(
        self, path: str, body: bytes | Iterable[bytes] | None = None, kind: str = "application/json"
    ) -> Any:
        """The answer's JSON, or else the response with its body unread."""
        connection, method = self.connect(), "GET" if body is None else "POST"
        headers = {"Authorization": f"Bearer {self.token}"} if self.token else {}
        connection.request(method, path, body, {"Content-Type": kind, **headers})
        response = connection.getresponse()
        failure = DESCRIPTION["components"]["responses"]["Failure"]
        answers = DESCRIPTION["paths"][path.split("?")[0]][method.lower()]["responses"]
        described = answers.get(str(response.status), failure)
        content = described["content"][response.headers["Content-Type"]]
        if "schema" not in content:
            return response
        answer = check(json.load(response), content["schema"])
        connection.close()
        if described is failure:
            assert f"{response.status} " in failure["description"]
            raise Refused(answer["error"], response.status)
        return answer

    def post(self, path: str, body: dict[str, Any]) -> Any:
        described = DESCRIPTION["paths"][path]["post"]["requestBody"]["content"]
        check(body, described["application/json"]["schema"])
        return self.send(path, json.dumps(body).encode())

    def open(self, source: str, **request: Any) -> Any:
        return self.post("/v1/reads", {"source": source, **request})

    def stream(self, read: Any, index: int = 0, **request: Any) -> Any:
        split = {"ticket": read["ticket"], "split": read["splits"][index]}
        return self.post("/v1/splits", split | request)

    def table(self, read: Any, index: int = 0) -> tuple[Any, Any]:
        """One split as Arrow, and its summary."""
        body = io.BytesIO(self.stream(read, index, summary=True).read())
        return pyarrow.ipc.open_stream(body).read_all(), ending(body.read())

    def lines(self, read: Any, index: int = 0) -> tuple[list[Any], Any]:
        """One split as JSON Lines, and its summary."""
        *lines, last = self.stream(read, index, format="jsonl", summary=True).readlines()
        return [json.loads(it) for it in lines], ending(last)

    def rows(self, source: str, **request: Any) -> list[Any]:
        read = self.open(source, **request)
        tables = [self.table(read, index)[0] for index in range(len(read["splits"]))]
        return [row for table in tables for row in table.to_pylist()]

    def write(
        self, source: str, body: bytes | Iterable[bytes], kind: str = ARROW, **query: str
    ) -> Any:
        return self.send(f"/v1/writes?{urlencode({'source': source, **query})}", body, kind)
