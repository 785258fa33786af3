"""The wheel as maturin builds it, in an environment of its own outside the checkout.

Nothing else compiles the crates without their default features.
"""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest

from harness import ROOT
from harness.process import run
from harness.settings import CACHE

pytestmark = pytest.mark.timeout(3600)

HR_EXAMPLE = """
import json, pyarrow.json, topicveil
employees = pyarrow.json.read_json("employees.jsonl")
safe = topicveil.open(policy="policy.yaml", keyring="keys.json").protect(employees)
reader = {"topic": "hr.employees", "workload": "hr/manager-north", "purpose": "duty-of-care"}
seen = topicveil.open(policy="policy.yaml", keyring="keys.json", **reader).reveal(safe)
print(json.dumps([topicveil.__file__, safe.to_pylist(), seen.to_pylist()]))
"""
PROTECT = """
import pyarrow, topicveil
engine = topicveil.open("policy.yaml", "keys.json", topic="a", workload="shop/web")
try:
    print(engine.protect(pyarrow.table({"ssn": ["1"], "card": ["2"]})).to_pylist())
except topicveil.ConfigError as error:
    print(error)
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    out = tmp_path_factory.mktemp("dist")
    places = ("-m", ROOT / "python/Cargo.toml", "--target-dir", CACHE / "wheel", "--out", out)
    run(["maturin", "build", "--profile", "dev", *places], timeout=3600)
    (built,) = out.glob("*.whl")
    return built


@pytest.fixture(scope="module")
def python(wheel, tmp_path_factory):
    """Runs a script in a folder, with only the wheel and what it requires."""
    home = tmp_path_factory.mktemp("venv")
    run([sys.executable, "-m", "venv", "--without-pip", home])
    pip = [sys.executable, "-m", "pip", "--python", home / "bin/python", "install", "--no-compile"]
    run([*pip, "--constraint", pins(home), wheel])

    def call(script, folder):
        command = [home / "bin/python", "-I", "-c", script]
        done = subprocess.run(command, cwd=folder, env={}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done

    return call


def pins(folder):
    lines = (ROOT / "lab/requirements.txt").read_text().splitlines()
    (folder / "pins.txt").write_text("\n".join(it for it in lines if "[" not in it))
    return folder / "pins.txt"


def resource(kind, name, spec):
    head = {"apiVersion": "topicveil.dev/v1alpha1", "kind": kind, "metadata": {"name": name}}
    return json.dumps({**head, "spec": spec}) + "\n---\n"


def test_the_wheel_is_typed_and_serves_every_python_from_3_10(wheel):
    assert "-cp310-abi3-" in wheel.name
    names = set(zipfile.ZipFile(wheel).namelist())
    assert {"topicveil/py.typed", "topicveil/_native.pyi", "pyspark_topicveil/__init__.py"} <= names
    assert any(it.endswith("/LICENSE") for it in names)


def test_the_hr_example_runs_from_the_wheel(python, tmp_path):
    shutil.copytree(ROOT / "examples/hr", tmp_path, dirs_exist_ok=True)
    done = python(HR_EXAMPLE, tmp_path)
    place, safe, seen = json.loads(done.stdout)
    assert "site-packages" in place and len(safe) == 3 and "07700" not in str(safe)
    assert [it["emergencyContact"]["phone"] for it in seen] == ["07700 900001", ""]
    assert "withholds 1 rows" in done.stderr and '"manager-north"' in done.stderr


def test_selectors_monitors_and_peoples_keys_work_without_kube(python, tmp_path):
    def selected(field, operator, rule):
        test = {"key": "kubernetes.io/metadata.name", "operator": operator, "values": ["shop"]}
        rules = [{"field": field, **rule}]
        spec = {"namespaceSelector": {"matchExpressions": [test]}, "rules": rules}
        return resource("ClusterPiiRule", field, spec)

    policy = selected("ssn", "In", {"action": "encrypt", "encrypt": {"subject": "card"}})
    policy += selected("card", "NotIn", {"action": "mask"})
    policy += resource("TopicMonitor", "m", {"topics": ["a"], "resources": {"limits": {"cpu": 1}}})
    (tmp_path / "policy.yaml").write_text(policy)
    done = python(PROTECT, tmp_path)
    assert done.stdout.startswith("[{'ssn': 'tv") and "'card': '2'" in done.stdout
    assert "ClusterPiiRule card is left out" in done.stderr


@pytest.mark.parametrize(
    ("kind", "spec", "said"),
    [
        (
            "EncryptionKey",
            {"awsKms": {"keyId": "k", "region": "eu-west-1", "endpoint": "http://127.0.0.1:1"}},
            "wrapped by AWS KMS",
        ),
        (
            "KafkaConnection",
            {"bootstrap": ["127.0.0.1:1"], "auditTopic": "audit"},
            "no Kafka client",
        ),
    ],
)
def test_what_the_wheel_leaves_out_is_an_error_with_a_cure(python, tmp_path, kind, spec, said):
    rules = "rules: [{field: ssn, action: encrypt}]"
    (tmp_path / "policy.yaml").write_text(resource(kind, "default", spec) + rules)
    told = python(PROTECT, tmp_path).stdout
    assert said in told and "data service" in told
