"""A small HTTP server on loopback, whose answers a test gives."""

import contextlib
import json
import ssl
import threading
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self

from .pki import Identity

Answer = tuple[int, dict[str, str], object]


class BackgroundServer(ThreadingHTTPServer):
    """Serves for as long as its `with` block lasts."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


@dataclass
class Request:
    path: str
    headers: dict[str, str]
    """By their names in lower case."""
    body: bytes

    def forward(self, url: str) -> Answer:
        """What another server, which answers in JSON, says to it."""
        request = urllib.request.Request(url, self.body, self.headers)
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
        except urllib.error.HTTPError as error:
            answer = error
        with answer:
            return answer.status, {}, json.load(answer)


@dataclass
class StandIn:
    url: str = ""
    requests: list[Request] = field(default_factory=list)

    @classmethod
    @contextlib.contextmanager
    def running(
        cls, answer: Callable[[Request], Answer], tls: Identity | None = None
    ) -> Iterator["StandIn"]:
        stand_in = cls()

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self) -> None:
                body = self.rfile.read(int(self.headers.get("content-length", 0)))
                request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
                stand_in.requests.append(request)
                status, headers, content = answer(request)
                self.send_response(status)
                text = b"" if content is None else json.dumps(content).encode()
                for name, value in (headers | {"Content-Length": str(len(text))}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(text)

            def do_GET(self) -> None:
                self.do_POST()

        server = BackgroundServer(("127.0.0.1", 0), Handler)
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls.both)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        stand_in.url = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        with server:
            yield stand_in
