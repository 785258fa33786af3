"""Real servers for the tests and the demo: Kafka, a schema registry, the proxy and Kubernetes."""

from .cluster import Cluster
from .command import topicveil
from .kafka import Kafka
from .pki import Pki
from .pods import ClientPod, client_pod_spec
from .process import Process, eventually, free_port, unique
from .proxy import Proxy
from .registry import Registry
from .release import Release
from .settings import ROOT, binary

__all__ = [
    "ROOT",
    "ClientPod",
    "Cluster",
    "Kafka",
    "Pki",
    "Process",
    "Proxy",
    "Registry",
    "Release",
    "binary",
    "client_pod_spec",
    "eventually",
    "free_port",
    "topicveil",
    "unique",
]
