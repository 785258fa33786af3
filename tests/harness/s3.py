"""MinIO, a real S3 server, and AWS's own client for it."""

import base64
from pathlib import Path
from typing import Any, Self

import boto3  # type: ignore[import-untyped]
from botocore.config import Config  # type: ignore[import-untyped]

from .process import Process, eventually, free_port, unique
from .settings import CACHE

KEY_ID, SECRET = "topicveil", "not-for-logs"
KMS_KEY = "lake-key"


class S3(Process):
    """A program that is given `environment` finds it, and looks nowhere else for credentials."""

    def __init__(self, folder: Path) -> None:
        self.port = free_port()
        settings = {
            "MINIO_ROOT_USER": KEY_ID,
            "MINIO_ROOT_PASSWORD": SECRET,
            "MINIO_KMS_SECRET_KEY": f"{KMS_KEY}:{base64.b64encode(bytes(range(32))).decode()}",
            "MINIO_UPDATE": "off",
            "MINIO_CALLHOME_ENABLE": "off",
            "MINIO_BROWSER": "off",
            "HOME": str(folder),
        }
        server: list[str | Path] = [CACHE / "minio/bin/minio", "server", folder / "data"]
        super().__init__([*server, f"--address=127.0.0.1:{self.port}"], folder / "s3.log", settings)
        self.environment = self.environment_for(self.port)
        self.client: Any = boto3.client(
            "s3",
            endpoint_url=self.environment["AWS_ENDPOINT_URL"],
            aws_access_key_id=KEY_ID,
            aws_secret_access_key=SECRET,
            region_name="us-east-1",
            config=Config(retries={"total_max_attempts": 1}),
        )

    @staticmethod
    def environment_for(port: int) -> dict[str, str]:
        return {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
        }

    def __enter__(self) -> Self:
        def is_ready() -> bool:
            self.require_running()
            try:
                return bool(self.client.list_buckets())
            except self.client.exceptions.ClientError:
                return False

        self.start()
        try:
            self.wait_for_port(self.port)
            eventually(is_ready, "MinIO", interval=0.1)
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def bucket(self) -> "Bucket":
        """A new one."""
        return Bucket(self)


class Bucket:
    """`url` is `s3://NAME`."""

    FIRST_PART = rb"^PUT \S+partNumber=1"
    LAST_REQUEST = rb"^(PUT [^? ]+ |POST \S+uploadId=)"
    """The one that puts a new object in place."""

    def __init__(self, server: S3) -> None:
        self.client, self.name = server.client, unique("lake")
        self.url, self.port = f"s3://{self.name}", server.port
        self.alias = f"s3a://{self.name}"
        self.client.create_bucket(Bucket=self.name)

    def through(self, port: int) -> tuple[str, dict[str, str]]:
        """Its URL and a client's environment, with this port for the server's."""
        return self.url, S3.environment_for(port)

    def put(self, key: str, content: bytes, **settings: Any) -> None:
        self.client.put_object(Bucket=self.name, Key=key, Body=content, **settings)

    def mark_folder(self, key: str) -> None:
        """As the console and Hadoop do."""
        self.put(f"{key}/", b"")

    def get(self, key: str) -> bytes:
        return bytes(self.client.get_object(Bucket=self.name, Key=key)["Body"].read())

    def names(self) -> list[str]:
        """Of unfinished uploads too."""
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=self.name)
        names = [it["Key"] for page in pages for it in page.get("Contents", [])]
        uploads = self.client.list_multipart_uploads(Bucket=self.name).get("Uploads", [])
        return sorted(names + [f"{it['Key']} (unfinished)" for it in uploads])
