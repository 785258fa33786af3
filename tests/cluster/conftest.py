"""One cluster for all these tests, so each works in namespaces and topics of its own."""

import pytest
import yaml

from harness import Cluster, Release, unique
from harness.control import ApiServer, Operator, resource

from .masked import Topic


@pytest.fixture(scope="package")
def cluster():
    """Kubernetes, Kafka and the registry. The test process is inside the cluster's network."""
    with Cluster.running() as cluster:
        yield cluster


@pytest.fixture(scope="package")
def release(cluster):
    """The chart with its defaults and the `default` connection. Tests restore what they change."""
    release = Release(cluster)
    release.install()
    return release


@pytest.fixture
def new_namespace(cluster):
    """new_namespace(labels) gives a namespace that is deleted after the test."""
    made = []

    def create(labels=None):
        made.append(cluster.create_namespace(unique("test"), labels))
        return made[-1]

    yield create
    for name in made:
        cluster.delete_namespace(name)


@pytest.fixture
def namespace(new_namespace):
    return new_namespace()


@pytest.fixture
def operator(cluster, release):
    return Operator(cluster)


@pytest.fixture
def api(cluster):
    return ApiServer()


@pytest.fixture
def apply_for_cluster(cluster):
    """Applies a cluster-scoped manifest, returns its name, and deletes it after the test."""
    made = set()

    def apply(manifest):
        cluster.apply(manifest)
        made.add(f"{manifest['kind']}/{manifest['metadata']['name']}")
        return manifest["metadata"]["name"]

    yield apply
    if made:
        cluster.kubectl("delete", "--ignore-not-found", *made)


@pytest.fixture(scope="module")
def masking_rule(cluster, release):
    name = unique("ssn")
    rules = [{"field": "ssn", "action": "mask"}]
    cluster.apply(resource("ClusterPiiRule", name, topics=[f"{name}-*"], rules=rules))
    cluster.wait("default", "Ready", f"clusterpiirule/{name}")
    yield name
    cluster.kubectl("delete", "clusterpiirule", name)


@pytest.fixture
def masked_topic(cluster, masking_rule):
    return Topic(cluster, masking_rule)


@pytest.fixture
def tenant(cluster, tmp_path):
    """tenant(namespace, role) gives the options of one who has only that role there."""

    def create(namespace, role):
        cluster.kubectl("create", "serviceaccount", role, "-n", namespace)
        binding = [f"--clusterrole={role}", f"--serviceaccount={namespace}:{role}"]
        cluster.kubectl("create", "rolebinding", role, "-n", namespace, *binding)
        token = cluster.kubectl("create", "token", role, "-n", namespace).strip()
        config = yaml.safe_load(cluster.kubectl("config", "view", "--minify", "--flatten"))
        config["users"][0]["user"] = {"token": token}
        (tmp_path / role).write_text(yaml.safe_dump(config))
        return "--kubeconfig", str(tmp_path / role)

    return create
