"""Requests to the data service: its address, whom to trust, the token, retries and failures."""

import ipaddress
import json
import os
import random
import ssl
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.exceptions import NewConnectionError, ProtocolError

from .errors import AccessError, ConfigError, DataError, Error, UnavailableError

# Made for the service's audience alone. The pod's usual token would also open Kubernetes' API.
POD_TOKEN = "/var/run/topicveil/service/token"
POD_CA = "/var/run/topicveil/service/ca.crt"
SPLITS = "/v1/splits"
MAX_FAILURE_BYTES = 1 << 16
CONNECT_SECONDS = 10
ERRORS: dict[str, type[Error]] = {
    "invalid": ConfigError,
    "not-found": ConfigError,
    "unauthenticated": AccessError,
    "forbidden": AccessError,
    "too-large": DataError,
    "unreadable": DataError,
    "blocked": DataError,
}


def failure(described: Any) -> Error:
    """From the service's `{code, message}`. A later release may have more codes."""
    error = ERRORS.get(described["code"], UnavailableError)(described["message"])
    error.code = described["code"]
    return error


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@dataclass(frozen=True)
class Transport:
    """Holds no connection, so it can be forked and pickled."""

    url: str
    token: str | None = field(repr=False)
    token_file: str | None
    ca: str | None
    timeout: float

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            is_plain = parts.port != 0 and not (parts.username or parts.query or parts.fragment)
        except ValueError:
            is_plain = False
        if not is_plain or not parts.hostname or parts.scheme not in ("http", "https"):
            raise ConfigError("write the service's URL as https://HOST or https://HOST:PORT")
        if parts.scheme == "http" and not is_loopback(parts.hostname):
            raise ConfigError("http:// would send the token and the rows in clear: use https://")
        if self.token is not None and self.token_file is not None:
            raise ConfigError("give a token or a file with one, not both")

    def bearer(self) -> str:
        """Looked up for each request, since Kubernetes rotates the file."""
        token = self.token
        if token is None and self.token_file is None:
            token = os.environ.get("TOPICVEIL_TOKEN") or None
        if token is None:
            path = self.token_file or os.environ.get("TOPICVEIL_TOKEN_FILE") or POD_TOKEN
            try:
                token = Path(path).read_text("utf-8-sig", errors="replace")
            except OSError as error:
                raise ConfigError(
                    f"no token in {path} ({error.strerror}): "
                    "pass one, or set TOPICVEIL_TOKEN or TOPICVEIL_TOKEN_FILE"
                ) from None
        token = token.strip()
        if not token or not all("!" <= character <= "~" for character in token):
            raise ConfigError("a token is one word of ASCII, with no `Bearer` before it")
        return f"Bearer {token}"

    @contextmanager
    def connected(self) -> Iterator["Connection"]:
        with self._pool() as pool:
            yield Connection(self, pool)

    def _pool(self) -> urllib3.PoolManager:
        parts, context = urlsplit(self.url), None
        if parts.scheme == "https":
            ca = self.ca or os.environ.get("TOPICVEIL_CA_FILE") or None
            try:
                context = ssl.create_default_context(cafile=ca)
                if ca is None and os.path.exists(POD_CA):
                    context.load_verify_locations(ca := POD_CA)
            except OSError as error:
                raise ConfigError(f"no certificate in {ca} ({error}): give a PEM file") from None
        proxy, host = urllib.request.getproxies().get("https"), parts.hostname or ""
        if not proxy or is_loopback(host) or urllib.request.proxy_bypass(host):
            return urllib3.PoolManager(ssl_context=context)
        login = urllib3.util.parse_url(proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=login and unquote(login))
        return urllib3.ProxyManager(proxy, proxy_headers=headers, ssl_context=context)


@dataclass(frozen=True)
class Connection:
    transport: Transport
    pool: urllib3.PoolManager

    def call(self, path: str, request: object = None) -> Any:
        with self.open(path, request) as response:
            return self.parse(response.read())

    def parse(self, answer: bytes) -> Any:
        try:
            return json.loads(answer)
        except ValueError:
            raise ConfigError(f"{self.transport.url} is no data service: check the URL") from None

    @contextmanager
    def open(
        self,
        path: str,
        request: object = None,
        upload: Callable[[], Iterable[bytes]] | None = None,
        repeats: bool = True,
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        """A successful response. Failures of the network while it is read become ours too."""
        url = self.transport.url
        try:
            with self._send(path, request, upload, repeats) as response:
                yield response
        except urllib3.exceptions.HTTPError as error:
            if error.args and isinstance(error.args[0], ssl.SSLCertVerificationError):
                raise ConfigError(
                    f"{url} is not trusted ({error.args[0].verify_message}): "
                    "name its certificate authority with `ca` or TOPICVEIL_CA_FILE"
                ) from None
            raise UnavailableError(f"the connection to {url} failed: {error}") from error

    def _send(
        self,
        path: str,
        request: object,
        upload: Callable[[], Iterable[bytes]] | None,
        repeats: bool,
    ) -> urllib3.BaseHTTPResponse:
        transport = self.transport
        deadline = time.monotonic() + transport.timeout
        body = None if request is None else json.dumps(request).encode()
        kind = "application/vnd.apache.arrow.stream" if upload else "application/json"
        while True:
            # Spread out, so that a job's tasks do not all come back at once.
            pause = random.random()
            try:
                response = self.pool.urlopen(
                    "POST" if body or upload else "GET",
                    transport.url.rstrip("/") + path,
                    body=upload() if upload else body,
                    headers={"Authorization": transport.bearer(), "Content-Type": kind},
                    timeout=urllib3.Timeout(connect=CONNECT_SECONDS, read=transport.timeout),
                    # A redirect would take the token elsewhere, and a write must not be sent twice.
                    redirect=False,
                    retries=False,
                    preload_content=False,
                )
            except (NewConnectionError, ProtocolError):
                # The service opened this read, so it is restarting. No row has been given yet.
                if path != SPLITS or time.monotonic() + pause >= deadline:
                    raise
                time.sleep(pause)
                continue
            if response.status in (200, 201):
                return response
            with response:
                error = self._refusal(response)
            wait = response.headers.get("Retry-After", "")
            pause += int(wait) if wait.isdecimal() else 1
            # A write that got 503 may have been stored all the same.
            is_busy = error.code == "busy" if upload else response.status in (429, 503)
            if not (is_busy and repeats and time.monotonic() + pause < deadline):
                raise error
            time.sleep(pause)

    def _refusal(self, response: urllib3.BaseHTTPResponse) -> Error:
        try:
            return failure(json.loads(response.read(MAX_FAILURE_BYTES))["error"])
        except (ValueError, LookupError, TypeError):
            kind = UnavailableError if response.status >= 429 else ConfigError
            return kind(
                f"{self.transport.url} answered {response.status}, and not as the data service "
                "does: check the URL, and any proxy before it"
            )
