"""A broker whose clients reach it through a relay, which can delay, count and lose its answers."""

import contextlib
import queue
import socket
import threading
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Self

from confluent_kafka.admin._acl import AclBinding, AclOperation, AclPermissionType
from confluent_kafka.admin._resource import ResourcePatternType, ResourceType

from .kafka import TIMEOUT, Kafka
from .process import eventually

PRODUCE = 0


class RelayedKafka(Kafka):
    """`relayed` is the address to give a proxy. `bootstrap` goes round the relay."""

    def __init__(self, folder: Path) -> None:
        config = {
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
        }
        super().__init__(folder, 1, {"BEHIND": "PLAINTEXT"}, config)
        self.relayed = self.address("RELAY")
        self.delay = 0.0
        """Seconds added to each round trip."""
        self.requests: Counter[int] = Counter()
        """By their API keys."""
        self.loses_answer: Callable[[], bool] = lambda: False
        """Called when a Produce has been answered. If it is true, the relay hangs up instead."""

    def __enter__(self) -> Self:
        super().__enter__()
        self._listener = socket.create_server(("127.0.0.1", self.port("RELAY", 1)))
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.stop()

    def allow_only_writing(self, topic: str) -> None:
        """Its records can still be read from the disk, with `segments`."""
        who = "User:*", "*", AclOperation.WRITE, AclPermissionType.ALLOW
        binding = AclBinding(ResourceType.TOPIC, topic, ResourcePatternType.LITERAL, *who)
        self.admin.create_acls([binding])[binding].result(TIMEOUT)

        def is_refused() -> bool:
            try:
                self.consume(topic)
            except Exception as error:
                return "AUTHORIZATION_FAILED" in str(error)
            return False

        eventually(is_refused, "the ACL to hold")

    def _endpoints(self, listener: str, broker: int) -> tuple[str, str]:
        advertised = "RELAY" if listener == "BEHIND" else listener
        return self.address(listener, broker), self.address(advertised, broker)

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        keys: dict[bytes, int] = {}
        due: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def on_request(frame: bytes) -> None:
            if frame:
                keys[frame[8:12]] = int.from_bytes(frame[4:6])
                self.requests[keys[frame[8:12]]] += 1
                broker.sendall(frame)
            else:
                broker.shutdown(socket.SHUT_WR)

        def on_answer(frame: bytes) -> None:
            is_lost = keys.get(frame[4:8]) == PRODUCE and self.loses_answer()
            due.put((time.monotonic() + self.delay, b"" if is_lost else frame))

        address = "127.0.0.1", self.port("BEHIND", 1)
        with contextlib.suppress(OSError), client, socket.create_connection(address) as broker:
            for side, handle in ((client, on_request), (broker, on_answer)):
                side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_read_frames, args=[side, handle], daemon=True).start()
            while (answer := due.get())[1]:
                time.sleep(max(0, answer[0] - time.monotonic()))
                client.sendall(answer[1])
            client.shutdown(socket.SHUT_RDWR)
            broker.shutdown(socket.SHUT_RDWR)


def _read_frames(source: socket.socket, handle: Callable[[bytes], None]) -> None:
    """Each with its length, and then no bytes for the end."""
    with contextlib.suppress(OSError), source.makefile("rb") as frames:
        while size := frames.read(4):
            handle(size + frames.read(int.from_bytes(size)))
    with contextlib.suppress(OSError):
        handle(b"")
