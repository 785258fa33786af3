"""Real Vault, and moto for AWS KMS and Glue."""

import contextlib
import json
import sys
import urllib.request
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .process import Process, eventually, free_port, unique
from .settings import CACHE

AWS_LOGIN = {"accessKeyId": "test", "secretAccessKey": "test"}
AWS_ENVIRONMENT = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_EC2_METADATA_DISABLED": "true",
}


class _Server(Process):
    url: str

    def _post(self, path: str, body: object, headers: Mapping[str, str]) -> Any:
        request = urllib.request.Request(self.url + path, json.dumps(body).encode(), dict(headers))
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as answer:
            return json.loads(answer.read() or "null")


class Vault(_Server):
    """In development mode, with the transit key `kafka`."""

    token = "root-token"

    @classmethod
    @contextlib.contextmanager
    def running(cls, folder: Path, host: str = "127.0.0.1") -> Iterator["Vault"]:
        port = free_port()
        options = ["-dev", "-dev-no-store-token", f"-dev-root-token-id={cls.token}"]
        command = [str(CACHE / "vault/bin/vault"), "server", *options]
        vault = cls([*command, f"-dev-listen-address={host}:{port}"], folder / "vault.log")
        vault.url = f"http://{host}:{port}"
        vault.start()
        try:
            eventually(lambda: "Development mode should NOT" in vault.log(), "Vault", interval=0.1)
            vault.write("sys/mounts/transit", type="transit")
            vault.write("transit/keys/kafka")
            yield vault
        finally:
            vault.kill()

    def write(self, path: str, **fields: object) -> Any:
        return self._post(f"/v1/{path}", fields, {"X-Vault-Token": self.token})


class Moto(_Server):
    @classmethod
    @contextlib.contextmanager
    def running(cls, folder: Path, host: str = "127.0.0.1") -> Iterator["Moto"]:
        port = free_port()
        command = [sys.executable, "-m", "moto.server", "-H", host, "-p", str(port)]
        moto = cls(command, folder / "moto.log", {"AWS_EC2_METADATA_DISABLED": "true"})
        moto.url = f"http://{host}:{port}"
        moto.start()
        try:
            moto.wait_for_port(port, host)
            yield moto
        finally:
            moto.kill()

    def call(self, action: str, **fields: object) -> Any:
        return self._call("kms", f"TrentService.{action}", fields)

    def new_glue_schema(self, data_format: str, definition: str) -> uuid.UUID:
        """The ID of its first version, in the default registry of eu-west-1."""
        fields = {"DataFormat": data_format, "SchemaDefinition": definition}
        fields |= {"SchemaName": unique("schema"), "Compatibility": "NONE"}
        return uuid.UUID(self._call("glue", "AWSGlue.CreateSchema", fields)["SchemaVersionId"])

    def _call(self, service: str, target: str, fields: object) -> Any:
        scope = f"test/20260101/eu-west-1/{service}/aws4_request"
        signature = f"AWS4-HMAC-SHA256 Credential={scope}, Signature=0"
        headers = {"X-Amz-Target": target, "Authorization": signature}
        return self._post("/", fields, {**headers, "Content-Type": "application/x-amz-json-1.1"})

    def new_key(self) -> dict[str, str]:
        """The `awsKms` of an EncryptionKey."""
        arn = self.call("CreateKey")["KeyMetadata"]["Arn"]
        return {"keyId": arn, "region": "eu-west-1", "endpoint": self.url}
