import contextlib

import pytest

from clients import Runner

from .shop import Shop


@pytest.fixture(scope="package")
def java(tmp_path_factory):
    with contextlib.closing(Runner("java-4", tmp_path_factory.mktemp("java"))) as java:
        yield java


@pytest.fixture
def open_shop(kafka, start_proxy, java, tmp_path):
    """open_shop(manifest, **options of the proxy) gives a Shop."""
    return lambda *manifest, **more: Shop(kafka, start_proxy, java, tmp_path, *manifest, **more)
