"""What the webhooks admit, change and refuse. No container has to run."""

import json
import subprocess

import pytest
import yaml

from harness import ROOT, Pki, binary, eventually, unique
from harness.admission import (
    ENFORCE,
    RESTRICTED,
    DryRun,
    container,
    init_names,
    mutating_webhook,
    pod,
    resource,
    workload,
)

pytestmark = pytest.mark.usefixtures("release")

REDIRECT = ["topicveil-capture", "topicveil"]
LOGIN = {"topicveil.dev/credentials": "login"}
UNSCHEDULED = {"nodeSelector": {"runs": "nowhere"}}


@pytest.fixture(scope="module")
def enforced(cluster, release):
    """A namespace under Enforce, with a pod named `existing`."""
    namespace = cluster.create_namespace(unique("enforced"), ENFORCE)
    existing = pod(LOGIN, **UNSCHEDULED) | {"metadata": {"name": "existing", "annotations": LOGIN}}
    cluster.apply(existing, namespace=namespace)
    yield namespace
    cluster.delete_namespace(namespace)


@pytest.fixture(scope="module")
def dry(cluster, release):
    namespace = cluster.create_namespace(unique("plain"))
    yield DryRun(cluster, namespace)
    cluster.delete_namespace(namespace)


def app(**fields):
    return {"containers": [container(**fields)]}


def adding(capability):
    return {"securityContext": {"capabilities": {"add": [capability]}}}


def test_only_a_pod_that_asks_gets_a_sidecar(dry):
    assert init_names(dry.admitted(pod())) == REDIRECT
    assert init_names(dry.admitted(pod({"topicveil.dev/inject": "True"}))) == REDIRECT
    assert init_names(dry.admitted(pod({"topicveil.dev/inject": "false"}))) == []
    assert init_names(dry.admitted(pod({}))) == []


def test_a_request_that_is_not_understood_is_refused_rather_than_ignored(dry):
    assert 'write "true"' in dry.refusal(pod({"topicveil.dev/inject": "enabled"}))
    for manifest in (pod({}), workload("Deployment", {})):
        manifest["metadata"]["labels"] = {"topicveil.dev/inject": "true"}
        assert "make it an annotation" in dry.refusal(manifest)
    misspelt = dry.attempt(workload("Deployment", {"topicveil.dev/injcet": "true"}))
    assert "injcet has no effect" in misspelt.stderr


def test_a_restored_pod_has_exactly_one_genuine_sidecar(cluster, release, enforced):
    dry = DryRun(cluster, enforced)
    restored = dry.admitted(pod())
    restored["metadata"] = {"name": "restored", "labels": restored["metadata"]["labels"]}
    restored["spec"]["initContainers"][1] |= {"image": "backup.example/topicveil:0", "env": []}
    again = dry.admitted(restored)
    assert init_names(again) == REDIRECT
    sidecar = again["spec"]["initContainers"][1]
    assert sidecar["image"] == release.image and sidecar["env"]
    assert len(again["spec"]["volumes"]) == len(restored["spec"]["volumes"])


def test_host_network_is_refused_and_the_workloads_author_hears_of_it(cluster, namespace, dry):
    assert "remove spec.hostNetwork" in dry.refusal(pod(hostNetwork=True))
    deployment = workload("Deployment", hostNetwork=True)
    assert "its pods will be refused: HostNetwork" in dry.attempt(deployment).stderr
    cluster.apply(deployment, namespace=namespace)
    selector = "--field-selector=reason=HostNetwork"
    events = eventually(lambda: cluster.get("events", "-n", namespace, selector)["items"], "events")
    assert events[0]["involvedObject"]["kind"] == "ReplicaSet"
    assert "remove spec.hostNetwork" in events[0]["message"]


def test_an_injection_is_an_event_on_the_pod_and_a_dry_run_is_not(cluster, enforced):
    DryRun(cluster, enforced).admitted(pod())
    selector = "--field-selector=reason=SidecarInjected"
    [event] = eventually(lambda: cluster.get("events", "-n", enforced, selector)["items"], "events")
    existing = cluster.get("pod", "existing", "-n", enforced)
    assert event["involvedObject"]["uid"] == existing["metadata"]["uid"]
    assert "redirect capture of default" in event["message"]


def test_a_quota_on_requests_and_limits_admits_the_pod(cluster, namespace):
    hard = {f"{a}.{b}": "8G" for a in ("requests", "limits") for b in ("cpu", "memory")}
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "all"}}
    cluster.apply(quota | {"spec": {"hard": hard}}, namespace=namespace)
    eventually(lambda: cluster.get("quota", "all", "-n", namespace)["status"], "the quota")
    dry = DryRun(cluster, namespace)
    assert "must specify limits.cpu" in dry.refusal(pod({}))
    sized = pod(**app(resources={"limits": {"cpu": "100m", "memory": "32Mi"}}))
    assert init_names(dry.admitted(sized)) == REDIRECT


def test_what_later_steps_add_to_the_sidecar_survives_but_not_what_the_author_sent(
    cluster, release, new_namespace, tmp_path
):
    namespace, mirrored = new_namespace(ENFORCE), f"mirror.example/{release.image}"
    limits = {"limits": [{"type": "Container", "max": {"ephemeral-storage": "1Gi"}}]}
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "disk"}}
    cluster.apply(limit_range | {"spec": limits}, namespace=namespace)

    def as_on_eks(spec):
        token = {"serviceAccountToken": {"audience": "sts.amazonaws.com", "path": "token"}}
        sources = {"aws": token, "library": {"configMap": {"name": "library"}}}
        spec["volumes"] += [{"name": k, "projected": {"sources": [v]}} for k, v in sources.items()]
        for each in spec["initContainers"]:
            each |= {"image": mirrored, "imagePullPolicy": "Always"}
            each["env"] += [{"name": name, "value": "x"} for name in ("AWS_ROLE_ARN", "LD_PRELOAD")]
            each["volumeMounts"] += [
                {"name": it, "mountPath": f"/var/run/secrets/{it}"} for it in sources
            ]

    def ours(manifest, *flags):
        admitted = DryRun(cluster, namespace, *flags).admitted(manifest)
        for each in admitted["spec"]["initContainers"]:
            assert each["resources"]["limits"]["ephemeral-storage"] == "1Gi"
        return admitted

    with mutating_webhook(cluster, Pki(tmp_path), namespace, "z-later", as_on_eks):
        admitted = eventually(lambda: mirrored in str(it := ours(pod())) and it, "the webhook")
    for each in admitted["spec"]["initContainers"]:
        assert (each["image"], each["imagePullPolicy"]) == (mirrored, "Always")
        assert "AWS_ROLE_ARN" in str(each["env"]) and "LD_PRELOAD" not in str(each["env"])
        assert {"aws", "library"} & {it["name"] for it in each["volumeMounts"]} == {"aws"}

    copy = admitted | {"metadata": {"name": "copy", "labels": admitted["metadata"]["labels"]}}
    eventually(lambda: mirrored not in str(ours(pod())), "the webhook to go")
    only_the_app = {"fieldsType": "FieldsV1", "fieldsV1": {"f:spec": {"f:containers": {}}}}
    claimed = only_the_app | {"manager": "m", "operation": "Update", "apiVersion": "v1"}
    for notes, flags in [(None, []), (None, ["--server-side"]), ([{}], []), ([claimed], [])]:
        copy["metadata"]["managedFields"] = notes
        assert mirrored not in str(ours(copy, *flags)["spec"])


def test_on_openshift_the_sidecar_runs_as_a_user_of_the_namespaces_range(cluster, new_namespace):
    namespace = new_namespace(RESTRICTED)
    users = "openshift.io/sa.scc.uid-range=1000680000/10000"
    cluster.kubectl("annotate", "namespace", namespace, users)
    [sidecar] = DryRun(cluster, namespace).admitted(pod())["spec"]["initContainers"]
    assert sidecar["securityContext"]["runAsUser"] == 1000689998


def test_on_aks_enforce_is_not_turned_on_for_an_add_ons_namespace(cluster, release, new_namespace):
    add_on = new_namespace({"kubernetes.azure.com/managedby": "aks"})
    command = ["helm", "upgrade", "topicveil", ROOT / "charts/topicveil", "--dry-run=server"]
    command += ["--namespace", release.namespace, "--set=enforce.allNamespaces=true"]
    try:
        assert f"AKS manages the namespace {add_on}" in cluster.run(*command, check=False).stderr
        cluster.run(*command, f"--set=enforce.exceptNamespaces={{{add_on}}}")
    finally:
        cluster.kubectl("label", "namespace", add_on, "kubernetes.azure.com/managedby-")


def test_a_rotation_that_cannot_last_is_warned_of_as_it_is_applied(dry):
    done = dry.attempt(resource("EncryptionKey", "hasty", rotateEvery="3m"))
    assert done.returncode == 0 and "rotateEvery: it will stop within 11d" in done.stderr


def test_a_budget_for_the_whole_pod_admits_the_sidecar(dry):
    budget = {"limits": {"cpu": "200m", "memory": "100Mi"}}
    assert init_names(dry.admitted(pod(resources=budget))) == REDIRECT


def test_pod_security_restricted_admits_the_pod_with_loopback(cluster, new_namespace):
    admitted = DryRun(cluster, new_namespace(RESTRICTED | ENFORCE)).admitted(pod({}))
    assert init_names(admitted) == ["topicveil"]
    assert "kafka.kafka.svc" in admitted["spec"]["hostAliases"][0]["hostnames"]


def test_under_enforce_a_pod_can_neither_opt_out_nor_choose_its_capture(cluster, enforced):
    wishes = {"topicveil.dev/inject": "false", "topicveil.dev/capture": "loopback"}
    done = DryRun(cluster, enforced).attempt(pod(wishes))
    assert init_names(json.loads(done.stdout)) == REDIRECT
    assert "topicveil.dev/inject is ignored" in done.stderr


TOKEN = {"sources": [{"serviceAccountToken": {"audience": "topicveil.dev", "path": "t"}}]}
MOUNT = {"volumeMounts": [{"name": "topicveil-token", "mountPath": "/t"}]}
CONTAINER_BYPASSES = {
    "remove securityContext.privileged": {"securityContext": {"privileged": True}},
    "remove NET_ADMIN": adding("NET_ADMIN"),
    "remove NET_RAW": adding("NET_RAW"),
    "choose another runAsUser": {"securityContext": {"runAsUser": 15092}},
    "remove the mount": MOUNT,
    'remove Secret "login"': {"envFrom": [{"secretRef": {"name": "login"}}]},
}
POD_BYPASSES = {cure: app(**fields) for cure, fields in CONTAINER_BYPASSES.items()} | {
    "remove spec.hostNetwork": {"hostNetwork": True},
    "remove spec.shareProcessNamespace": {"shareProcessNamespace": True},
    "remove spec.hostPID": {"hostPID": True},
    "the pod runs as 15092": {"securityContext": {"runAsUser": 15092}},
    "remove SYS_ADMIN": {"initContainers": [container("setup", **adding("SYS_ADMIN"))]},
    "sidecar's credentials": {"volumes": [{"name": "v", "secret": {"secretName": "login"}}]},
    "sidecar's audience": {"volumes": [{"name": "v", "projected": TOKEN}]},
    "sidecar's files": {"volumes": [{"name": "v", "hostPath": {"path": "/var/lib/kubelet"}}]},
    "is not Topicveil's": {"initContainers": [container("topicveil", restartPolicy="Always")]},
    "rename that container": app(name="topicveil"),
}


@pytest.mark.parametrize("cure", POD_BYPASSES)
def test_enforce_refuses_a_pod_that_could_go_round_the_sidecar(cluster, enforced, cure):
    assert cure in DryRun(cluster, enforced).refusal(pod(LOGIN, **POD_BYPASSES[cure]))


def change(cluster, namespace, patch, *flags, name="existing"):
    command = ["kubectl", "patch", "pod", name, "-n", namespace, "--dry-run=server", "-ojson"]
    return cluster.run(*command, *flags, "-p", json.dumps(patch), check=False)


def debug(cluster, namespace, fields, name="existing"):
    patch = {"spec": {"ephemeralContainers": [{"name": "debugger", "image": "shell", **fields}]}}
    return change(cluster, namespace, patch, "--subresource=ephemeralcontainers", name=name)


EPHEMERAL_BYPASSES = CONTAINER_BYPASSES | {"target another": {"targetContainerName": "topicveil"}}


@pytest.mark.parametrize("cure", EPHEMERAL_BYPASSES)
def test_enforce_refuses_the_same_of_an_ephemeral_container(cluster, enforced, cure):
    done = debug(cluster, enforced, EPHEMERAL_BYPASSES[cure])
    assert done.returncode != 0 and cure in done.stderr


def test_an_ordinary_debugger_is_admitted_without_raw_sockets(cluster, enforced):
    done = debug(cluster, enforced, {"targetContainerName": "app"})
    [debugger] = json.loads(done.stdout)["spec"]["ephemeralContainers"]
    assert debugger["securityContext"]["capabilities"]["drop"] == ["NET_RAW"]


def test_an_update_can_change_the_application_but_not_the_sidecar(cluster, enforced):
    def image(group, name):
        return change(cluster, enforced, {"spec": {group: [{"name": name, "image": "other"}]}})

    assert image("containers", "app").returncode == 0
    for name in REDIRECT:
        assert "recreate the pod" in image("initContainers", name).stderr
    unlabelled = {"metadata": {"labels": {"topicveil.dev/sidecar": None}}}
    assert "leave it as it is" in change(cluster, enforced, unlabelled).stderr


def test_a_pod_from_before_enforce_can_run_nothing_new(cluster, namespace):
    cluster.apply(pod({}, **UNSCHEDULED), namespace=namespace)
    cluster.kubectl("label", "namespace", namespace, "topicveil.dev/enforce=true")
    eventually(lambda: "recreate it" in debug(cluster, namespace, {}, "client").stderr, "a refusal")


def test_a_monitors_pod_needs_no_sidecar_but_its_label_is_no_exemption(cluster, enforced):
    cluster.apply(resource("TopicMonitor", "m", topics=["none"], replicas=0), namespace=enforced)
    [deployment] = eventually(lambda: cluster.get("deployments", "-n", enforced)["items"], "it")
    template = deployment["spec"]["template"]
    metadata = {"name": "m", "labels": template["metadata"]["labels"]}
    dry = DryRun(cluster, enforced)
    assert init_names(dry.admitted(pod({}) | template | {"metadata": metadata})) == []
    assert init_names(dry.admitted(pod({}) | {"metadata": metadata})) == REDIRECT


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_annotating_a_workload_adds_the_sidecar_and_removing_that_removes_it(
    cluster, namespace, kind
):
    target = f"{kind.lower()}/{kind.lower()}"
    cluster.apply(workload(kind, {}), namespace=namespace)
    for edit, expected in [("inject=true", REDIRECT), ("inject-", [])]:
        cluster.kubectl("annotate", "-n", namespace, target, f"topicveil.dev/{edit}")
        cluster.roll_out(namespace, target)
        pods = cluster.get("pods", "-n", namespace)["items"]
        live = [each for each in pods if "deletionTimestamp" not in each["metadata"]]
        assert [init_names(each) for each in live] == [expected]


@pytest.mark.parametrize("flags", [[], ["--server-side"]], ids=["client-side", "server-side"])
def test_moving_the_annotation_to_the_template_keeps_the_sidecar(cluster, namespace, flags):
    def apply(manifest):
        command = ["apply", "-n", namespace, *flags, "-ojson", "-f", "-"]
        applied = json.loads(cluster.kubectl(*command, stdin=json.dumps(manifest)))
        return applied["spec"]["template"]["metadata"].get("annotations", {})

    assert "topicveil.dev/inject" in apply(workload("Deployment", **UNSCHEDULED))
    moved = workload("Deployment", {}, **UNSCHEDULED)
    moved["spec"]["template"]["metadata"]["annotations"] = {"topicveil.dev/inject": "true"}
    assert apply(moved) == {"topicveil.dev/inject": "true"}


def test_annotating_an_existing_job_says_that_it_is_too_late(cluster, namespace):
    cluster.apply(workload("Job", {}, **UNSCHEDULED), namespace=namespace)
    assert "create it again" in DryRun(cluster, namespace).refusal(workload("Job", **UNSCHEDULED))


def test_the_inject_command_prints_what_the_webhook_does(cluster, release, dry):
    connection = cluster.kubectl("get", "kafkaconnection", "default", "-oyaml")
    command = [binary(), "inject", "--image", release.image, "-"]
    manifests = f"{connection}---\n{json.dumps(pod())}"
    printed = subprocess.run(command, input=manifests, capture_output=True, text=True, check=True)
    _, previewed = yaml.safe_load_all(printed.stdout)
    admitted = dry.admitted(pod())
    pairs = zip(*(each["spec"]["initContainers"] for each in (previewed, admitted)), strict=True)
    for ours, theirs in pairs:
        for field in ("name", "image", "args", "resources"):
            assert ours[field] == theirs[field]
    assert init_names(dry.admitted(previewed)) == REDIRECT


BAD_RESOURCES = {
    "rules[0].regex": resource("PiiRule", "r", rules=[{"type": "pattern-match", "regex": "("}]),
    "rules[0].pointer": resource("ClusterPiiRule", "r", rules=[{"pointer": "ssn"}]),
    "rules[0].field": resource("PiiRule", "r", rules=[{"field": "a..b"}]),
    "spec.rules[0].feild": resource("PiiRule", "r", rules=[{"feild": "ssn"}]),
    "is not host:port": resource("KafkaConnection", "c", bootstrap=["kafka"]),
    "at least one topic": resource("TopicMonitor", "m", topics=[]),
    "serviceAccounts": resource(
        "AccessPolicy", "p", grants=[{"serviceAccounts": ["billing"], "keys": ["default"]}]
    ),
    "cannot be changed": resource("EncryptionKey", "default", deterministic=True),
}


@pytest.mark.parametrize("cause", BAD_RESOURCES)
def test_kubectl_apply_says_what_is_wrong_with_a_resource(cluster, dry, cause):
    cluster.kubectl("wait", "--for=create", "encryptionkey/default", "--timeout=120s")
    assert cause in dry.refusal(BAD_RESOURCES[cause]).rpartition("error when")[2]


def test_a_reference_to_something_not_yet_applied_is_admitted(dry):
    dry.admitted(resource("PiiRule", "r", rules=[{"action": "encrypt", "encrypt": {"key": "k"}}]))
    dry.admitted(resource("TopicMonitor", "m", topics=["t"], connection="c", credentialsSecret="s"))
    dry.admitted(resource("KafkaConnection", "c", bootstrap=["k:1"], credentialsSecret="s"))


def test_a_monitors_author_must_be_allowed_to_read_its_secret(cluster, namespace):
    for role, rights in {
        "monitors": ["--resource=topicmonitors", "--verb=get,create"],
        "mine": ["--resource=secrets", "--resource-name=mine", "--verb=get"],
    }.items():
        cluster.kubectl("create", "role", role, "-n", namespace, *rights)
        cluster.kubectl(
            "create", "rolebinding", role, "-n", namespace, "--role", role, "--user=dev"
        )
    dry = DryRun(cluster, namespace, "--as=dev")
    own = resource("TopicMonitor", "m", topics=["t"], credentialsSecret="mine")
    eventually(lambda: dry.admitted(own), "the roles to take effect")
    borrowed = resource("TopicMonitor", "m", topics=["t"], credentialsSecret="theirs")
    assert 'dev may not read Secret "theirs"' in dry.refusal(borrowed)
