"""A small schema registry that answers as the source of Confluent's does.

It has contexts, metadata and GUIDs, and gives Protobuf as text unless asked for
`format=serialized`. Options make it an older registry, a lagging replica, or Karapace.
"""

import argparse
import base64
import json
import re
import ssl
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from .registry_store import SCHEMA_NOT_FOUND, SUBJECT_NOT_FOUND, Json, RegistryError, Store, split

Query = dict[str, str]


def in_context(path: list[str], query: Query) -> tuple[list[str], Query]:
    """Moves the context of `/contexts/.x/...` into the subject."""

    def qualify(subject: str) -> str:
        context = split(f":.{path[1].strip(':').removeprefix('.')}:")[0]
        return subject if subject.startswith(":.") else context + subject

    match path:
        case ["contexts", _, "subjects", subject, *rest]:
            return ["subjects", qualify(subject), *rest], query
        case ["contexts", _, "schemas", "ids", *_]:
            return path[2:], {**query, "subject": qualify(query.get("subject", ""))}
        case ["contexts", _, *rest]:
            return rest, query
    return path, query


def answer(store: Store, method: str, path: list[str], query: Query, request: Json) -> object:
    def show(version: Json, *names: str) -> Json:
        shown: Json = {name: version[name] for name in ("guid", *names)} | version["content"]
        if query.get("format") == "serialized" and shown.get("schemaType") == "PROTOBUF":
            shown["schema"] = store.serialized(version)
        return shown

    normalize = query.get("normalize", "").lower() == "true"
    match method, *path:
        case "POST", "subjects", subject, "versions":
            # Registries differ in whether they repeat the schema here, and clients take both.
            registered = store.register(subject, request, normalize)
            return {name: registered[name] for name in ("id", "guid", "version")}
        case "POST", "subjects", subject:
            return show(store.look_up(subject, request, normalize), "subject", "id", "version")
        case "GET", "subjects":
            return sorted({it["subject"] for it in store.versions})
        case "GET", "subjects", subject, "versions":
            return [it["version"] for it in store.of_subject(subject)]
        case "GET", "subjects", subject, "versions", version:
            return show(store.version(subject, version), "subject", "id", "version")
        case "GET", "schemas", "ids", schema_id:
            found = store.by_id(int(schema_id), query.get("subject", ""))
            return show(found, "subject", "version") if "subject" in query else show(found)
        case "GET", "schemas", "guids", guid:
            return show(store.by_guid(guid)[0])
        case "GET", "schemas", "guids", guid, "ids":
            ids = {split(it["subject"])[0].strip(":"): it["id"] for it in store.by_guid(guid)}
            return [{"context": context or ".", "id": id_} for context, id_ in ids.items()]
        case "GET", "schemas", "types":
            return ["AVRO", "JSON", "PROTOBUF"]
    raise RegistryError(404, "HTTP 404 Not Found")


def check_karapace_rights(store: Store, path: list[str], readable: str) -> None:
    """Karapace answers alike for what does not exist and what the login may not read."""
    match path:
        case ["schemas", "ids", schema_id]:
            subjects = [it["subject"] for it in store.versions if it["id"] == int(schema_id)]
            if not any(re.match(readable, subject) for subject in subjects):
                raise RegistryError(SCHEMA_NOT_FOUND, "Schema not found")
        case ["subjects", subject, *_] if not re.match(readable, subject):
            raise RegistryError(SUBJECT_NOT_FOUND, f"Subject '{subject}' not found.")


def handler(store: Store, options: argparse.Namespace) -> type[BaseHTTPRequestHandler]:
    lock = threading.Lock()
    authorization = options.login and f"Basic {base64.b64encode(options.login.encode()).decode()}"

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"
        disable_nagle_algorithm = True

        def do_GET(self) -> None:
            sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if authorization and self.headers.get("Authorization") != authorization:
                return self.reply(401, {"error_code": 401, "message": "Unauthorized"})
            try:
                with lock:
                    body = self.route(json.loads(sent or "{}"))
            except RegistryError as error:
                code, message = error.args
                return self.reply(int(str(code)[:3]), {"error_code": code, "message": message})
            except ValueError as error:
                return self.reply(422, {"error_code": 42201, "message": str(error)})
            self.reply(200, body)

        def do_POST(self) -> None:
            self.do_GET()

        def route(self, request: Json) -> object:
            url = urlsplit(self.path)
            path = [unquote(part) for part in url.path.split("/") if part]
            path, query = in_context(path, dict(parse_qsl(url.query)))
            if options.no_guids and path[:2] == ["schemas", "guids"]:
                raise RegistryError(404, "HTTP 404 Not Found")
            # Writes are forwarded to the leader, and only reads lag.
            is_read = self.command == "GET"
            view = store.as_of(time.time() - options.lag) if is_read and options.lag else store
            if is_read and options.karapace_reads is not None:
                check_karapace_rights(view, path, options.karapace_reads)
            body = answer(view, self.command, path, query, request)
            if options.no_guids and isinstance(body, dict):
                del body["guid"]
            return body

        def reply(self, status: int, body: object) -> None:
            content = json.dumps(body).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    return Handler


class Server(ThreadingHTTPServer):
    request_queue_size = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("host")
    parser.add_argument("port", type=int)
    parser.add_argument("store", type=Path)
    parser.add_argument("--tls", help="a PEM file with the key and certificate")
    parser.add_argument("--login", help="USER:PASSWORD")
    parser.add_argument("--no-guids", action="store_true", help="as before version 8")
    parser.add_argument("--lag", type=float, default=0, help="seconds until reads see a write")
    parser.add_argument("--karapace-reads", help="a regex of the subjects that the login may read")
    args = parser.parse_args()
    server = Server((args.host, args.port), handler(Store(args.store), args))
    if args.tls:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(args.tls)
        server.socket = context.wrap_socket(
            server.socket, server_side=True, do_handshake_on_connect=False
        )
    server.serve_forever(poll_interval=60)


if __name__ == "__main__":
    main()
