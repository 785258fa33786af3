"""The fixtures of both tests/kafka and tests/ecosystem. Each folder gets servers of its own."""

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest

from .kafka import Kafka
from .process import unique
from .proxy import Proxy
from .registry import Registry
from .s3 import S3
from .settings import KEEP, KEPT_KAFKA


def shared_kafka(tmp_path_factory: pytest.TempPathFactory, brokers: int) -> Iterator[Kafka]:
    if KEEP:
        kafka = Kafka(KEPT_KAFKA / str(brokers), brokers)
        kafka.start()
        yield kafka
    else:
        with Kafka(tmp_path_factory.mktemp("kafka"), brokers) as kafka:
            yield kafka
        for data in kafka.folder.glob("data-*"):
            shutil.rmtree(data)


@pytest.fixture(scope="package")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    """One broker."""
    yield from shared_kafka(tmp_path_factory, 1)


@pytest.fixture(scope="package")
def registry(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Registry]:
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="package")
def s3(tmp_path_factory: pytest.TempPathFactory) -> Iterator[S3]:
    with S3(tmp_path_factory.mktemp("s3")) as s3:
        yield s3


@contextlib.contextmanager
def proxies(folder: Path) -> Iterator[Callable[..., Proxy]]:
    """What `start_proxy` gives, for a fixture that outlives one test."""
    with contextlib.ExitStack() as running:

        def start(rules: str, upstream: str | None, *arguments: str, **options: Any) -> Proxy:
            proxy = Proxy(folder / unique("proxy"), rules, upstream, *arguments, **options)
            running.callback(lambda: print(proxy.log()[-8000:]))
            return running.enter_context(proxy)

        yield start


@pytest.fixture
def start_proxy(tmp_path: Path) -> Iterator[Callable[..., Proxy]]:
    """start_proxy(rules, upstream, *arguments, registry=URL) gives a running Proxy."""
    with proxies(tmp_path) as start:
        yield start
