"""One broker for every tool, so a test makes topics, and plants values, of its own."""

import pytest

from harness import ROOT
from harness.connect import Connect
from harness.fixtures import kafka, proxies, registry, start_proxy

__all__ = ["kafka", "registry", "start_proxy"]


@pytest.fixture(scope="package")
def worker_proxy(kafka, tmp_path_factory):
    """The proxy of Connect's worker, under the policy of docs/connect.md."""
    policy = (ROOT / "examples/connect/policy.yaml").read_text()
    with proxies(tmp_path_factory.mktemp("worker")) as start:
        yield start(policy, kafka.bootstrap, "--workload=connect/worker")


@pytest.fixture(scope="package")
def worker(worker_proxy, tmp_path_factory):
    with Connect(tmp_path_factory.mktemp("connect"), worker_proxy.bootstrap) as worker:
        yield worker


@pytest.fixture
def connect(worker):
    """The worker. A test's connectors are deleted after it."""
    yield worker
    print(worker.log()[-8000:])
    for name in worker.request("GET", "connectors"):
        worker.request("DELETE", f"connectors/{name}")
