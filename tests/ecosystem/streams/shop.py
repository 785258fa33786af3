"""The application `orders` of docs/streams.md, under a new ID for each test."""

import json
import re
import time
from urllib.request import urlopen

from confluent_kafka import Producer
from confluent_kafka.cimpl import NewTopic

from clients import StreamsApplication
from harness import ROOT, eventually, free_port, segments, unique

MANIFEST = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/streams.md").read_text(), re.DOTALL)[1]
# Event times count from here: a whole hour, and well within the brokers' retention.
EPOCH_MS = (int(time.time()) // 3600 - 1) * 3_600_000
TRANSACTION_MARKERS = (b"\0\0\0\0", b"\0\0\0\1")


def is_envelope(data):
    return data.startswith((b"tv1:", b"tv1\0"))


def edited(old, new):
    assert old in MANIFEST
    return MANIFEST.replace(old, new)


class Shop:
    """A proxy, and clients behind it. Every word that they send ends in `planted`."""

    def __init__(self, kafka, start_proxy, java, folder, manifest=MANIFEST, **options):
        self._kafka, self._java, self._folder = kafka, java, folder
        self.name, self.planted = unique("orders"), unique(".pii")
        self._admin = f"127.0.0.1:{free_port()}"
        arguments = "--workload", "shop/joiner", "--admin", self._admin
        self.proxy = start_proxy(self._renamed(manifest), kafka.bootstrap, *arguments, **options)

    def _renamed(self, manifest):
        return manifest.replace("orders", self.name)

    def apply(self, manifest):
        self.proxy.write_rules(self._renamed(manifest))

    def application(self, topology, config=None):
        where = self.proxy.bootstrap, self._folder
        return StreamsApplication(self._java, topology, self.name, *where, config)

    def create_topics(self, *names):
        topics = [f"{self.name}.{name}" for name in names]
        for done in self._kafka.admin.create_topics([NewTopic(it, 1, 1) for it in topics]).values():
            done.result()
        eventually(lambda: all(map(self._kafka.leaders, topics)), "topics", interval=0.1)
        return topics

    def send(self, inputs):
        """Each topic's records are written KEY=CARD@SECOND. No card makes a null value."""
        producer, errors = Producer({"bootstrap.servers": self.proxy.bootstrap}), []
        producer.list_topics(timeout=120)
        for topic, records in inputs.items():
            for key, card, second in re.findall(r"(\w+)=(\w*)@(\d+)", records):
                producer.produce(
                    f"{self.name}.{topic}",
                    json.dumps({"card": card + self.planted}) if card else None,
                    key + self.planted,
                    timestamp=EPOCH_MS + int(second) * 1000,
                    headers={"user": key + self.planted},
                    on_delivery=lambda error, _: errors.append(error),
                )
        assert producer.flush(120) == 0 and set(errors) == {None}

    def read(self, topic):
        return self._kafka.consume(f"{self.name}.{topic}", via=self.proxy.bootstrap)

    def words(self, data):
        return data.decode().replace(self.planted, "")

    def internal_topics(self):
        topics = self._kafka.metadata().topics
        return sorted(topic for topic in topics if topic.startswith(f"{self.name}-"))

    def stored(self, topics):
        records = segments.records(self._kafka)
        return [it for it in records if it.topic in topics and it.key not in TRANSACTION_MARKERS]

    def metric(self, name, *labels):
        """The sum of the proxy's samples that have these labels."""
        with urlopen(f"http://{self._admin}/metrics", timeout=120) as answer:
            lines = answer.read().decode().splitlines()
        samples = [it for it in lines if it.startswith(name) and all(x in it for x in labels)]
        return sum(float(sample.split()[-1]) for sample in samples)
