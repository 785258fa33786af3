"""A small schema registry: Confluent's API for registering and reading, and Apicurio's ID routes.

Schemas are kept and returned as they were sent. A real registry also converts Protobuf between
.proto text and the base64 descriptor that Confluent's Python serializer sends; this one does not.
"""

import argparse
import base64
import json
import ssl
import threading
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

Json = dict[str, Any]


class NotFoundError(Exception):
    """Carries Confluent's error code."""


class Store:
    """Schemas by ID, from 1, and each subject's IDs by version. Outlives the process."""

    def __init__(self, path: Path) -> None:
        self._path = path
        saved = json.loads(path.read_text()) if path.exists() else [[], {}]
        self.schemas: list[Json] = saved[0]
        self.subjects: dict[str, list[int]] = saved[1]

    def register(self, subject: str, request: Json) -> Json:
        schema = _essence(request)
        if schema not in self.schemas:
            self.schemas.append(schema)
        schema_id = self.schemas.index(schema) + 1
        if schema_id not in self.subjects.setdefault(subject, []):
            self.subjects[subject].append(schema_id)
        self._path.write_text(json.dumps([self.schemas, self.subjects]))
        return self.look_up(subject, request)

    def look_up(self, subject: str, request: Json) -> Json:
        for version, schema_id in enumerate(self.ids(subject), 1):
            if self.schemas[schema_id - 1] == _essence(request):
                return self.version(subject, str(version))
        raise NotFoundError(40403)

    def ids(self, subject: str) -> list[int]:
        if subject not in self.subjects:
            raise NotFoundError(40401)
        return self.subjects[subject]

    def version(self, subject: str, version: str) -> Json:
        ids = self.ids(subject)
        number = len(ids) if version in ("latest", "-1") else int(version)
        if not 1 <= number <= len(ids):
            raise NotFoundError(40402)
        found = ids[number - 1]
        return {"subject": subject, "version": number, "id": found, **self.by_id(found)}

    def by_id(self, schema_id: int) -> Json:
        if not 1 <= schema_id <= len(self.schemas):
            raise NotFoundError(40403)
        return {**self.schemas[schema_id - 1], "guid": _guid(schema_id)}

    def by_guid(self, guid: str) -> Json:
        known = (n for n in range(1, len(self.schemas) + 1) if _guid(n) == guid)
        return self.by_id(next(known, 0))


def _essence(request: Json) -> Json:
    """Like Confluent's registry, leaves out the type of an Avro schema and empty references."""
    kept = {name: request.get(name) for name in ("schema", "schemaType", "references", "metadata")}
    return {name: value for name, value in kept.items() if value and value != "AVRO"}


def _guid(schema_id: int) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, str(schema_id)))


def answer(store: Store, method: str, path: list[str], request: Json) -> tuple[object, str | None]:
    """The body, and the artifact type where Apicurio gives one in a header."""
    match path:
        case ["apis", "ccompat", _, *rest]:
            return answer(store, method, rest, request)
        case ["apis", "registry", _, *rest]:
            return _apicurio(store, rest)
    match method, *path:
        case "POST", "subjects", subject, "versions":
            return store.register(subject, request), None
        case "POST", "subjects", subject:
            return store.look_up(subject, request), None
        case "GET", "subjects":
            return list(store.subjects), None
        case "GET", "subjects", subject, "versions":
            return list(range(1, len(store.ids(subject)) + 1)), None
        case "GET", "subjects", subject, "versions", version:
            return store.version(subject, version), None
        case "GET", "schemas", "ids", schema_id:
            return store.by_id(int(schema_id)), None
        case "GET", "schemas", "guids", guid:
            return store.by_guid(guid), None
        case "GET", "schemas", "types":
            return ["AVRO", "JSON", "PROTOBUF"], None
    raise NotFoundError(404)


def _apicurio(store: Store, path: list[str]) -> tuple[object, str | None]:
    """A schema's global ID and content ID are both its Confluent ID."""
    match [part for part in path if part != "content"]:
        case ["ids", "globalIds" | "contentIds", schema_id]:
            schema = store.by_id(int(schema_id))
        case ["groups", _, "artifacts", subject, "versions", version]:
            schema = store.version(subject, version)
        case ["ids", "globalIds" | "contentIds", schema_id, "references"]:
            return _references(store.by_id(int(schema_id))), None
        case ["groups", _, "artifacts", subject, "versions", version, "references"]:
            return _references(store.version(subject, version)), None
        case _:
            raise NotFoundError(404)
    return schema["schema"].encode(), schema.get("schemaType", "AVRO")


def _references(schema: Json) -> list[Json]:
    return [
        {"name": r["name"], "artifactId": r["subject"], "version": str(r["version"])}
        for r in schema.get("references", [])
    ]


def handler(store: Store, login: str | None) -> type[BaseHTTPRequestHandler]:
    lock = threading.Lock()
    authorization = login and f"Basic {base64.b64encode(login.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if authorization and self.headers.get("Authorization") != authorization:
                return self.reply(401, {"error_code": 401, "message": "Unauthorized"})
            path = [unquote(part) for part in urlsplit(self.path).path.split("/") if part]
            try:
                with lock:
                    body, kind = answer(store, self.command, path, json.loads(sent or "{}"))
            except NotFoundError as missing:
                return self.reply(404, {"error_code": missing.args[0], "message": "Not found"})
            except ValueError:
                return self.reply(422, {"error_code": 42201, "message": "Invalid request"})
            self.reply(200, body, kind)

        def do_POST(self) -> None:
            self.do_GET()

        def reply(self, status: int, body: object, artifact_type: str | None = None) -> None:
            content = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.send_header("Content-Length", str(len(content)))
            if artifact_type:
                self.send_header("X-Registry-ArtifactType", artifact_type)
            self.end_headers()
            self.wfile.write(content)

    return Handler


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host")
    parser.add_argument("port", type=int)
    parser.add_argument("store", type=Path)
    parser.add_argument("--tls", help="a PEM file with the key and certificate")
    parser.add_argument("--login", help="USER:PASSWORD")
    args = parser.parse_args()
    server = ThreadingHTTPServer((args.host, args.port), handler(Store(args.store), args.login))
    if args.tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(args.tls)
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    server.serve_forever(poll_interval=60)


if __name__ == "__main__":
    main()
