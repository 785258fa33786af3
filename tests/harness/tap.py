"""A relay in front of a server on loopback, which counts, cuts and holds up what passes."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable
from typing import Self


class Tap:
    """Clients connect to `port`."""

    def __init__(self, upstream: int) -> None:
        self._upstream = upstream
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._lock = threading.Lock()
        self._waiting: tuple[bytes, Callable[[], object]] | None = None
        self.port: int = self._listener.getsockname()[1]
        self.answered = 0
        """Bytes from the server."""
        self.cut_at: int | None = None
        """Once `answered` passes this, that connection is closed, and this is None again."""

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        assert self._waiting is None, f"no request matched {self._waiting[0]!r}"

    def before(self, request: bytes, action: Callable[[], object]) -> None:
        """The first request that matches this pattern waits until the action is done."""
        self._waiting = request, action

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        address = "127.0.0.1", self._upstream
        with contextlib.suppress(OSError), client, socket.create_connection(address) as server:
            for side in client, server:
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._forward, args=[client, server], daemon=True).start()
            while (data := server.recv(1 << 16)) and self._passes(data):
                client.sendall(data)
            client.shutdown(socket.SHUT_RDWR)

    def _passes(self, answer: bytes) -> bool:
        with self._lock:
            self.answered += len(answer)
            is_cut = self.cut_at is not None and self.answered > self.cut_at
            if is_cut:
                self.cut_at = None
            return not is_cut

    def _forward(self, client: socket.socket, server: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while data := client.recv(1 << 16):
                with self._lock:
                    if self._waiting and re.search(self._waiting[0], data[:4096]):
                        self._waiting[1]()
                        self._waiting = None
                server.sendall(data)
            server.shutdown(socket.SHUT_WR)
