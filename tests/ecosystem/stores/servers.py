"""HDFS and the emulators of Azure and Google, each with buckets like those of `harness.s3`."""

import base64
import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

import requests
from azure.storage.blob import BlobServiceClient
from google.auth.credentials import AnonymousCredentials
from google.cloud import storage

from harness.process import Process, eventually, free_port, unique
from harness.settings import CACHE, JAVA, classpath

ACCOUNT, ACCOUNT_KEY = "lab", base64.b64encode(b"not-for-logs").decode()
Address = tuple[str, dict[str, str]]


@contextlib.contextmanager
def running(server: Process, port: int) -> Iterator[None]:
    server.start()
    try:
        server.wait_for_port(port)
        yield
    finally:
        server.kill()


@contextlib.contextmanager
def azurite(folder: Path) -> Iterator[int]:
    port, tools = free_port(), CACHE / "azurite/bin"
    command = [tools / "node", tools / "azurite-blob", "--disableTelemetry", "--silent"]
    command += ["--blobHost", "127.0.0.1", "--blobPort", str(port)]
    command += ["--location", folder, "--skipApiVersionCheck"]
    accounts = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{ACCOUNT_KEY}"}
    with running(Process(command, folder / "azurite.log", accounts), port):
        yield port


class Container:
    FIRST_PART = rb"^PUT \S+comp=block&"
    LAST_REQUEST = rb"^PUT ([^? ]+ |\S+comp=blocklist)"

    def __init__(self, port: int) -> None:
        self.port, self.name = port, unique("lake")
        self.alias = f"abfss://{self.name}@{ACCOUNT}.dfs.core.windows.net"
        login = self.through(port)[1]["AZURE_STORAGE_CONNECTION_STRING"]
        self.client = BlobServiceClient.from_connection_string(login).create_container(self.name)

    def through(self, port: int) -> Address:
        login = f"DefaultEndpointsProtocol=http;AccountName={ACCOUNT};AccountKey={ACCOUNT_KEY};"
        login += f"BlobEndpoint=http://127.0.0.1:{port}/{ACCOUNT};"
        return f"az://{self.name}", {"AZURE_STORAGE_CONNECTION_STRING": login}

    def put(self, key: str, content: bytes, **settings: Any) -> None:
        self.client.upload_blob(key, content, overwrite=True, **settings)

    def mark_folder(self, key: str) -> None:
        self.put(key, b"", metadata={"hdi_isfolder": "true"})

    def get(self, key: str) -> bytes:
        return self.client.download_blob(key).readall()

    def names(self) -> list[str]:
        return sorted(self.client.list_blob_names())


@contextlib.contextmanager
def fake_gcs(folder: Path) -> Iterator[int]:
    port = free_port()
    command = [CACHE / "gcs/fake-gcs-server", "-scheme=http", "-backend=memory"]
    command += ["-host=127.0.0.1", "-public-host=127.0.0.1", f"-port={port}"]
    with running(Process(command, folder / "gcs.log"), port):
        yield port


class GoogleBucket:
    FIRST_PART = rb"content-range: bytes 0-\d+/\*"
    LAST_REQUEST = rb"content-range: bytes \S+/\d"

    def __init__(self, port: int) -> None:
        self.port, self.name = port, unique("lake")
        self.alias = f"gcs://{self.name}"
        options = {"api_endpoint": f"http://127.0.0.1:{port}"}
        client = storage.Client("lab", AnonymousCredentials(), client_options=options)
        self.client = client.create_bucket(self.name)

    def through(self, port: int) -> Address:
        return f"gs://{self.name}", {"STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}

    def put(self, key: str, content: bytes, **settings: Any) -> None:
        blob = self.client.blob(key)
        for name, value in settings.items():
            setattr(blob, name, value)
        blob.upload_from_string(content, content_type=blob.content_type)

    def mark_folder(self, key: str) -> None:
        self.put(f"{key}/", b"")

    def get(self, key: str) -> bytes:
        return self.client.blob(key).download_as_bytes(raw_download=True)

    def names(self) -> list[str]:
        return sorted(it.name for it in self.client.list_blobs())


class Hdfs(Process):
    def __init__(self, folder: Path) -> None:
        self.port, self.web = free_port(), free_port()
        java = [*JAVA, "-Xmx512m", "-cp", classpath("hdfs"), "Hdfs", folder / "data"]
        arguments = [str(self.port), str(self.web)]
        super().__init__([*java, *arguments], folder / "hdfs.log", {"HADOOP_USER_NAME": "hdfs"})

    def is_ready(self) -> bool:
        self.require_running()
        return "HDFS is ready" in self.log()

    def bytes_written(self) -> int:
        """To its clients, mostly."""
        return int(Path(f"/proc/{self.pid}/io").read_text().split("wchar:")[1].split()[0])


@contextlib.contextmanager
def hdfs(folder: Path) -> Iterator[Hdfs]:
    server = Hdfs(folder)
    with running(server, server.port):
        eventually(server.is_ready, "HDFS", timeout=300)
        yield server


class HdfsFolder:
    """Its files are written and read by Hadoop's own client, inside the server, through WebHDFS."""

    FIRST_PART = rb"addBlock"
    # HDFS has no conditional rename, so this is the last request before the comparison.
    LAST_REQUEST = rb"setTimes"

    def __init__(self, server: Hdfs) -> None:
        self.port, self.name, self._web = server.port, unique("lake"), server.web
        self.alias = f"hdfs://localhost:{self.port}/{self.name}"
        self.ask("PUT", "", "MKDIRS")

    def through(self, port: int) -> Address:
        return f"hdfs://127.0.0.1:{port}/{self.name}", {"HADOOP_USER_NAME": "hdfs"}

    def ask(self, method: str, key: str, op: str, body: Any = None, **settings: Any) -> Any:
        url = f"http://127.0.0.1:{self._web}/webhdfs/v1/{self.name}/{quote(key)}"
        query = {"op": op, "user.name": "hdfs", **settings}
        answer = requests.request(method, url, params=query, allow_redirects=False, timeout=60)
        if answer.is_redirect:
            answer = requests.request(method, answer.headers["Location"], data=body, timeout=60)
        assert answer.ok, answer.text
        return answer

    def put(self, key: str, content: Any, **settings: Any) -> None:
        self.ask("PUT", key, "CREATE", content, overwrite="true", **settings)

    def mark_folder(self, key: str) -> None:
        self.ask("PUT", key, "MKDIRS")

    def get(self, key: str) -> bytes:
        return self.ask("GET", key, "OPEN").content

    def names(self, below: str = "") -> list[str]:
        """Of empty folders too."""
        names = []
        for entry in self.ask("GET", below, "LISTSTATUS").json()["FileStatuses"]["FileStatus"]:
            key = below + entry["pathSuffix"]
            names += [key] if entry["type"] == "FILE" else self.names(f"{key}/") or [f"{key}/"]
        return sorted(names)
