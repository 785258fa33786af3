"""Envelopes from a table's columns, produced to real Kafka."""

import json
import shutil
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "files/fixtures"
RULES = json.dumps({"rules": [{"field": "born", "action": "encrypt"}]})


def test_a_sidecar_passes_them_on_as_they_are_and_opens_them(kafka, start_proxy, tmp_path):
    keyring = Path(shutil.copy(FIXTURES / "keyring-v1.json", tmp_path))
    sealed, in_clear = (FIXTURES / "envelopes-v3.jsonl").read_text().splitlines()
    proxy, topic = start_proxy(RULES, kafka.bootstrap, keyring=keyring), kafka.create_topic()

    kafka.produce(topic, [sealed, in_clear], proxy.bootstrap)

    first, second = (it.value().decode() for it in kafka.consume(topic))
    assert first == sealed and json.loads(second)["born"].startswith("tv1:")
    read = [json.loads(it.value()) for it in kafka.consume(topic, via=proxy.bootstrap)]
    assert read == [{"born": "1990-01-02", "pay": 52000, "ill": True, "bill": -1.25}] * 2
