"""Opens envelopes as docs/envelope.md describes them. Needs the `cryptography` package.

    python decrypt.py keys.json < envelopes.txt

The key file is a keyring, or an export made with --plaintext, whose keys no KMS wraps.
"""

import base64
import json
import sys
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF


def decrypt(envelope: str, secrets: dict[str, bytes]) -> bytes:
    body = base64.urlsafe_b64decode(envelope.removeprefix("tv1:") + "==")
    generation = body[1:9]
    secret = secrets[generation.hex()]
    if body[0] & 1:
        key = HKDF(SHA256(), 32, generation, b"topicveil tv1 aes-256-gcm-siv").derive(secret)
        return AESGCMSIV(key).decrypt(bytes(12), body[9:], b"tv1" + body[:9])
    key = HKDF(SHA256(), 32, body[9:17], b"topicveil tv1 aes-256-gcm").derive(secret)
    return AESGCM(key).decrypt(bytes(4) + body[21:29], body[29:], b"tv1" + body[:29])


if __name__ == "__main__":
    stored = json.loads(Path(sys.argv[1]).read_bytes())["generations"]
    plain = [it["material"]["plain"] for it in stored if "plain" in it["material"]]
    secrets = {it["id"]: base64.b64decode(it["secret"]) for it in plain}
    for line in sys.stdin:
        sys.stdout.buffer.write(decrypt(line.strip(), secrets) + b"\n")
