"""Two replicas of the data service from the chart, with a folder and topics of one namespace."""

import http.client
import json
import os
import signal
import socket
import ssl

import pytest

from harness import ClientPod, eventually, unique
from harness.control import AUDIENCE, HOST, Answer, ApiServer, Operator, resource
from harness.pods import client_pod_spec
from harness.release import NAMESPACE
from harness.settings import STATE

from .shop import Shop, emptied, order, people

SERVICE_HOST = f"topicveil-service.{NAMESPACE}.svc"
SERVICE_AUDIENCE = "service.topicveil.dev"
ANN, BOB, IMPOSTOR = "ann@example.com", "bob@example.com", "kafka/default"
ROW = {"ssn": "078-05-1120", "phone": "555-0100"}
MASKED = {**ROW, "phone": "hidden"}


def token_of(user):
    lines = (STATE / "people.csv").read_text().splitlines()
    return next(it.split(",")[0] for it in lines if it.split(",")[1] == user)


def https(pod, host, authority, method, path, body, headers):
    plain = socket.create_connection((pod["status"]["podIP"], 8443), timeout=60)
    connection = http.client.HTTPConnection(host)
    context = ssl.create_default_context(cadata=authority)
    connection.sock = context.wrap_socket(plain, server_hostname=host)
    try:
        connection.request(method, path, None if body is None else json.dumps(body), headers)
        response = connection.getresponse()
        return Answer(response.status, response.read().decode())
    finally:
        connection.close()


class Service:
    def __init__(self, shop, values):
        self.shop, self.values, self.files = shop, values, f"{shop.namespace}/files"
        selector = "app.kubernetes.io/component=data-service"
        self.pods = shop.cluster.get("pods", "-n", NAMESPACE, "-l", selector)["items"]
        self.authority = shop.get("configmap/topicveil-service-ca", NAMESPACE)["data"]["ca.crt"]

    def post(self, token, path, body, replica=0, kind="json"):
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{kind}"}
        return https(self.pods[replica], SERVICE_HOST, self.authority, "POST", path, body, headers)

    def open(self, token, source, **options):
        return self.post(token, "/v1/reads", {"source": source, **options})

    def stream(self, token, read, split):
        """From the replica that did not open it."""
        body = {"ticket": read["ticket"], "split": split, "format": "jsonl"}
        return self.post(token, "/v1/splits", body, replica=1)

    def rows(self, token, source, **options):
        read = self.open(token, source, **options).json()
        answers = [self.stream(token, read, it) for it in read["splits"]]
        assert {it.status for it in answers} == {200}, answers
        return [json.loads(line) for it in answers for line in it.text.splitlines()]

    def grant(self, name, **grant):
        namespace = self.shop.namespace
        grants = [{"keys": ["default", self.shop.key], **grant}]
        self.shop.apply(
            resource(
                "AccessPolicy", f"{namespace}-{name}", topics=[f"{namespace}.*"], grants=grants
            )
        )
        return f"accesspolicy/{namespace}-{name}"

    def audited(self, release, kind, **caller):
        def found():
            events = self.shop.cluster.kafka.events(release.audit_topic)
            ours = [it for it in events if it.get("topic", "").startswith(self.shop.namespace)]
            ours = [it for it in ours if caller.items() <= it["workload"].items()]
            return [it for it in ours if it["audit"] == kind]

        return eventually(found, f"{kind} by {caller}", 40)


@pytest.fixture(scope="module")
def service(cluster, release, tmp_path_factory):
    """Its folder holds ROW, which Ann has written. Her group is granted, and sees phone numbers."""
    with Shop.open(cluster, tmp_path_factory.mktemp("shop")) as shop:
        namespace, folder = shop.namespace, STATE / unique("lake")
        folder.mkdir()
        folder.chmod(0o777)
        mask = {"direction": "fetch", "field": "phone", "action": "mask"}
        mask |= {"mask": {"string": "hidden"}, "when": '!("payroll" in workload.groups)'}
        rules = [{"field": "ssn", "action": "encrypt"}, mask]
        shop.apply(resource("PiiRule", "staff", topics=[f"{namespace}.*"], rules=rules))
        files = {"name": f"{namespace}/files", "path": "/lake", "writers": {"users": [ANN]}}
        sources = [{**it, "namespace": namespace} for it in (files, {"topic": f"{namespace}.*"})]
        values = {
            "enabled": True,
            "sources": sources,
            "volumes": [{"name": "lake", "hostPath": {"path": str(folder)}}],
            "volumeMounts": [{"name": "lake", "mountPath": "/lake"}],
        }
        try:
            release.upgrade({"dataService": values})
            Operator(cluster).pods()
            service = Service(shop, values)
            service.grant("payroll", groups=["payroll"])
            path = f"/v1/writes?source={service.files}"
            written = service.post(token_of(ANN), path, ROW, kind="jsonl").json()
            stored = json.loads((folder / written["file"]).read_text())
            assert stored["ssn"].startswith("tv1:")
            yield service
        finally:
            release.upgrade()


@pytest.fixture(scope="module")
def app(service):
    return service.shop.apps(1)[0]


def test_a_person_reads_a_folder_and_a_topic_and_is_audited_by_name(service, app, release):
    topic = service.shop.cluster.kafka.create_topic(unique(f"{service.shop.namespace}.staff"))
    assert app.send(topic, [ROW]) == []
    assert ROW["ssn"].encode() not in service.shop.cluster.kafka.consume(topic)[0].value()

    for source in (service.files, topic):
        assert service.rows(token_of(ANN), source, columns=list(ROW)) == [ROW]

    def decrypted():
        used = service.audited(release, "usage", user=ANN)
        topics = {it["topic"] for it in used if it["records"]["decrypted"]}
        assert topics == {topic, service.files.replace("/", ".")}
        return used

    assert "payroll" in eventually(decrypted, "both counts", 40)[0]["workload"]["groups"]


def test_a_pod_of_another_namespace_under_enforce_gets_the_owners_masks(
    service, cluster, release, new_namespace
):
    namespace = new_namespace({"topicveil.dev/enforce": "true"})
    service.grant("pod", serviceAccounts=[f"{namespace}/default"], purposes=["audit"])
    spec = client_pod_spec() | {"restartPolicy": "Never"}
    token = {"serviceAccountToken": {"audience": SERVICE_AUDIENCE, "path": "token"}}
    sources = [token, {"configMap": {"name": "ca"}}]
    spec["volumes"] = [{"name": "service", "projected": {"sources": sources}}]
    server = [f"--server=https://{SERVICE_HOST}", "--server-ca=/var/run/topicveil/service/ca.crt"]
    spec["containers"][0] |= {
        "image": release.image,
        "args": ["cat", *server, "--purpose=audit", "-o", "jsonl", service.files],
        "env": [{"name": "TOPICVEIL_TOKEN_FILE", "value": "/var/run/topicveil/service/token"}],
        "volumeMounts": [{"name": "service", "mountPath": "/var/run/topicveil/service"}],
    }
    authority = f"--from-literal=ca.crt={service.authority}"
    cluster.kubectl("create", "configmap", "ca", "-n", namespace, authority)

    pod = ClientPod(cluster, namespace).create({}, spec, wait=False)

    [opened] = service.audited(release, "read-opened", namespace=namespace)
    assert opened["workload"] == {"namespace": namespace, "serviceAccount": "default"}
    assert opened["purpose"] == "audit"

    # The kubelet may report the container later than the service does.
    ended = "--for=jsonpath={.status.containerStatuses[0].state.terminated.reason}"
    cluster.kubectl("wait", "-n", namespace, f"pod/{pod.name}", ended, "--timeout=60s")

    def rows():
        # The log has its standard error too.
        return [json.loads(it) for it in pod.logs().splitlines() if it.startswith("{")]

    assert eventually(rows, "its rows") == [MASKED]


def test_only_a_granted_caller_with_a_token_for_the_service_is_let_in(service):
    api, namespace = ApiServer(), service.shop.namespace

    def status(token):
        return service.open(token, service.files).status

    account = api.token("kafka", audience=SERVICE_AUDIENCE)
    assert status(account) == status(token_of(IMPOSTOR)) == 403
    for granted, let_in, kept_out in [
        ({"users": [IMPOSTOR]}, token_of(IMPOSTOR), account),
        ({"serviceAccounts": [IMPOSTOR]}, account, token_of(IMPOSTOR)),
    ]:
        service.grant("namesake", **granted)
        eventually(lambda it=let_in: status(it) == 200, "the grant")
        eventually(lambda it=kept_out: status(it) == 403, "the namesake to be refused", 5)

    assert status(api.token(namespace, "app", SERVICE_AUDIENCE)) == 200
    for audience in (AUDIENCE, "https://kubernetes.default.svc"):
        assert status(api.token(namespace, "app", audience)) == 401
    assert status("no-such-token") == 401


def test_splits_that_are_out_stop_working_when_the_grant_goes(service, cluster):
    bob, policy = token_of(BOB), service.grant("bob", users=[BOB])
    assert eventually(lambda: service.rows(bob, service.files), "the grant") == [MASKED]
    read = service.open(bob, service.files).json()

    cluster.kubectl("delete", policy)

    eventually(lambda: service.stream(bob, read, read["splits"][0]).status == 403, "a refusal", 5)
    eventually(lambda: service.open(bob, service.files).status == 403, "a refusal", 5)


def test_only_the_service_gets_a_key_with_a_persons_token_and_none_without(service, operator):
    api, pod, authority = ApiServer(), operator.pods()[0], operator.authority()
    key = service.shop.get("encryptionkey/default")["status"]["currentGeneration"]

    def ask(token, prefix="", caller=""):
        headers = {"Authorization": f"Bearer {token}", "topicveil-caller-token": caller}
        headers["topicveil-source-namespace"] = service.shop.namespace
        return https(pod, HOST, authority, "GET", f"/v1/{prefix}generations/{key}", None, headers)

    ann, own = token_of(ANN), api.token(NAMESPACE, "topicveil-service")
    assert ask(own, "callers/", ann).json()["access"] == "granted"
    assert ask(own, "callers/", token_of(BOB)).json()["access"] == "known"
    assert ask(own).json()["access"] == "known"
    assert ask(own, "callers/").status == ask(ann).status == 401
    assert ask(ann, "callers/", ann).status == 503
    ordinary = api.token(service.shop.namespace, "topicveil-service")
    assert "is not the data service" in ask(ordinary, "callers/", ann).text
    assert ask(ordinary, "", ann).json()["access"] == "known"


def test_an_erasure_waits_for_the_replicas_that_hold_peoples_keys(service, app):
    shop, (first, second) = service.shop, people(2)
    topic = shop.topic()
    app.write(topic, [first, second])

    def rows():
        return service.rows(token_of(ANN), topic, columns=["customer", "email"])

    assert rows() == [order(first), order(second)]
    assert shop.erase(first)["unreached"] == []
    assert rows() == [emptied(first), order(second)]

    name = service.pods[1]["metadata"]["name"]
    pid = ClientPod(shop.cluster, NAMESPACE, name).pid()
    os.kill(pid, signal.SIGSTOP)
    try:
        assert shop.erase(second, exits=1)["unreached"] == [f"pod {NAMESPACE}/{name}"]
    finally:
        os.kill(pid, signal.SIGCONT)


def test_an_upgrade_keeps_the_signing_secret_and_the_authority(service, release):
    def secrets():
        names = ("signing", "tls")
        found = [service.shop.get(f"secret/topicveil-service-{it}", NAMESPACE) for it in names]
        return found[0]["data"] | found[1]["data"]

    before = secrets()
    release.upgrade({"dataService": service.values})
    assert secrets() == before
    release.upgrade({"dataService": {**service.values, "tls": {"names": ["data.example.com"]}}})
    assert {name for name, it in secrets().items() if it != before[name]} == {"tls.crt", "tls.key"}
