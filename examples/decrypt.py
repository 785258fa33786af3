"""Opens envelopes as docs/envelope.md describes them. Needs the `cryptography` package.

    python decrypt.py keys.json < envelopes.txt

The key file is a keyring, or an export made with --plaintext, whose keys no KMS wraps. People's
secrets are read from the SQLite file beside it. An envelope that has a stand-in is followed on its
line by a tab and that stand-in. An erased person's envelope gives an empty line. One of version 3
gives its type, a space, and its raw value in hex.
"""

import base64
import json
import sqlite3
import sys
from pathlib import Path

from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESGCMSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF, HKDFExpand

DETERMINISTIC, SUBJECT, STAND_IN, NESTED = 1, 4, 8, 16


def derive(secret: bytes, salt: bytes, info: bytes) -> bytes:
    return HKDF(SHA256(), 32, salt, info).derive(secret)


def personal_secret(secret_id: bytes, generations: dict[bytes, bytes], store: Path) -> bytes | None:
    """None if it has been erased."""
    database = sqlite3.connect(f"{store.absolute().as_uri()}?mode=ro", uri=True)
    number = [int.from_bytes(secret_id, signed=True)]
    query = "SELECT subject, generation, wrapped FROM secrets WHERE id = ?"
    for index, wrapping, wrapped in database.execute(query, number):
        generation = wrapping.to_bytes(8, signed=True)
        key = derive(generations[generation], generation, b"topicveil subjects aes-256-gcm-siv")
        return AESGCMSIV(key).decrypt(bytes(4) + secret_id, wrapped, index)
    if not database.execute("SELECT 1 FROM erasures WHERE id = ?", number).fetchone():
        raise LookupError(f"{store} has neither the secret {secret_id.hex()} nor its erasure")
    return None


def decrypt(envelope: str, stand_in: str, generations: dict[bytes, bytes], store: Path) -> bytes:
    version, _, text = envelope.partition(":")
    body = base64.urlsafe_b64decode(text + "==")
    flags, generation, salt = body[0], body[1:9], body[9:17]
    length = 9 if flags & DETERMINISTIC else 29
    length += (12 if flags & SUBJECT else 0) + (8 if flags & STAND_IN else 0)
    type_name = b""
    if version == "tv3":
        type_name = body[length + 1 :][: body[length]]
        length += 1 + len(type_name)
    associated, sealed = version.encode() + body[:length] + stand_in.encode(), body[length:]
    if flags & DETERMINISTIC:
        key = derive(generations[generation], generation, b"topicveil tv1 aes-256-gcm-siv")
        opened = AESGCMSIV(key).decrypt(bytes(12), sealed, associated)
    else:
        if not flags & SUBJECT:
            key = derive(generations[generation], salt, b"topicveil tv1 aes-256-gcm")
        elif secret := personal_secret(body[29:37], generations, store):
            key = HKDFExpand(SHA256(), 32, b"topicveil tv2 aes-256-gcm" + salt).derive(secret)
        else:
            return b""
        opened = AESGCM(key).decrypt(bytes(4) + body[21:29], sealed, associated)
    return type_name + b" " + opened.hex().encode() if type_name and not flags & NESTED else opened


if __name__ == "__main__":
    stored = json.loads(Path(sys.argv[1]).read_bytes())["generations"]
    plain = [it["material"]["plain"] for it in stored if "plain" in it["material"]]
    generations = {bytes.fromhex(it["id"]): base64.b64decode(it["secret"]) for it in plain}
    for line in sys.stdin:
        envelope, _, stand_in = line.strip().partition("\t")
        opened = decrypt(envelope, stand_in, generations, Path(f"{sys.argv[1]}.subjects"))
        sys.stdout.buffer.write(opened + b"\n")
