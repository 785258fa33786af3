"""A broker that demands TLS and logins, and an OAuth token endpoint to go with it."""

import base64
import json
import threading
import time
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Self

from .kafka import Kafka
from .pki import Pki
from .process import unique

PASSWORDS = {"alice": "alice-s3cret", "bob": "bob-s3cret"}
_MODULES = "org.apache.kafka.common.security"


class SecuredKafka(Kafka):
    """Listeners: TLS, MUTUAL (a client certificate), SASL (over TLS) and SASL_CLEAR.

    The last two take PLAIN and SCRAM with `PASSWORDS` and OAUTHBEARER with `unsigned_token`, and
    want a fresh login every five seconds.
    """

    def __init__(self, folder: Path, pki: Pki) -> None:
        users = " ".join(f'user_{user}="{password}"' for user, password in PASSWORDS.items())
        modules = {
            "plain": f"plain.PlainLoginModule required {users}",
            "scram-sha-256": "scram.ScramLoginModule required",
            "scram-sha-512": "scram.ScramLoginModule required",
            "oauthbearer": "oauthbearer.OAuthBearerLoginModule required"
            ' unsecuredLoginStringClaim_sub="broker"',
        }
        config: dict[str, object] = {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": pki.issue("secured-broker").both,
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": pki.ca,
            "listener.name.mutual.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": ",".join(modules).upper(),
            "connections.max.reauth.ms": 5000,
        }
        for listener in ("sasl", "sasl_clear"):
            for name, module in modules.items():
                config[f"listener.name.{listener}.{name}.sasl.jaas.config"] = (
                    f"{_MODULES}.{module};"
                )
        protocols = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL"}
        super().__init__(
            folder, 1, {**protocols, "SASL_CLEAR": "SASL_PLAINTEXT"}, config, PASSWORDS
        )


def unsigned_token(subject: str, lifetime: float) -> str:
    """A JWT for Kafka's built-in validator, which checks the claims and wants no signature."""
    now = time.time()
    parts = ({"alg": "none"}, {"sub": subject, "iat": now - 1, "exp": now + lifetime})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return "".join(f"{part.decode().rstrip('=')}." for part in encoded)


def write_secret(path: Path, data: Mapping[str, str]) -> Path:
    """Makes `path` a folder of these files, replacing the last set at once as the kubelet does."""
    version = path.with_name(unique(path.name))
    version.mkdir(parents=True)
    for name, text in data.items():
        (version / name).write_text(text)
    link = path.with_name(unique("link"))
    link.symlink_to(version)
    link.replace(path)
    return path


class TokenEndpoint(ThreadingHTTPServer):
    """The client-credentials grant, for the clients in `PASSWORDS`."""

    def __init__(self, lifetime: int = 10) -> None:
        super().__init__(("127.0.0.1", 0), _TokenHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.lifetime = lifetime
        self.issued = 0

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _TokenHandler(BaseHTTPRequestHandler):
    server: TokenEndpoint

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("content-length", 0)))
        basic = base64.b64decode(self.headers.get("authorization", "").removeprefix("Basic "))
        client, _, secret = basic.decode().partition(":")
        if PASSWORDS.get(client) != secret:
            self.send_error(401)
            return
        self.server.issued += 1
        token = unsigned_token(client, self.server.lifetime)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(
            json.dumps({"access_token": token, "expires_in": self.server.lifetime}).encode()
        )
