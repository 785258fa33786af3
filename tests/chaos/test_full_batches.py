"""Full batches are split while answers are lost and the proxy is killed between their pieces.

The writer may only write, so the proxy can ask the broker neither for the limit nor for its place.
"""

import contextlib
import json
import queue
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from clients import Librdkafka, Runner
from demo.narrator import Narrator
from harness import Proxy, segments
from harness.loads import FIELD_RULES, MARKER, small_records
from harness.relay import RelayedKafka

from .test_chaos import FULL

# The short form has smaller batches, for as many pieces from fewer records.
RECORDS, BATCH_BYTES = (1_000_000, 1_000_000) if FULL else (10_000, 20_000)
CHUNK = 100_000
OTHER_RULES = json.dumps({"rules": [{"field": it, "action": "encrypt"} for it in "ab"]})
PATIENT = {"delivery.timeout.ms": "600000", "linger.ms": "20", "retry.backoff.ms": "20"}
SETTINGS = {
    "librdkafka": {**PATIENT, "enable.idempotence": "true", "reconnect.backoff.max.ms": "200"},
    "java-4": {**PATIENT, "reconnect.backoff.max.ms": "200", "buffer.memory": str(1 << 27)},
    "franz-go": {"compression.type": "none"},
}


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    with RelayedKafka(tmp_path_factory.mktemp("kafka")) as kafka:
        yield kafka


class Faults:
    """Strikes when the broker has answered a piece, before the proxy hears of it."""

    def __init__(self, proxy):
        self.counts = Counter()
        self._proxy = proxy
        self._random = random.Random(1)
        self._answers_left = 3
        self._killed = queue.SimpleQueue()

    def loses_answer(self):
        self._answers_left -= 1
        if self._answers_left:
            return False
        self._answers_left = self._random.randint(6, 60)
        kind = ["answer lost", "kill", "kill and new rules"][self.counts.total() % 3]
        self.counts[kind] += 1
        if kind != "answer lost":
            self._proxy.kill()
            self._killed.put(kind)
        return True

    def restart_the_proxy_until(self, done):
        while not done():
            with contextlib.suppress(queue.Empty):
                if self._killed.get(timeout=0.1) == "kill and new rules":
                    same = self._proxy.rules.read_text() == FIELD_RULES
                    self._proxy.write_rules(OTHER_RULES if same else FIELD_RULES)
                self._proxy.start()


@pytest.mark.timeout(3600 if FULL else 600)
@pytest.mark.parametrize("name", SETTINGS)
def test_every_record_is_stored_once_and_in_order(kafka, tmp_path, name):
    config = {"max.message.bytes": str(BATCH_BYTES + 100), "compression.type": "uncompressed"}
    topic, sent = kafka.create_topic(config=config), small_records(RECORDS)
    kafka.allow_only_writing(topic)
    with contextlib.ExitStack() as stack:
        proxy = stack.enter_context(Proxy(tmp_path, FIELD_RULES, kafka.relayed))
        client = Librdkafka()
        if name != "librdkafka":
            client = stack.enter_context(contextlib.closing(Runner(name, tmp_path)))
        settings = {"bootstrap.servers": proxy.bootstrap, "batch.size": str(BATCH_BYTES)}

        def send():
            for first in range(0, RECORDS, CHUNK):
                client.produce(topic, sent[first : first + CHUNK], settings | SETTINGS[name])

        faults = Faults(proxy)
        kafka.loses_answer = faults.loses_answer
        sending = stack.enter_context(ThreadPoolExecutor()).submit(send)
        faults.restart_the_proxy_until(sending.done)
        sending.result()

    count = 0
    for count, record in enumerate(segments.records(kafka, topic), 1):
        assert json.loads(record.value)["n"] == count - 1 and MARKER.encode() not in record.value
    assert (count, len(faults.counts)) == (RECORDS, 3)
    Narrator().say(f"{name}: {count:,} records once each, in order, through {dict(faults.counts)}")
