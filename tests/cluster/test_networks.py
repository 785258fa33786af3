"""Capture on networks other than plain IPv4 with kube-proxy."""

import http.client

import pytest

from harness import ClientPod, Pki, eventually, unique
from harness.admission import RESTRICTED, resource
from harness.cluster import BOOTSTRAP, NODE_IP, network_of
from harness.networks import (
    DUAL_STACK,
    IPV6_DNS,
    IPV6_ONLY,
    IPV6_PREFIX,
    SLOW_DNS,
    SLOW_NAME,
    ipv6_services,
    mesh_rules,
    set_up_pods,
    socket_load_balancing,
)
from harness.pods import INJECT
from harness.process import run

pytestmark = pytest.mark.usefixtures("release")

LOOPBACK = INJECT | {"topicveil.dev/capture": "loopback"}
ABSOLUTE = "kafka.kafka.svc.cluster.local.:9092"


def ready(cluster, *clients):
    for client in clients:
        cluster.wait(client.namespace, "Ready", f"pod/{client.name}")
    return clients


def send(client, topic, writer, broker=BOOTSTRAP, family="any"):
    options = f"-X broker.address.family={family} -X message.timeout.ms=60000"
    client.exec("sh", "-c", f"{topic.send(writer, broker)} {options}")
    return writer


def warnings(cluster, client):
    selector = f"--field-selector=type=Warning,reason!=Unhealthy,involvedObject.name={client.name}"
    events = cluster.get("events", "-n", client.namespace, selector)["items"]
    return {it["reason"]: it["message"] for it in events}


def held_back(cluster, client, reason):
    """The message of the warning with which the sidecar keeps the application from starting."""
    message = eventually(lambda: warnings(cluster, client).get(reason), reason)
    assert "the sidecar is ready" not in client.logs("topicveil")
    return message


@pytest.fixture
def sandboxed(apply_for_cluster):
    """The spec of a pod with a runtime class, which is the usual runtime by another name."""
    kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "runc"}
    return {"runtimeClassName": apply_for_cluster(kind | {"metadata": {"name": unique("other")}})}


def test_ipv6_only_and_dual_stack_pods_are_captured_in_every_family_they_have(
    cluster, new_namespace, masked_topic, tmp_path, sandboxed
):
    single, dual = set_up_pods(new_namespace(), IPV6_ONLY), set_up_pods(new_namespace(), DUAL_STACK)
    families = {single: ["any"], dual: ["any", "v4", "v6"]}
    cluster.apply(resource("TopicMonitor", "m", topics=[masked_topic.name]), namespace=dual)
    listener = Pki(tmp_path).issue("listener", "IP:127.0.0.1")
    files = f"--from-file={listener.cert}", f"--from-file={listener.key}"
    cluster.kubectl("create", "secret", "generic", "tls", "-n", dual, *files)
    with ipv6_services(cluster, tmp_path):
        with_tls = INJECT | {"topicveil.dev/credentials": "tls"}
        certified = ClientPod(cluster, dual, "certified").create(with_tls, wait=False)
        clients = [
            ClientPod(cluster, namespace, name).create(annotations, IPV6_DNS, wait=False)
            for namespace in families
            for name, annotations in {"redirect": INJECT, "loopback": LOOPBACK}.items()
        ]
        no_ipv4, with_ipv4 = (
            ClientPod(cluster, it, "aliased").create(LOOPBACK, IPV6_DNS | sandboxed, wait=False)
            for it in (single, dual)
        )
        writers = [
            send(client, masked_topic, f"{client.namespace} {client.name} {family}", family=family)
            for client in ready(cluster, *clients)
            for family in families[client.namespace]
        ]
        assert "inet " not in clients[0].exec("ip", "address", "show", "eth0").stdout
        ready(cluster, certified, with_ipv4)
        writers.append(send(with_ipv4, masked_topic, "aliased"))
        assert "no IPv4 address" in held_back(cluster, no_ipv4, "NameNotCaptured")
        assert "NameNotCaptured" not in warnings(cluster, with_ipv4)
        assert " at 127.0.0.1:" in certified.exec("kcat", "-L", "-m", "60", "-b", BOOTSTRAP).stdout
    masked_topic.holds_masked(*writers)

    cluster.roll_out(dual, "deployment/topicveil-monitor-m")
    [monitor] = cluster.get("pods", "-n", dual, "-l", "topicveil.dev/monitor")["items"]
    probe = http.client.HTTPConnection(
        IPV6_PREFIX + monitor["status"]["podIP"].split(".")[3], 15093
    )
    probe.request("GET", "/live")
    assert probe.getresponse().status == 200


def test_pods_start_and_are_captured_under_a_mesh_without_cluster_dns_and_by_an_absolute_name(
    cluster, new_namespace, masked_topic
):
    meshed = set_up_pods(new_namespace(), mesh_rules())
    # 443 as the manual says, and the brokers' port since no proxy will ever start.
    excluding = set_up_pods(new_namespace(RESTRICTED), mesh_rules(443, 9092))
    broker = cluster.get("service", "kafka-1", "-n", "kafka")["spec"]["clusterIP"]
    names = [{"ip": broker, "hostnames": ["kafka.kafka.svc", "kafka-1.kafka.svc"]}]
    node_dns = {"dnsPolicy": "Default", "hostAliases": names}
    redirect, loopback, no_dns = ready(
        cluster,
        ClientPod(cluster, meshed).create(wait=False),
        ClientPod(cluster, excluding).create(wait=False),
        ClientPod(cluster, new_namespace()).create(spec=node_dns, wait=False),
    )
    assert no_dns.exec("nslookup", "kubernetes.default.svc.cluster.local", check=False).returncode
    masked_topic.holds_masked(
        send(redirect, masked_topic, "redirect"),
        send(loopback, masked_topic, "loopback"),
        send(loopback, masked_topic, "absolute", ABSOLUTE),
        send(no_dns, masked_topic, "no DNS"),
    )


def test_a_target_port_that_ebpf_puts_in_is_captured_and_any_gap_warns_or_holds_back(
    cluster, new_namespace, masked_topic, apply_for_cluster, sandboxed
):
    name, namespace = unique("balanced"), new_namespace()
    host = cluster.publish_broker(name, 9392).partition(":")[0]
    service = cluster.get("service", name, "-n", "kafka")["spec"]["clusterIP"]

    def connection(name, *bootstrap, **spec):
        return apply_for_cluster(resource("KafkaConnection", name, bootstrap=[*bootstrap], **spec))

    def start(namespace, connections, name="client", annotations=INJECT, spec=None):
        annotations = annotations | {"topicveil.dev/connection": connections}
        return ClientPod(cluster, namespace, name).create(annotations, spec, wait=False)

    def status(client):
        return cluster.get("pod", client.name, "-n", client.namespace)["status"]

    # These two are admitted, and their connection moves before they start.
    moving = connection(unique("moving"), BOOTSTRAP)
    gate = {"schedulingGates": [{"name": "test"}]}
    moved = start(namespace, moving, "moved", spec=gate)
    renamed = start(namespace, moving, "renamed", LOOPBACK, gate | sandboxed)
    connection(moving, f"{host}:9792", ports=[9092])

    # This sidecar gets its rules only after the network has changed behind its capture step.
    cut_off = "OUTPUT -p tcp --dport 443 -j REJECT"
    offline = set_up_pods(new_namespace(), f"iptables -A {cut_off}")
    late = start(offline, connection(offline, f"{host}:9492"))
    rule = "type nat hook output priority -190; tcp dport 9592 redirect to :1;"
    diverted = set_up_pods(new_namespace(), f"nft 'table ip other {{ chain c {{ {rule} }}; }}'")
    odd = start(diverted, connection(diverted, f"{host}:9592", "localhost:9692"))
    unreached = start(diverted, connection(unique("one"), f"{host}:9592"), "unreached", LOOPBACK)

    # The application dials a port that is listed only in `ports`.
    with socket_load_balancing((service, 9393), (NODE_IP, 9092)):
        balanced = connection(name, f"{host}:9392", ports=[9393])
        client = start(namespace, balanced)
        # Another connection lists the target port, and ruling it out takes two seconds.
        slow = connection(set_up_pods(new_namespace(), SLOW_DNS), f"{SLOW_NAME}:9092")
        options = [{"name": it, "value": "1"} for it in ("timeout", "attempts")]
        aliases = [{"ip": service, "hostnames": [host]}]
        spec = {"dnsConfig": {"options": options}, "hostAliases": aliases}
        both = start(slow, f"{slow},{balanced}", spec=spec)
        ready(cluster, client)
        assert "{9092, 9392, 9393}" in client.logs("topicveil-capture")
        masked_topic.holds_masked(send(client, masked_topic, "app", f"{host}:9393"))
        ungate = "--type=merge", '--patch={"spec": {"schedulingGates": null}}'
        cluster.kubectl("patch", "pod", moved.name, renamed.name, "-n", namespace, *ungate)
        ready(cluster, both)
        both.exec("kcat", "-L", "-m", "60", "-b", f"{host}:9393")
    [opened] = (it for it in both.logs("topicveil").splitlines() if "has a local port" in it)
    assert balanced in opened
    assert SLOW_NAME in eventually(lambda: warnings(cluster, both).get("CaptureUnproven"))

    eventually(lambda: "running" in status(late)["initContainerStatuses"][1]["state"])
    with socket_load_balancing((service, 9492), (NODE_IP, 19492)):
        with network_of(late.sidecar_pid()):
            run(["iptables", "-D", *cut_off.split()])
        message = held_back(cluster, late, "PortsNotCaptured")
        assert f"{host}:9492 without the sidecar" in message and "port 19492" in message
        assert "waiting" in status(late)["containerStatuses"][0]["state"]
    assert "[9792]" in held_back(cluster, moved, "PortsNotCaptured")
    assert host in held_back(cluster, renamed, "NameNotCaptured")
    ready(cluster, odd)
    eventually(lambda: set(warnings(cluster, odd)) >= {"CaptureUnproven", "NameNotCaptured"})
    assert "NAT rules" in eventually(lambda: warnings(cluster, unreached).get("CaptureUnproven"))
    assert warnings(cluster, client) == {}
