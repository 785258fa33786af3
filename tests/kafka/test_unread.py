"""Records that pass with some part unread are counted, each once."""

import gzip
import json
import re
import urllib.request

import pytest

from clients.raw import Connection, batch, with_body
from harness import Registry, eventually, unique
from harness.monitor import Monitor
from harness.process import free_port

MASK = {"onUnreadable": "report", "rules": [{"field": "ssn", "action": "mask"}]}
GOOD, BROKEN, UNKNOWN = b'{"ssn":"1"}', b'{"ssn":"1', b"\0\0\7\7\7\x084111"


def unread(port, topic):
    """By direction and reason."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as page:
        text = page.read().decode()
    labels = f'topic="{topic}",reason="(.*?)",direction="(.*?)"'
    series = re.findall(rf"^topicveil_unread_records_total{{{labels}}} (\d+)$", text, re.MULTILINE)
    return {(direction, reason): int(count) for reason, direction, count in series}


@pytest.fixture
def start(kafka, start_proxy):
    """Gives a proxy and the port of its metrics."""

    def start(rules, **options):
        port = free_port()
        admin = ["--admin", f"127.0.0.1:{port}"]
        return start_proxy(json.dumps(rules), kafka.bootstrap, *admin, **options), port

    return start


def test_a_record_is_counted_once_however_often_it_is_run_sent_or_fetched(kafka, start, registry):
    topic = kafka.create_topic()
    proxy, port = start(MASK, registry=registry.url)
    with Connection(proxy.bootstrap) as raw:
        records = batch([BROKEN, GOOD, BROKEN, UNKNOWN], raw.new_producer(), 0, 0)
        assert [raw.produce(topic, records).offset for _ in range(2)] == [0, 0]
        for offset in (0, 1):
            raw.send_fetch(topic, offset)
            assert raw.fetched()[0] == 0
    assert unread(port, topic) == {
        (direction, reason): count
        for direction in ("produce", "fetch")
        for reason, count in [("malformed", 2), ("no-schema", 1)]
    }


def test_a_record_that_did_not_pass_is_not_counted(kafka, start):
    topic, compacted = (
        kafka.create_topic(),
        kafka.create_topic(config={"cleanup.policy": "compact"}),
    )
    proxy, port = start({**MASK, "rules": [{"field": "pin", "action": "block"}]})
    with Connection(proxy.bootstrap) as raw:
        assert "Topicveil" in raw.produce(topic, batch([BROKEN, b'{"pin":1}'])).message
        # The broker wants a key.
        assert "Topicveil" not in raw.produce(compacted, batch([BROKEN])).message
        assert raw.produce(topic, batch([BROKEN])).error == 0
    assert (unread(port, topic), unread(port, compacted)) == ({("produce", "malformed"): 1}, {})


def test_what_passes_uninspected_under_rules_that_only_report_is_counted(kafka, start, tmp_path):
    topic, stopped = kafka.create_topic(), Registry(tmp_path / "registry")
    proxy, port = start({"rules": [{"field": "ssn"}]}, registry=stopped.url)
    plain = batch([bytes(13 << 20)] * 2)
    with Connection(proxy.bootstrap) as raw:
        assert raw.produce(topic, with_body(plain, 1, gzip.compress(plain[61:], 1))).error == 0
        assert raw.produce(topic, batch([UNKNOWN, GOOD])).error == 0
        raw.send_fetch(topic)
        assert raw.fetched()[0] == 0
    assert unread(port, topic) == {
        (direction, reason): count
        for direction in ("produce", "fetch")
        for reason, count in [("batch-too-large", 2), ("unavailable", 1)]
    }


def test_a_monitor_counts_what_it_cannot_read_and_not_what_is_quarantined(kafka, start, tmp_path):
    topic = kafka.create_topic()
    proxy, _ = start({**MASK, "onUnreadable": "quarantine", "quarantineKey": "held"})
    kafka.produce(topic, [BROKEN], proxy.bootstrap)
    kafka.produce(topic, [BROKEN, UNKNOWN, GOOD])
    monitor = Monitor(
        tmp_path,
        *("-f", proxy.rules, "--keyring", proxy.keyring, "--bootstrap", kafka.bootstrap),
        *("--topic", topic, "--group", unique("monitor")),
    )
    monitor.start()
    try:
        eventually(lambda: '"offset":3' in monitor.log(), "the last record's event")
        assert '"offset":0' not in monitor.log()
        assert unread(monitor.port, topic) == {("fetch", "malformed"): 1, ("fetch", "no-schema"): 1}
    finally:
        monitor.kill()
