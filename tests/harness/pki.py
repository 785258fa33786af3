"""A throwaway certificate authority."""

from dataclasses import dataclass
from pathlib import Path

from .process import run

_NEW = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]


@dataclass(frozen=True)
class Identity:
    cert: Path
    key: Path
    both: Path
    """The key and then the certificate, as Kafka's PEM key store wants them."""


class Pki:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.ca = folder / "ca.crt"
        self._key = folder / "ca.key"
        usage = ["-addext", "keyUsage=keyCertSign"]
        run([*_NEW, "-subj", "/CN=test-ca", *usage, "-keyout", self._key, "-out", self.ca])

    def issue(self, name: str, hosts: str = "DNS:localhost,IP:127.0.0.1") -> Identity:
        """A certificate good for both a server and a client."""
        identity = Identity(*(self.folder / f"{name}.{kind}" for kind in ("crt", "key", "pem")))
        run(
            [
                *_NEW,
                *("-subj", f"/CN={name}", "-CA", self.ca, "-CAkey", self._key),
                *("-addext", f"subjectAltName={hosts}", "-addext", "basicConstraints=CA:FALSE"),
                *("-keyout", identity.key, "-out", identity.cert),
            ]
        )
        identity.both.write_text(identity.key.read_text() + identity.cert.read_text())
        return identity
