"""Real Vault, a KMS plugin on Kubernetes' own server, and moto for AWS KMS and Glue."""

import contextlib
import json
import sys
import tempfile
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
        return self._request("POST", path, body, headers)

    def _request(self, method: str, path: str, body: object, headers: Mapping[str, str]) -> Any:
        content = json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, content, dict(headers), method=method)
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

    def tokens(self, path: str) -> list[Any]:
        """The live tokens that logins at this path have made."""
        login = {"X-Vault-Token": self.token}
        listed = self._request("LIST", "/v1/auth/token/accessors", {}, login)["data"]["keys"]
        found = [self.write("auth/token/lookup-accessor", accessor=it)["data"] for it in listed]
        return [it for it in found if it["path"] == path]

    def rotate(self, key: str) -> int:
        """Gives the new version."""
        return int(self.write(f"transit/keys/{key}/rotate")["data"]["latest_version"])

    def trim(self, key: str, version: int) -> None:
        """Deletes the earlier versions for good."""
        oldest = {"min_decryption_version": version, "min_encryption_version": version}
        self.write(f"transit/keys/{key}/config", **oldest)
        self.write(f"transit/keys/{key}/trim", min_available_version=version)


class Plugin:
    """The program in kms_plugin/. It reads its state afresh for each call."""

    program = CACHE / "kms-plugin/kms-plugin"

    def __init__(self, folder: Path) -> None:
        self.state, self.socket = folder / "state.json", folder / "plugin.sock"
        self.set("first")

    @classmethod
    @contextlib.contextmanager
    def running(cls) -> Iterator["Plugin"]:
        # pytest's own folders are too long for a socket's path.
        with tempfile.TemporaryDirectory() as folder:
            plugin = cls(Path(folder))
            process = Process([cls.program, plugin.socket, plugin.state], Path(folder, "log"))
            process.start()
            try:
                eventually(plugin.socket.exists, "the KMS plugin", interval=0.02)
                yield plugin
            finally:
                process.kill()

    def set(self, *keys: str, version: str = "v2", healthz: str = "ok") -> None:
        """It has only these keys, and encrypts with the last."""
        draft = self.state.with_suffix(".new")
        draft.write_text(json.dumps({"keys": keys, "version": version, "healthz": healthz}))
        draft.replace(self.state)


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
