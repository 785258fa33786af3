"""Servers on loopback. They are shared, so every test makes topics of its own."""

import contextlib
import functools
import shutil

import pytest

from clients import Aiokafka, Librdkafka, Runner
from harness import Kafka, Pki, Proxy, Registry, unique
from harness.secured import SecuredKafka, TokenEndpoint
from harness.settings import KEEP, KEPT_KAFKA


def shared_kafka(tmp_path_factory, brokers):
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
def kafka(tmp_path_factory):
    """One broker."""
    yield from shared_kafka(tmp_path_factory, 1)


@pytest.fixture(scope="package")
def kafka3(tmp_path_factory):
    """Three brokers. A test that stops one starts it again."""
    yield from shared_kafka(tmp_path_factory, 3)


@pytest.fixture(scope="package")
def registry(tmp_path_factory):
    with Registry(tmp_path_factory.mktemp("registry")) as registry:
        yield registry


@pytest.fixture(scope="package")
def pki(tmp_path_factory):
    return Pki(tmp_path_factory.mktemp("pki"))


@pytest.fixture(scope="package")
def secured_kafka(tmp_path_factory, pki):
    with SecuredKafka(tmp_path_factory.mktemp("secured"), pki) as kafka:
        yield kafka


@pytest.fixture
def token_endpoint():
    with TokenEndpoint() as endpoint:
        yield endpoint


@pytest.fixture
def start_proxy(tmp_path):
    """start_proxy(rules, upstream, *arguments, registry=URL) gives a running Proxy."""
    with contextlib.ExitStack() as running:

        def start(rules, upstream, *arguments, **options):
            proxy = Proxy(tmp_path / unique("proxy"), rules, upstream, *arguments, **options)
            running.callback(lambda: print(proxy.log()[-8000:]))
            return running.enter_context(proxy)

        yield start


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
