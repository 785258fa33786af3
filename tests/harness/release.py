"""Topicveil installed in the lab cluster from its image and chart."""

import hashlib
import json
from collections.abc import Mapping

from .cluster import Cluster
from .process import CommandError, eventually, run
from .settings import ROOT, STATE, binary

NAMESPACE = "topicveil-system"
VIOLATIONS = "demo.data.violation"
AUDIT = "demo.audit"
CONNECTION = ROOT / "examples/customers/connection.yaml"
REPOSITORY = "lab.local/topicveil"


class Release:
    """The Helm release `topicveil`, running the binary under test."""

    namespace = NAMESPACE
    violations_topic = VIOLATIONS
    audit_topic = AUDIT

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        built = binary().stat()
        self.tag = (
            "dev-" + hashlib.sha256(f"{built.st_size} {built.st_mtime}".encode()).hexdigest()[:8]
        )
        self.image = f"{REPOSITORY}:{self.tag}"

    def install(self) -> None:
        """Installs the chart and the `default` KafkaConnection."""
        self.load_image()
        self.upgrade()
        self._cluster.kafka.create_topic(VIOLATIONS)
        self._cluster.kafka.create_topic(AUDIT)

        def applied() -> bool:
            # The webhook's Service can lag a moment behind its ready pods.
            done = self._cluster.run("kubectl", "apply", "-f", CONNECTION, check=False)
            assert done.returncode == 0, done.stderr
            return True

        eventually(applied, "the KafkaConnection to be accepted", timeout=60)

    def load_image(self) -> None:
        if not self._cluster.has_image(self.image):
            archive = STATE / "topicveil.tar"
            run([ROOT / "lab/image", binary(), self.image, archive])
            self._cluster.load_image(archive)
            archive.unlink()

    def upgrade(self, values: Mapping[str, object] | None = None, kms_checks: str = "5s") -> None:
        """`helm upgrade --install --wait` with these values, and quicker audits and KMS checks."""
        intervals = {"TOPICVEIL_AUDIT_INTERVAL": "5s", "TOPICVEIL_KMS_CHECK_INTERVAL": kms_checks}
        environment = [{"name": name, "value": value} for name, value in intervals.items()]
        image = f"image.repository={REPOSITORY},image.tag={self.tag},image.pullPolicy=Never"
        try:
            self._cluster.run(
                *("helm", "upgrade", "--install", "topicveil", ROOT / "charts/topicveil"),
                *("--namespace", NAMESPACE, "--create-namespace", "--wait", "--timeout=5m"),
                *("--set-string", image, "--values", "-"),
                *("--set-json", f"operator.env={json.dumps(environment)}"),
                stdin=json.dumps(values or {}),
            )
        except CommandError as error:
            raise CommandError(f"{error}\n{self._cluster.diagnose(NAMESPACE)}") from None
