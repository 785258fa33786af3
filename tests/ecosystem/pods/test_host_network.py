"""The operator on its node's network, at other ports."""

import urllib.request

from harness import ClientPod, eventually
from harness.cluster import NODE_IP


def test_the_operator_admits_and_serves_a_pod_from_the_nodes_network(cluster, release, namespace):
    def addresses():
        pods = cluster.get("pods", "-n", release.namespace)["items"]
        return [it["status"].get("podIP") for it in pods]

    values = {"hostNetwork": True, "replicas": 1, "port": 10260, "adminPort": 10261}
    try:
        release.upgrade({"operator": values})
        eventually(lambda: addresses() == [NODE_IP], "the earlier replicas to go")
        with urllib.request.urlopen(f"http://{NODE_IP}:10261/ready") as answer:
            assert answer.read() == b"ready\n"
        assert "the sidecar is ready" in ClientPod(cluster, namespace).create().logs("topicveil")
    finally:
        release.upgrade()
