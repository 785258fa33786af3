"""The package under test is the checkout's sources around the library that Cargo built."""

import sys
import tempfile
from pathlib import Path

import pytest

from harness.package import stage_package

from .served import serve_employees

_staged = tempfile.TemporaryDirectory(prefix="topicveil-package-")
sys.path.insert(0, str(stage_package(Path(_staged.name))))

RULES = """
rules:
  - {field: ssn, action: encrypt}
  - {field: age, action: encrypt}
"""


def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.is_relative_to(Path(__file__).parent):
            marker = pytest.mark.filterwarnings("error::topicveil.TopicveilWarning")
            item.add_marker(marker, append=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Each test runs in a folder of its own, with `rules.yaml`. A child finds the package too."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", _staged.name)
    for name in ("TOKEN", "TOKEN_FILE", "CA_FILE", "PURPOSE", "URL"):
        monkeypatch.delenv(f"TOPICVEIL_{name}", raising=False)
    (tmp_path / "rules.yaml").write_text(RULES)
    return tmp_path


@pytest.fixture
def engine():
    import topicveil

    return topicveil.open(policy="rules.yaml", keyring="keys.json")


@pytest.fixture(scope="package")
def running_service(tmp_path_factory):
    with serve_employees(tmp_path_factory.mktemp("lake"), files=3, rows_in_each=20) as service:
        yield service


@pytest.fixture
def service(running_service, folder, monkeypatch):
    """With the environment of its caller `payroll`."""
    monkeypatch.setenv("TOPICVEIL_URL", running_service.url)
    monkeypatch.setenv("TOPICVEIL_CA_FILE", str(running_service.ca))
    monkeypatch.setenv("TOPICVEIL_TOKEN", running_service.tokens["payroll"])
    return running_service
