"""A broker that demands TLS and logins, and an OAuth token endpoint to go with it."""

import base64
import json
import time
from collections.abc import Mapping
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from .kafka import Kafka
from .kdc import REALM, Kdc
from .pki import Pki
from .process import unique
from .stand_in import BackgroundServer

PASSWORDS = {"alice": "alice-s3cret", "bob": "bob-s3cret"}
EXTENSIONS = "logicalCluster=lkc-1,identityPoolId=pool-1,pool-2"
"""What the broker wants with a token for the subject `pooled`."""
_MODULES = "org.apache.kafka.common.security"


class SecuredKafka(Kafka):
    """Listeners: TLS, MUTUAL (a client certificate), KERBEROS, SASL and SASL_CLEAR.

    The last two take PLAIN and SCRAM with `PASSWORDS`, and OAUTHBEARER with `unsigned_token` or a
    token for MSK (see lab/logins). KERBEROS is known by the name `kerberos_host`, and takes the
    principals of `kdc`. All want a fresh login every five seconds, and all but the last want TLS.
    """

    host = "127.0.0.1"
    kerberos_host = "localhost"

    def __init__(self, folder: Path, pki: Pki, brokers: int = 1) -> None:
        self.kdc = Kdc(folder / "kdc", self.host)
        principal = f"kafka/{self.kerberos_host}"
        self.kdc.add(principal)
        self.keytab = self.kdc.export(principal)
        gssapi = (
            "com.sun.security.auth.module.Krb5LoginModule required useKeyTab=true storeKey=true"
            f' isInitiator=false keyTab="{self.keytab}"'
            f' principal="{principal}@{REALM}";'
        )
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
            "listener.name.kerberos.sasl.enabled.mechanisms": "GSSAPI",
            "listener.name.kerberos.gssapi.sasl.jaas.config": gssapi,
            "sasl.kerberos.service.name": "kafka",
            "sasl.kerberos.principal.to.local.rules": "RULE:[1:$1],RULE:[2:$1]",
        }
        for listener in ("sasl", "sasl_clear"):
            validator = f"listener.name.{listener}.oauthbearer.sasl.server.callback.handler.class"
            config[validator] = "Validator"
            for name, module in modules.items():
                config[f"listener.name.{listener}.{name}.sasl.jaas.config"] = (
                    f"{_MODULES}.{module};"
                )
        protocols = {"TLS": "SSL", "MUTUAL": "SSL", "SASL": "SASL_SSL", "KERBEROS": "SASL_SSL"}
        super().__init__(
            folder, brokers, {**protocols, "SASL_CLEAR": "SASL_PLAINTEXT"}, config, PASSWORDS
        )
        self._signed_urls = folder / "signed-urls"
        self._signed_urls.touch()
        self.jar_folders.append("logins")
        self.java_options += [
            f"-Dsigned.urls={self._signed_urls}",
            f"-Djava.security.krb5.conf={self.kdc.config}",
        ]

    def start(self, *brokers: int) -> None:
        if self.kdc.pid is None:
            self.kdc.start()
        super().start(*brokers)

    def stop(self) -> None:
        super().stop()
        self.kdc.kill()

    def address(self, listener: str = "PLAINTEXT", broker: int = 1) -> str:
        host = {"KERBEROS": self.kerberos_host, "SASL": self.host}.get(listener, "127.0.0.1")
        return f"{host}:{self.port(listener, broker)}"

    def signed_urls(self) -> list[str]:
        """What was in each token for MSK that it has accepted."""
        return self._signed_urls.read_text().splitlines()


def unsigned_token(subject: str, lifetime: float) -> str:
    """A JWT for Kafka's built-in validator, which checks the claims and wants no signature."""
    now = time.time()
    parts = ({"alg": "none"}, {"sub": subject, "iat": now - 1, "exp": now + lifetime})
    encoded = (base64.urlsafe_b64encode(json.dumps(part).encode()) for part in parts)
    return "".join(f"{part.decode().rstrip('=')}." for part in encoded)


def write_secret(path: Path, data: Mapping[str, str | bytes]) -> Path:
    """Makes `path` a folder of these files, replacing the last set at once as the kubelet does."""
    version = path.with_name(unique(path.name))
    version.mkdir(parents=True)
    for name, value in data.items():
        (version / name).write_bytes(value.encode() if isinstance(value, str) else value)
    link = path.with_name(unique("link"))
    link.symlink_to(version)
    link.replace(path)
    return path


class TokenEndpoint(BackgroundServer):
    """The client-credentials grant, for the clients in `PASSWORDS`."""

    def __init__(self, lifetime: int = 10) -> None:
        super().__init__(("127.0.0.1", 0), _TokenHandler)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.lifetime = lifetime
        self.issued = 0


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
