"""`topicveil inject`, read back with another YAML parser."""

import json

import pytest
import yaml

from harness import ROOT, binary, topicveil
from harness.admission import init_names, pod, resource, workload
from harness.process import run

CONNECTION = resource("KafkaConnection", "default", bootstrap=["kafka.kafka.svc:9092"])
DEPLOYMENT = """\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shop
  annotations:
    topicveil.dev/inject: "true"
spec:
  template:
    spec:
      fromTheFuture: {x: [1, null, 2.5]}
      containers:
        - name: app
          args: ["no", "0755", "1e3", "1:30", "null", "2024-01-02", "", " x", "a: b", "é\\n\\nz\\n"]
          resources: {limits: {cpu: 1}}
      volumes:
        - {name: v, secret: {secretName: s, defaultMode: 0440}}
"""


def inject(*documents, flags=()):
    texts = [each if isinstance(each, str) else json.dumps(each) for each in documents]
    return run([binary(), "inject", *flags, "-"], "\n---\n".join(texts), check=False)


def test_a_workload_gains_the_sidecar_and_keeps_everything_it_had():
    service = {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "shop"}}
    done = inject(DEPLOYMENT, service, CONNECTION)
    assert done.stderr.startswith("Deployment shop: injected: sidecar with redirect capture")
    printed, *others = yaml.safe_load_all(done.stdout)
    assert others == [service, CONNECTION]
    assert init_names(printed["spec"]["template"]) == ["topicveil-capture", "topicveil"]
    before, after = (
        each["spec"]["template"]["spec"] for each in (yaml.safe_load(DEPLOYMENT), printed)
    )
    assert {**after, "volumes": after["volumes"][:1], "initContainers": []} == before | {
        "initContainers": []
    }
    assert inject(done.stdout).stdout == done.stdout


def test_a_file_saved_on_windows_gives_the_same_output():
    messy = "\ufeff---\r\n# shop\r\n---\r\n" + DEPLOYMENT.replace("\n", "\r\n")
    assert inject(messy).stdout == inject(DEPLOYMENT).stdout != ""


def test_connections_come_from_f_and_labels_from_a_namespace_in_a_list(tmp_path):
    (tmp_path / "connection.json").write_text(json.dumps(CONNECTION))
    labels = {"topicveil.dev/enforce": "true", "pod-security.kubernetes.io/enforce": "baseline"}
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "default", "labels": labels},
    }
    done = inject({"kind": "List", "items": [pod({}), namespace]}, flags=["-f", tmp_path])
    admitted = yaml.safe_load(done.stdout)["items"][0]
    assert "kafka.kafka.svc" in admitted["spec"]["hostAliases"][0]["hostnames"]


def test_it_says_why_a_pod_is_left_alone():
    done = inject(pod({}))
    assert (done.returncode, yaml.safe_load(done.stdout)) == (0, pod({}))
    assert "Pod client: not injected: NotAsked" in done.stderr


def test_a_refusal_prints_its_reason_and_no_manifest():
    flags = ["--namespace-label", "topicveil.dev/enforce=true"]
    done = inject(pod(), workload("CronJob", {}, hostPID=True), flags=flags)
    assert (done.returncode, done.stdout) == (1, "")
    assert "CronJob cronjob: refused: SharedProcesses" in done.stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no pod or workload"),
        ("[1, 2]", "no pod or workload"),
        ("kind: Pod\nspec: 7", "no containers"),
        ("kind: Secret\nstringData: {password: hunter2\n", "not valid YAML"),
        ("a: " + "[" * 100_000, "not valid YAML"),
    ],
    ids=["empty", "list", "no containers", "broken", "deep"],
)
def test_bad_input_is_an_error_that_names_its_cause(text, cause):
    done = inject(text)
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr and "hunter2" not in done.stderr


@pytest.mark.parametrize("name", ["strimzi.yaml", "confluent-cloud.yaml"])
def test_the_examples_for_hosted_kafka_are_valid_and_injected(name):
    example = ROOT / "examples" / name
    topicveil("validate", "-f", example)
    assert b"topicveil-capture" in topicveil("inject", example).stdout
