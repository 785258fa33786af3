"""A topic on which any record that passed a sidecar can be told from one that did not."""

import json

from harness import unique
from harness.cluster import BOOTSTRAP


def record(writer, ssn="111-22-1212"):
    return json.dumps({"by": writer, "ssn": ssn})


class Topic:
    """A topic whose `ssn` is masked for every namespace."""

    def __init__(self, cluster, prefix):
        self.name = cluster.kafka.create_topic(unique(prefix))
        self._kafka = cluster.kafka

    def send(self, writer, broker=BOOTSTRAP):
        return f"echo '{record(writer)}' | kcat -P -b {broker} -t {self.name}"

    def holds_masked(self, *writers):
        stored = sorted(self._kafka.events(self.name), key=lambda each: each["by"])
        assert stored == [{"by": writer, "ssn": ""} for writer in sorted(writers)]
