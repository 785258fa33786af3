"""The operator is restarted, killed, upgraded and stopped under traffic."""

import contextlib
import json
import threading

import pytest

from harness import ClientPod, binary, client_pod_spec, eventually, topicveil, unique
from harness.cluster import BOOTSTRAP
from harness.control import ApiServer, condition, resource
from harness.pods import INJECT

CARD = "4111111111111111"
ENCRYPT = [{"field": "card", "action": "encrypt"}]


class Traffic:
    """A pod that sends numbered records, and logs the outcome of each."""

    def __init__(self, cluster, namespace):
        self._cluster, self._namespace = cluster, namespace
        self.topic = cluster.kafka.create_topic()
        cluster.apply(resource("PiiRule", "r", rules=ENCRYPT), namespace=namespace)
        cluster.wait(namespace, "Ready", "piirule/r")
        record = f"""'{{"card":"{CARD}","n":'$n'}}'"""
        send = f"echo {record} | kcat -P -b {BOOTSTRAP} -t {self.topic}"
        script = f"for n in $(seq 99999); do {send} && echo sent || echo failed; sleep 0.3; done"
        self._pod = ClientPod(cluster, namespace).create(spec=client_pod_spec(script))
        self.flows()

    def _outcomes(self):
        return [line for line in self._pod.logs().splitlines() if line in ("sent", "failed")]

    def flows(self):
        before = len(self._outcomes())
        eventually(lambda: len(self._outcomes()) > before + 2, "more records", interval=1)

    def takes_a_new_rule(self):
        """Shows that the sidecar has a stream again, and that some replica leads."""
        rule = resource("PiiRule", "r", topics=[self.topic, unique("other")], rules=ENCRYPT)
        apply = ["kubectl", "apply", "-n", self._namespace, "-f", "-"]
        eventually(
            lambda: not self._cluster.run(*apply, stdin=json.dumps(rule), check=False).returncode
        )

        def held():
            found = self._cluster.get("piirule", "r", "-n", self._namespace)
            counts = found["status"]["currentSidecars"], found["status"]["sidecars"]
            return condition(found, "Propagated") == ("True", "HeldByAll") and counts == (1, 1)

        eventually(held, "the sidecar to hold the new rule", interval=1)

    def check_nothing_was_lost_or_leaked(self):
        self.flows()
        outcomes = self._outcomes()
        stored = [json.loads(it.value()) for it in self._cluster.kafka.consume(self.topic)]
        assert set(outcomes) == {"sent"}
        assert [it["n"] for it in stored[: len(outcomes)]] == list(range(1, len(outcomes) + 1))
        assert all(it["card"].startswith("tv1:") for it in stored)


@pytest.fixture
def traffic(cluster, operator, namespace):
    operator.pods()
    return Traffic(cluster, namespace)


@contextlib.contextmanager
def every_admission_succeeds(namespace):
    """Asks for an injected pod several times a second, as a dry run."""
    pod = {"metadata": {"name": "probe", "annotations": INJECT}, "spec": client_pod_spec()}
    answers, done = [], threading.Event()

    def ask():
        api = ApiServer()
        while not done.wait(0.1):
            path = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
            answers.append(api.request("POST", path, pod))
        answers.append(None)

    thread = threading.Thread(target=ask)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert answers.pop() is None and len(answers) > 20
    assert [it for it in answers if it.status != 201 or "initContainers" not in it.text] == []


def test_restarts_a_new_authority_and_an_upgrade_fail_no_admission_and_lose_no_record(
    cluster, release, operator, namespace, traffic
):
    def delete(*what):
        cluster.kubectl("delete", "-n", release.namespace, *what)

    with every_admission_succeeds(namespace):
        leader = eventually(operator.leader)
        [follower] = {pod["metadata"]["name"] for pod in operator.pods()} - {leader}
        for name in (leader, follower):
            delete("pod", name)
            operator.pods()
            traffic.takes_a_new_rule()
        assert operator.leader() not in (leader, follower)

        authority = operator.authority()
        delete("secret", "topicveil-authority")
        eventually(lambda: operator.authority() != authority, "a new authority")

        before = {pod["metadata"]["name"] for pod in operator.pods()}
        try:
            release.upgrade({"operator": {"podAnnotations": {"example.com/upgrade": namespace}}})
            assert not before & {pod["metadata"]["name"] for pod in operator.pods()}
            traffic.takes_a_new_rule()
        finally:
            release.upgrade()
            operator.pods()

    traffic.check_nothing_was_lost_or_leaked()
    budget = cluster.get("poddisruptionbudget", "topicveil", "-n", release.namespace)
    assert budget["status"]["disruptionsAllowed"] == 1


def test_a_crash_of_the_leader_loses_no_record(cluster, operator, traffic):
    leader = eventually(operator.leader)
    [pod] = [it for it in operator.pods() if it["metadata"]["name"] == leader]
    container = pod["status"]["containerStatuses"][0]["containerID"].split("//")[1]

    cluster.run("ctr", "-n", "k8s.io", "tasks", "kill", "--signal=SIGKILL", container)

    traffic.takes_a_new_rule()
    traffic.check_nothing_was_lost_or_leaked()
    operator.pods()
    eventually(lambda: operator.total("topicveil_operator_leader") == 1, "one leader")


def test_with_both_down_sidecars_carry_on_and_an_invalid_edit_changes_nothing(
    cluster, operator, api, namespace, traffic
):
    hooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/topicveil"
    rule = f"/apis/topicveil.dev/v1alpha1/namespaces/{namespace}/piirules/r"
    webhooks = api.request("GET", hooks).json()["webhooks"]
    invalid = {"spec": {"rules": [{**ENCRYPT[0], "type": "pattern-match", "regex": "("}]}}
    try:
        operator.scale(0)
        traffic.flows()
        assert "OperatorDown" in cluster.run(binary(), "status", check=False).stdout
        # With the webhook told to give way, the edit is stored while no replica can remember.
        lax = [{**it, "failurePolicy": "Ignore"} for it in webhooks]
        api.request("PATCH", f"{hooks}?fieldManager=helm", {"webhooks": lax}).json()
        eventually(lambda: api.request("PATCH", rule, invalid).status == 200)
    finally:
        api.request("PATCH", f"{hooks}?fieldManager=helm", {"webhooks": webhooks}).json()
        operator.scale(2)

    found = eventually(lambda: condition(it := api.request("GET", rule).json()) and it)
    assert condition(found) == ("False", "Invalid")
    assert "generation 1" in found["status"]["conditions"][0]["message"]
    policy = operator.client(api.token(namespace, "new")).policy()
    [served] = [it for it in policy["ruleSets"] if it["name"] == f"{namespace}/r"]
    assert (served["generation"], served["spec"]) == (1, {"rules": ENCRYPT})
    asked = ["explain", "--topic=t", "-n", namespace, "-o", "json", json.dumps({"card": CARD})]
    explained = json.loads(topicveil(*asked).stdout)
    assert explained["stored"]["fields"][0]["outcome"] == "encrypted"
    assert any("its generation 1 is in force" in it for it in explained["notes"])
    traffic.takes_a_new_rule()
    traffic.check_nothing_was_lost_or_leaked()
