"""The release as a whole: its values, its certificates, its absence, and its return."""

import base64
import json
import re
import shutil
import socket
import ssl
import threading

import pytest

from harness import ROOT, ClientPod, eventually, unique
from harness.admission import ENFORCE, DryRun, init_names, pod, resource, workload

MASK = [{"field": "ssn", "action": "mask"}]
CONFIGURATIONS = "mutatingwebhookconfiguration,validatingwebhookconfiguration"


def operators(cluster, release):
    selector = "-lapp.kubernetes.io/component=operator"
    return cluster.get("pods", "-n", release.namespace, selector)["items"]


def settle(cluster, release, replicas=2):
    """Waits until no replica of an earlier version can answer."""
    cluster.roll_out(release.namespace, "deployment/topicveil")
    eventually(lambda: len(operators(cluster, release)) == replicas, "old replicas to go")


def secrets(cluster, release):
    found = cluster.get(
        "secrets", "-n", release.namespace, "--field-selector=type!=helm.sh/release.v1"
    )
    return {secret["metadata"]["name"]: secret["data"] for secret in found["items"]}


def authority(cluster, release):
    return base64.b64decode(secrets(cluster, release)["topicveil-authority"]["ca.crt"]).decode()


def test_the_operator_has_only_the_rights_it_needs(cluster, release):
    def may(*question):
        account = f"--as=system:serviceaccount:{release.namespace}:topicveil"
        return cluster.run("kubectl", "auth", "can-i", account, *question, check=False).stdout

    home = ["-n", release.namespace]
    assert may("get", "secrets", *home) == "yes\n"
    for question in (
        ["get", "secrets", "-n", "default"],
        ["delete", "secrets", "-n", "default"],
        ["list", "configmaps", "-n", "default"],
        ["update", "secrets/a-key", *home],
        ["create", "pods", *home],
        ["patch", "piirules", *home],
        ["create", "accesspolicies"],
        ["patch", "mutatingwebhookconfigurations/another"],
    ):
        assert may(*question) == "no\n", question


def test_rotating_the_authority_fails_no_admission_and_old_sidecars_trust_the_new(
    cluster, release, namespace
):
    dry, done, outcomes = DryRun(cluster, namespace), threading.Event(), []
    old = authority(cluster, release)

    def admit_pods():
        while not done.is_set():
            outcomes.append(dry.attempt(pod()))

    def accepted_by(trusted, address):
        tls = ssl.create_default_context(cadata=trusted)
        with socket.create_connection((address, 8443), timeout=30) as connection:
            try:
                tls.wrap_socket(connection, server_hostname=f"topicveil.{release.namespace}.svc")
            except ssl.SSLCertVerificationError:
                return False
        return True

    admitting = threading.Thread(target=admit_pods)
    admitting.start()
    try:
        eventually(lambda: outcomes, "a first admission")
        cluster.kubectl("delete", "secret", "topicveil-authority", "-n", release.namespace)
        eventually(lambda: "topicveil-authority" in secrets(cluster, release), "a new authority")
        new = authority(cluster, release)
        for replica in operators(cluster, release):
            address = replica["status"]["podIP"]
            eventually(lambda: accepted_by(new, address), "a new certificate")  # noqa: B023
            assert accepted_by(old, address)
        so_far = len(outcomes)
        eventually(lambda: len(outcomes) > so_far + 3, "more admissions")
    finally:
        done.set()
        admitting.join()
    assert new != old
    assert [each.stderr for each in outcomes if each.returncode != 0] == []
    for configuration in cluster.get(CONFIGURATIONS, "topicveil")["items"]:
        for webhook in configuration["webhooks"]:
            assert base64.b64decode(webhook["clientConfig"]["caBundle"]).decode() == new + old


def test_an_emptied_ca_bundle_is_filled_in_again(cluster, release, namespace):
    patch = [{"op": "remove", "path": f"/webhooks/{n}/clientConfig/caBundle"} for n in range(3)]
    target = "mutatingwebhookconfiguration/topicveil"
    cluster.kubectl("patch", target, "--type=json", "-p", json.dumps(patch))
    eventually(
        lambda: all("caBundle" in w["clientConfig"] for w in cluster.get(target)["webhooks"])
    )
    eventually(lambda: init_names(DryRun(cluster, namespace).admitted(pod())), "an injection", 30)


@pytest.fixture(scope="class")
def everywhere(cluster, release):
    """The release with every value that admission reads, and its namespaces by role."""
    names = {role: cluster.create_namespace(unique(role)) for role in ("app", "excepted", "kafka")}
    cluster.kubectl("create", "serviceaccount", "broker", "-n", names["app"])
    before = cluster.get("kafkaconnection", "default")["spec"]
    release.upgrade(
        {
            "enforce": {
                "allNamespaces": True,
                "exceptNamespaces": [names["excepted"]],
                "exemptServiceAccounts": [f"{names['app']}/broker", f"{names['kafka']}/*"],
            },
            "sidecar": {"capture": "loopback", "resources": {"limits": {"memory": "200Mi"}}},
            "defaultConnection": before | {"ports": [9999]},
            "telemetry": {"otlpEndpoint": "http://127.0.0.1:4318"},
            "operator": {"env": [{"name": "OTEL_EXPORTER_OTLP_HEADERS", "value": "key=secret"}]},
        }
    )
    settle(cluster, release)
    yield names
    release.upgrade()
    settle(cluster, release)
    cluster.kubectl(
        "patch", "kafkaconnection/default", "--type=merge", '-p={"spec":{"ports":null}}'
    )
    for name in names.values():
        cluster.delete_namespace(name)


def check_who_needs_no_sidecar(cluster, release, everywhere):
    on_the_node = pod({}, hostNetwork=True)
    for namespace in (everywhere["excepted"], everywhere["kafka"], release.namespace):
        assert init_names(DryRun(cluster, namespace).admitted(on_the_node)) == []
    broker = pod({}, hostNetwork=True, serviceAccountName="broker")
    assert init_names(DryRun(cluster, everywhere["app"]).admitted(broker)) == []


class TestEnforceByHelmValue:
    def test_it_covers_all_but_listed_namespaces_and_exempt_accounts(
        self, cluster, release, everywhere
    ):
        dry = DryRun(cluster, everywhere["app"])
        assert init_names(dry.admitted(pod({}))) == ["topicveil"]
        assert "remove spec.hostPID" in dry.refusal(pod({}, hostPID=True))
        assert init_names(dry.admitted(pod(serviceAccountName="broker"))) == ["topicveil"]
        check_who_needs_no_sidecar(cluster, release, everywhere)

    def test_sidecars_get_its_resources_and_collector_but_not_its_headers(
        self, cluster, everywhere
    ):
        [sidecar] = DryRun(cluster, everywhere["app"]).admitted(pod({}))["spec"]["initContainers"]
        assert sidecar["resources"]["limits"] == {"cpu": "1", "memory": "200Mi"}
        shared = {each["name"]: each["value"] for each in sidecar["env"] if "OTEL" in each["name"]}
        assert shared == {"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:4318"}

    def test_its_default_connection_is_applied(self, cluster, everywhere):
        eventually(lambda: cluster.get("kafkaconnection/default")["spec"].get("ports") == [9999])

    def test_with_no_operator_only_pods_that_need_a_sidecar_are_refused_and_it_can_return(
        self, cluster, release, everywhere, new_namespace
    ):
        def scale(replicas):
            deployment = ["deployment/topicveil", "-n", release.namespace]
            cluster.kubectl("scale", *deployment, f"--replicas={replicas}")
            settle(cluster, release, replicas)

        free, enforced = (DryRun(cluster, everywhere[role]) for role in ("excepted", "app"))
        labelled = DryRun(cluster, new_namespace(ENFORCE))
        scale(0)
        try:
            for dry, manifest in [(free, pod()), (enforced, pod({})), (labelled, pod({}))]:
                assert "failed calling webhook" in dry.refusal(manifest)
            enforced.admitted(workload("Deployment", {}))
            check_who_needs_no_sidecar(cluster, release, everywhere)
        finally:
            scale(2)
        eventually(lambda: init_names(free.admitted(pod())), "an injection")


def test_rules_and_keys_survive_a_changed_definition_uninstalling_and_plain_manifests(
    cluster, release, namespace, tmp_path
):
    topic = cluster.kafka.create_topic()
    cluster.apply(resource("PiiRule", "ssn", topics=[topic], rules=MASK), namespace=namespace)
    cluster.wait(namespace, "Ready", "piirule/ssn", "encryptionkey/default")
    kept = secrets(cluster, release)

    chart = shutil.copytree(ROOT / "charts/topicveil", tmp_path / "chart")
    definitions = chart / "files/definitions.yaml"
    definitions.write_text(definitions.read_text().replace("name: Reason", "name: Cause"))
    cluster.run("helm", "package", chart, "--destination", tmp_path)
    [package] = tmp_path.glob("*.tgz")
    helm = ["helm", "--namespace", release.namespace]
    operator = (ROOT / "manifests/operator.yaml").read_text()
    operator = re.sub(r"topicveil:[0-9.]+", release.image, operator)
    try:
        cluster.run(*helm, "upgrade", "topicveil", package, "--reuse-values")
        eventually(lambda: "CAUSE" in cluster.kubectl("get", "piirules", "-n", namespace))

        cluster.run(*helm, "uninstall", "topicveil", "--wait")
        eventually(lambda: not operators(cluster, release), "the operator to go")
        assert cluster.get("piirule/ssn", "-n", namespace)["spec"]["rules"] == MASK
        assert init_names(DryRun(cluster, namespace).admitted(pod())) == []

        cluster.apply(operator)
        settle(cluster, release)
        eventually(lambda: init_names(DryRun(cluster, namespace).admitted(pod())), "an injection")
        ClientPod(cluster, namespace).create().produce(topic, '{"ssn":"1"}')
        assert cluster.kafka.events(topic) == [{"ssn": ""}]
    finally:
        cluster.run("kubectl", "delete", "--ignore-not-found", "-f", "-", stdin=operator)
        release.install()
        settle(cluster, release)
    assert secrets(cluster, release) == kept
