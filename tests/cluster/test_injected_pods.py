"""Pods of awkward shapes, each of which must leave only masked records in Kafka."""

import tarfile

import pytest

from harness import ClientPod, Pki, eventually, unique
from harness.admission import (
    ENFORCE,
    RESTRICTED,
    DryRun,
    container,
    init_names,
    pod,
    prepending_webhook,
    resource,
    workload,
)
from harness.cluster import BOOTSTRAP, NODE_IP
from harness.networks import mesh_rules, set_up_pods
from harness.pods import INJECT
from harness.settings import CACHE

from .masked import record

pytestmark = pytest.mark.usefixtures("release")

BY_ADDRESS = f"{NODE_IP}:9092"


def test_under_enforce_dialling_the_broker_by_address_is_protected(
    cluster, new_namespace, masked_topic
):
    as_root = {"containers": [container(securityContext={})]}
    client = ClientPod(cluster, new_namespace(ENFORCE)).create({}, as_root)
    client.produce(masked_topic.name, record("app"), broker=BY_ADDRESS)
    masked_topic.holds_masked("app")
    net_raw = 1 << 13
    status = client.exec("grep", "CapBnd", "/proc/self/status").stdout
    assert not int(status.split()[1], 16) & net_raw


def image_with_user(cluster, folder, user):
    name = f"lab.local/user:{user.replace(':', '-')}"
    with tarfile.open(CACHE / "images/tools.tar") as tools:
        files = {member.name: tools.extractfile(member).read() for member in tools}
    files["config.json"] = files["config.json"].replace(
        b'"User": "0"', b'"User": "%b"' % user.encode()
    )
    files["manifest.json"] = files["manifest.json"].replace(b"lab.local/tools:1", name.encode())
    with tarfile.open(folder / "image.tar", "w") as image:
        for file, content in files.items():
            (folder / file).write_bytes(content)
            image.add(folder / file, file)
    cluster.load_image(folder / "image.tar")
    return name


def test_the_sidecars_user_is_no_bypass_wherever_it_is_set(
    cluster, namespace, masked_topic, tmp_path
):
    def writer(name, **fields):
        script = f'[ "$(id -u)" = 15092 ] && {masked_topic.send(name, BY_ADDRESS)}'
        return container(name, script, **{"securityContext": {}, **fields})

    user = {"runAsUser": 15092, "runAsGroup": 15092}
    image = image_with_user(cluster, tmp_path, "15092:15092")
    own = [writer("container", securityContext=user), writer("image", image=image)]
    on_pod = {"containers": [writer("pod")], "securityContext": user | {"runAsNonRoot": True}}
    for name, spec in {"own": {"containers": own}, "inherited": on_pod}.items():
        job = workload("Job", **spec)
        job["metadata"]["name"] = name
        cluster.apply(job, namespace=namespace)
    cluster.wait(namespace, "Complete", "job", "--all")
    masked_topic.holds_masked("container", "image", "pod")


def test_a_job_and_a_cronjob_complete_and_their_init_containers_are_inspected(
    cluster, namespace, masked_topic
):
    for kind in ("Job", "CronJob"):
        setup = container("setup", masked_topic.send(f"{kind} setup"))
        containers = [container("app", masked_topic.send(kind))]
        manifest = workload(kind, initContainers=[setup], containers=containers)
        cluster.apply(manifest, namespace=namespace)
    cluster.kubectl("create", "job", "now", "--from=cronjob/cronjob", "-n", namespace)
    cluster.wait(namespace, "Complete", "job", "--all")
    masked_topic.holds_masked("Job", "Job setup", "CronJob", "CronJob setup")


def test_records_produced_for_five_seconds_after_sigterm_all_arrive(
    cluster, namespace, masked_topic
):
    writers = [f"second {n}" for n in range(6)]
    farewell = "; sleep 1; ".join(masked_topic.send(writer) for writer in writers)
    script = f"bye() {{ {farewell}; exit; }}; trap bye TERM; echo trapped; sleep inf & wait"
    spec = {"containers": [container("app", script)], "terminationGracePeriodSeconds": 120}
    client = ClientPod(cluster, namespace).create(spec=spec)
    eventually(client.logs, "the trap to be set")
    cluster.kubectl("delete", "pod", client.name, "-n", namespace)
    masked_topic.holds_masked(*writers)


def test_init_containers_from_webhooks_before_and_after_ours_work_and_are_inspected(
    cluster, namespace, masked_topic, tmp_path
):
    pki = Pki(tmp_path)
    before, after = (container(name, masked_topic.send(name)) for name in ("a-before", "z-after"))
    expected = ["topicveil-capture", "topicveil", "z-after", "a-before"]
    with (
        prepending_webhook(cluster, pki, namespace, before),
        prepending_webhook(cluster, pki, namespace, after),
    ):
        dry = DryRun(cluster, namespace)
        eventually(lambda: len(init_names(dry.admitted(pod({})))) == 2, "the other webhooks")
        ClientPod(cluster, namespace).create()
    assert init_names(cluster.get("pod", "client", "-n", namespace)) == expected
    masked_topic.holds_masked("a-before", "z-after")


@pytest.mark.parametrize("labels", [{}, RESTRICTED], ids=["redirect", "loopback"])
def test_a_pod_with_two_connections_waits_for_the_one_applied_after_it(
    cluster, new_namespace, masked_topic, labels
):
    namespace, name = new_namespace(labels), unique("late")
    if not labels:
        # The capture step must ask the operator for the ports, before a mesh's proxy has started.
        set_up_pods(namespace, mesh_rules())
    second = cluster.publish_broker(name, 9192)
    annotations = INJECT | {"topicveil.dev/connection": f"default, {name}"}
    early = ClientPod(cluster, namespace, "early").create(annotations, wait=False)

    def status():
        return cluster.get("pod", early.name, "-n", namespace)["status"]

    eventually(lambda: "running" in status().get("initContainerStatuses", [{}])[0].get("state", {}))
    assert "waiting" in status()["containerStatuses"][0]["state"]
    cluster.apply(resource("KafkaConnection", name, bootstrap=[second]))
    try:
        cluster.wait(namespace, "Ready", "pod/early")
        for client in (early, ClientPod(cluster, namespace, "late").create(annotations)):
            for broker in (BOOTSTRAP, second):
                assert " at 127." in client.exec("kcat", "-L", "-m", "60", "-b", broker).stdout
                client.produce(masked_topic.name, record(client.name), broker=broker)
    finally:
        cluster.kubectl("delete", "kafkaconnection", name)
    masked_topic.holds_masked("early", "early", "late", "late")
