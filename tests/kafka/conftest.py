"""Servers on loopback. They are shared, so every test makes topics of its own."""

import functools

import pytest

from clients import Aiokafka, Librdkafka, Runner
from harness import Pki
from harness.fixtures import kafka, registry, shared_kafka, start_proxy
from harness.secured import SecuredKafka, TokenEndpoint

__all__ = ["kafka", "registry", "start_proxy"]


@pytest.fixture(scope="package")
def kafka3(tmp_path_factory):
    """Three brokers. A test that stops one starts it again."""
    yield from shared_kafka(tmp_path_factory, 3)


@pytest.fixture(scope="package")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="package")
def secured_kafka(tmp_path_factory, pki):
    with SecuredKafka(tmp_path_factory.mktemp("secured"), pki) as secured:
        yield secured


@pytest.fixture
def token_endpoint():
    with TokenEndpoint() as endpoint:
        yield endpoint


@pytest.fixture(scope="package")
def clients(tmp_path_factory):
    runners = []

    @functools.cache
    def client(name):
        if in_process := {"librdkafka": Librdkafka, "aiokafka": Aiokafka}.get(name):
            return in_process()
        runners.append(Runner(name, tmp_path_factory.mktemp(name)))
        return runners[-1]

    yield client
    for runner in runners:
        runner.close()
