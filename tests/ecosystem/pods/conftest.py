"""A package of its own, since the cluster moves the test process into its network."""

from cluster.conftest import (
    api,
    apply_for_cluster,
    cluster,
    namespace,
    new_namespace,
    operator,
    release,
)

__all__ = [
    "api",
    "apply_for_cluster",
    "cluster",
    "namespace",
    "new_namespace",
    "operator",
    "release",
]
