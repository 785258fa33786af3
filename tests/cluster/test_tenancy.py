"""One namespace gets nothing of another's, and the control API serves only proven workloads."""

import base64
import json
import subprocess
import time

from harness import ClientPod, eventually, unique
from harness.control import AUDIENCE, condition, event, resource
from harness.settings import STATE

ROUTES = [
    ("GET", "/v1/policy?connections=default"),
    ("GET", "/v1/connections/default/schemas/id-1"),
    ("POST", "/v1/keys/default/writer"),
    ("GET", "/v1/generations/0123456789abcdef"),
    ("POST", "/v1/connections/default/events"),
    ("POST", "/v1/report"),
]


def rule_names(client):
    return [it["name"] for it in client.policy()["ruleSets"]]


def reissued(token, lifetime):
    """The API server issues no token for under ten minutes, so this signs one as the lab would."""

    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=").decode()

    header, claims, _ = token.split(".")
    now = int(time.time())
    times = {"iat": now - 7200, "nbf": now - 7200, "exp": now + lifetime}
    claims = json.loads(base64.urlsafe_b64decode(claims + "==")) | times
    text = f"{header}.{encode(json.dumps(claims).encode())}"
    sign = ["openssl", "dgst", "-sha256", "-sign", STATE / "sa.key"]
    signature = subprocess.run(sign, input=text.encode(), capture_output=True, check=True).stdout
    return f"{text}.{encode(signature)}"


def test_every_route_refuses_a_missing_expired_altered_or_wrong_audience_token(
    operator, api, namespace
):
    good = api.token(namespace)
    other_signature = api.token(namespace, "other").rsplit(".", 1)[1]
    assert operator.client(reissued(good, 600)).request("POST", "/v1/report", {}).status == 204
    for token, reason in [
        (None, "no bearer token"),
        (reissued(good, -600), "expired"),
        (f"{good.rsplit('.', 1)[0]}.{other_signature}", "does not accept"),
        (api.token(namespace, audience="https://kubernetes.default.svc"), "audience"),
    ]:
        client = operator.client(token)
        for method, path in ROUTES:
            answer = client.request(method, path)
            assert answer.status == 401, (reason, path)
            assert reason in answer.text and AUDIENCE in answer.text


def test_a_namespace_gets_only_its_own_rules_and_those_that_select_it(
    cluster, operator, api, new_namespace, apply_for_cluster
):
    tier = unique("tier")
    shop, bank = new_namespace(), new_namespace({"tier": tier})
    rules = [{"field": "ssn", "action": "mask"}]
    cluster.apply(resource("PiiRule", "own", rules=rules), namespace=shop)
    selector = {"matchLabels": {"tier": tier}}
    apply_for_cluster(resource("ClusterPiiRule", tier, rules=rules, namespaceSelector=selector))
    in_shop, in_bank = operator.client(api.token(shop)), operator.client(api.token(bank))

    eventually(lambda: tier in rule_names(in_bank) and f"{shop}/own" in rule_names(in_shop))
    assert f"{shop}/own" not in rule_names(in_bank)
    assert tier not in [it["name"] for it in in_shop.next_policy()["ruleSets"]]

    cluster.kubectl("label", "namespace", shop, f"tier={tier}")
    while tier not in [it["name"] for it in in_shop.next_policy()["ruleSets"]]:
        pass
    in_shop.close()


def test_keys_go_only_to_the_workloads_that_are_granted_them(
    cluster, operator, api, new_namespace, apply_for_cluster
):
    shop, other = new_namespace(), new_namespace()
    cards = apply_for_cluster(resource("EncryptionKey", unique("cards")))
    ids = apply_for_cluster(resource("EncryptionKey", unique("ids"), deterministic=True))
    grant = {"serviceAccounts": [f"{shop}/billing"], "keys": [cards, ids]}
    access = apply_for_cluster(resource("AccessPolicy", unique("billing"), grants=[grant]))
    rules = [{"field": key, "action": "encrypt", "encrypt": {"key": key}} for key in (cards, ids)]
    cluster.apply(resource("PiiRule", "own", rules=rules), namespace=shop)
    billing, writer, stranger = (
        operator.client(api.token(*account))
        for account in [(shop, "billing"), (shop, "writer"), (other, "billing")]
    )
    eventually(lambda: {cards, ids} <= set(billing.policy()["keys"]), "the keys")
    generation = f"/v1/generations/{billing.policy()['keys'][cards]}"

    granted = billing.request("GET", generation).text
    secret = granted.split('"secret":"')[1].split('"')[0]
    first, second = (writer.request("POST", f"/v1/keys/{cards}/writer").json() for _ in range(2))
    assert len({secret, first["key"], second["key"]}) == 3
    for client in (writer, stranger):
        answer = client.request("GET", generation)
        assert answer.status == 200 and cards in answer.text and secret not in answer.text
        assert client.policy()["grants"] == []
    assert stranger.request("POST", f"/v1/keys/{cards}/writer").status == 403
    assert billing.request("POST", f"/v1/keys/{ids}/writer").status == 200
    refusal = writer.request("POST", f"/v1/keys/{ids}/writer")
    assert refusal.status == 403 and "AccessPolicy" in refusal.text

    cluster.kubectl("delete", "accesspolicy", access)
    eventually(lambda: secret not in billing.request("GET", generation).text, "the revocation")


def test_events_carry_the_callers_identity_whatever_they_claim(
    cluster, release, operator, api, namespace
):
    topic = unique("topic")
    forged = event(topic, workload={"namespace": "bank", "serviceAccount": "vault", "pod": "p"})
    client = operator.client(api.token(namespace))

    assert client.request("POST", "/v1/connections/default/events", [forged]).status == 204

    [stored] = [it for it in cluster.kafka.events(release.violations_topic) if it["topic"] == topic]
    assert stored["workload"] == {"namespace": namespace, "serviceAccount": "default"}
    too_many = client.request("POST", "/v1/connections/default/events", [forged] * 501)
    assert too_many.status == 413 and "500" in too_many.text


def test_a_namespace_cannot_weaken_a_cluster_rule(
    cluster, release, new_namespace, apply_for_cluster
):
    name, topic = unique("strict"), cluster.kafka.create_topic()
    namespace = new_namespace({"rule": name})
    strict = [{"field": "ssn", "action": "mask"}]
    selector = {"matchLabels": {"rule": name}}
    apply_for_cluster(resource("ClusterPiiRule", name, rules=strict, namespaceSelector=selector))
    cluster.apply(
        resource("PiiRule", name, rules=[{"field": "ssn"}], dryRun=True, onUnreadable="report"),
        resource("PiiRule", "lax", rules=[{**strict[0], "mask": {"keepLast": 10}}]),
        namespace=namespace,
    )

    ClientPod(cluster, namespace).create().produce(topic, '{"ssn":"111-22-1212"}')

    assert [record.value() for record in cluster.kafka.consume(topic)] == [b'{"ssn":""}']


def test_a_connections_credentials_stay_in_the_operator(
    cluster, release, operator, api, namespace, apply_for_cluster
):
    name, password = unique("login"), unique("password")
    spec = {"bootstrap": ["kafka.kafka.svc:9092"], "credentialsSecret": name}
    apply_for_cluster(resource("KafkaConnection", name, **spec))
    login = {"mechanism": "PLAIN", "username": "operator", "password": password}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": login}

    def ready():
        return condition(cluster.get("kafkaconnection", name))

    eventually(lambda: ready() == ("False", "SecretNotFound"))
    cluster.apply(secret, namespace=release.namespace)
    eventually(lambda: ready() == ("True", "InForce"))

    policy = operator.client(api.token(namespace)).policy(name)
    assert [it["name"] for it in policy["connections"]] == [name]
    assert password not in json.dumps(policy)

    monitor = resource("TopicMonitor", "m", topics=["*"], connection=name, replicas=0)
    cluster.apply(monitor, namespace=namespace)
    [deployment] = eventually(lambda: cluster.get("deployments", "-n", namespace)["items"])
    volumes = deployment["spec"]["template"]["spec"]["volumes"]
    assert [it["name"] for it in volumes] == ["token"]
    assert password not in json.dumps(deployment)
    assert cluster.get("secrets", "-n", namespace)["items"] == []
