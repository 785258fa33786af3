"""The Caesar example through real Kafka."""

import pytest

from harness import ROOT, eventually, unique
from harness.monitor import Monitor

EXAMPLE = ROOT / "examples/caesar"
RULE = (EXAMPLE / "rule.yaml").read_text().replace("file: ", f"file: {EXAMPLE}/")
ENCRYPT = "  rules: [{field: card, action: encrypt}]\n"
CARD = b'{"card":"4111111111111111"}'
KEY = [("encryptionKey", b"7")]


def shifted(value, by):
    return bytes((byte + by) % 256 for byte in value)


@pytest.fixture
def topic(kafka):
    return kafka.create_topic(unique("caesar.text"))


@pytest.mark.parametrize("rules", ["", ENCRYPT], ids=["alone", "over encryption"])
def test_a_round_trip(kafka, start_proxy, topic, rules):
    proxy = start_proxy(RULE + rules, kafka.bootstrap)
    kafka.produce(topic, [CARD], proxy.bootstrap, headers=KEY)

    stored = shifted(kafka.consume(topic)[0].value(), -7)
    assert stored.startswith(b'{"card":"tv1:' if rules else CARD)
    assert kafka.consume(topic, via=proxy.bootstrap)[0].value() == CARD


def test_a_failure_costs_one_record_and_is_an_event(kafka, start_proxy, topic):
    proxy = start_proxy(RULE, kafka.bootstrap)
    assert kafka.produce(topic, [CARD], proxy.bootstrap)[0].error().code() == 87
    assert kafka.produce(topic, [CARD], proxy.bootstrap, headers=KEY)[0].offset() == 0
    [event] = eventually(proxy.events)
    assert (event["rule"], event["violation"]["message"]) == (
        "caesar[caesar]",
        "Processor failed: it refused the record",
    )


def test_other_bytes_than_the_pinned_ones_are_not_run(kafka, start_proxy, topic, tmp_path):
    (tmp_path / "caesar.wat").write_text((EXAMPLE / "caesar.wat").read_text() + " ")
    proxy = start_proxy(RULE.replace(str(EXAMPLE), str(tmp_path)), kafka.bootstrap)
    impatient = {"message.timeout.ms": 1000}
    assert kafka.produce(topic, [CARD], proxy.bootstrap, impatient, headers=KEY)[0].error()
    assert "sha256" in proxy.log() and kafka.consume(topic) == []


def test_a_monitor_looks_behind_the_reader(kafka, topic, tmp_path):
    kafka.produce(topic, [shifted(CARD, 7)], headers=KEY)
    (tmp_path / "rule.yaml").write_text(RULE + ENCRYPT)
    reading = ["--bootstrap", kafka.bootstrap, "--topic", topic, "--group", topic]
    monitor = Monitor(tmp_path, "-f", tmp_path / "rule.yaml", *reading)
    monitor.start()
    try:
        eventually(lambda: '"field":"card"' in monitor.log())
    finally:
        monitor.kill()
