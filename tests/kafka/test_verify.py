"""`topicveil verify` against Apache Kafka."""

import json
import os
import pty
import subprocess
import time
from datetime import datetime

import pytest
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import binary, eventually, free_port, topicveil, unique
from harness.secured import unsigned_token, write_secret

from .test_lineage import Rendered

CARD = "4012888888881881"
EMAIL = "ann@example.com"
RULES = "rules: [{field: card, action: encrypt}, {field: ssn, action: mask}]"
CLEAR = json.dumps({"card": CARD, "ssn": "078-05-1120"})
DAY = 86_400_000


@pytest.fixture
def verify(kafka, tmp_path):
    def verify(topic, *arguments, exits, rules=RULES, output="json"):
        (tmp_path / "rules.yaml").write_text(rules)
        where = ["--bootstrap", kafka.bootstrap, "--topic", topic]
        command = ["verify", "-f", tmp_path / "rules.yaml", *where, "-o", output, *arguments]
        done = topicveil(*command, exits=exits)
        assert not [it for it in (CARD, EMAIL) if it.encode() in done.stdout + done.stderr]
        return json.loads(done.stdout) if output == "json" else done.stdout.decode()

    return verify


def counts(entry):
    return entry["records"], entry["plaintext"], entry["unread"]


def test_history_in_clear_is_counted_by_partition_until_it_is_deleted(kafka, start_proxy, verify):
    topic, proxy = kafka.create_topic(partitions=3), start_proxy(RULES, kafka.bootstrap)
    kafka.produce(topic, [CLEAR] * 2500, partition=0)
    for partition in (0, 1):
        kafka.produce(topic, [CLEAR] * 1500 + [None], partition=partition, via=proxy.bootstrap)

    report = verify(topic, exits=1)
    (found,) = report["topics"]
    assert (report["result"], counts(found)) == ("plaintext", (5502, 2500, 0))
    assert [(counts(it), it["lastPlaintextOffset"]) for it in found["partitions"]] == [
        ((4001, 2500, 0), 2499),
        ((1501, 0, 0), None),
        ((0, 0, 0), None),
    ]
    fields = [(it["field"], it["rule"], it["records"]) for it in found["findings"]]
    assert fields == [("card", "rules[0]", 2500), ("ssn", "rules[1]", 2500)]

    (deleted,) = kafka.admin.delete_records([TopicPartition(topic, 0, 2500)]).values()
    deleted.result()
    report = verify(topic, exits=0)
    assert (report["result"], counts(report["topics"][0])) == ("clean", (3002, 0, 0))
    assert (report["warnings"], report["knowsKeys"]) == ([], False)


def test_with_a_keyring_only_envelopes_of_its_keys_count(kafka, start_proxy, verify):
    topic, ours, theirs = (
        kafka.create_topic(),
        start_proxy(RULES, kafka.bootstrap),
        start_proxy(RULES, kafka.bootstrap),
    )
    kafka.produce(topic, [CLEAR], via=ours.bootstrap)
    assert verify(topic, "--keyring", ours.keyring, exits=0)["knowsKeys"]
    report = verify(topic, "--keyring", theirs.keyring, exits=1)
    assert [it["field"] for it in report["topics"][0]["findings"]] == ["card"]


def test_aborted_and_open_transactions_are_read_since_they_are_on_disk(kafka, verify):
    topic = kafka.create_topic()
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": unique("id")})
    producer.init_transactions()
    for expected in (1, 2):
        producer.begin_transaction()
        producer.produce(topic, CLEAR)
        producer.flush()
        assert counts(verify(topic, exits=1)["topics"][0]) == (expected, expected, 0)
        producer.abort_transaction()
    assert counts(verify(topic, exits=1)["topics"][0]) == (2, 2, 0)


@pytest.mark.parametrize(
    ("config", "by"),
    [
        ({"cleanup.policy": "compact"}, "compaction"),
        ({"retention.ms": "-1"}, "never"),
        ({"retention.ms": str(2**63 - 1)}, "never"),
        ({"retention.ms": "-1", "retention.bytes": "1000000"}, "size"),
    ],
)
def test_it_says_when_age_will_not_remove_the_plaintext(kafka, verify, config, by):
    topic = kafka.create_topic(config=config)
    kafka.produce(topic, [CLEAR], key="a")
    assert verify(topic, exits=1)["topics"][0]["partitions"][0]["removal"] == {"by": by}


def test_a_long_partition_is_counted_once_across_its_slices(kafka, verify):
    topic, now = kafka.create_topic(config={"retention.ms": str(DAY)}), int(time.time() * 1000)
    kafka.produce(topic, ["{}"], timestamp=now)
    for sent in ([CLEAR] * 45_000, ["{}"] * 20_000):
        kafka.produce(topic, sent, config={"compression.type": "lz4"}, timestamp=now - DAY // 2)
    (found,) = verify(topic, exits=1)["topics"][0]["partitions"]
    assert (*counts(found), found["lastPlaintextOffset"]) == (65_001, 45_000, 0, 45_000)
    earliest = datetime.fromisoformat(found["removal"]["earliest"]).timestamp()
    assert earliest == pytest.approx((now + DAY) / 1000, abs=1)


def test_retention_is_read_with_a_token_too(secured_kafka, pki, tmp_path):
    topic = secured_kafka.create_topic(config={"retention.ms": "-1"})
    secured_kafka.produce(topic, [CLEAR])
    (tmp_path / "rules.yaml").write_text(RULES)
    login = write_secret(tmp_path / "login", {"token": unsigned_token("alice", 600)})
    where = "--bootstrap", secured_kafka.address("SASL"), "--tls-ca", pki.ca, "--credentials", login
    options = "-f", tmp_path / "rules.yaml", "--topic", topic, "-o", "json"

    (found,) = json.loads(topicveil("verify", *where, *options, exits=1).stdout)["topics"]

    assert found["partitions"][0]["removal"] == {"by": "never"}


def test_removal_waits_for_the_newest_record_before_the_plaintext(kafka, verify):
    config = {"retention.ms": str(30 * DAY), "segment.ms": str(DAY)}
    topic, now = kafka.create_topic(config=config), int(time.time()) * 1000
    for value, days_ago in (("{}", 2), (CLEAR, 5), ("{}", 0)):
        kafka.produce(topic, [value], timestamp=now - days_ago * DAY)
    removal = verify(topic, exits=1)["topics"][0]["partitions"][0]["removal"]
    times = [datetime.fromisoformat(removal[it]).timestamp() for it in ("earliest", "latest")]
    assert [it * 1000 for it in times] == [now + 28 * DAY, now + 29 * DAY]


def test_what_cannot_be_read_is_never_clean(kafka, registry, verify):
    topic = kafka.create_topic()
    schema = {"type": "record", "name": "Order", "fields": [{"name": "card", "type": "string"}]}
    encode = AvroSerializer(registry.client(), json.dumps(schema))
    avro = encode({"card": CARD}, SerializationContext(topic, MessageField.VALUE))
    kafka.produce(topic, [avro, CLEAR[:-1], f"card {CARD}"])

    report = verify(topic, exits=1)
    assert (report["result"], counts(report["topics"][0])) == ("unread", (3, 0, 3))
    reasons = {"no-schema": 1, "malformed": 1, "unknown-framing": 1}
    assert report["topics"][0]["unreadReasons"] == reasons
    assert counts(verify(topic, "--registry", registry.url, exits=1)["topics"][0]) == (3, 1, 2)

    report = verify(topic, "--registry", f"http://127.0.0.1:{free_port()}", exits=2)
    assert report["result"] == "incomplete" and topic in report["topics"][0]["error"]


def test_a_batch_that_is_damaged_on_disk_is_an_error_and_spares_other_topics(kafka, verify):
    prefix = unique("damaged")
    damaged, whole = (kafka.create_topic(f"{prefix}-{it}") for it in "ab")
    for topic in (damaged, whole):
        kafka.produce(topic, [CLEAR] * 50, config={"compression.type": "gzip", "linger.ms": 500})
        kafka.produce(topic, ["{}"])
    (segment,) = kafka.segments(damaged)
    with segment.open("r+b") as file:
        file.seek(segment.read_bytes().index(b"\x1f\x8b\x08"))
        file.write(bytes(20))
    first, second = verify(f"{prefix}-*", exits=2)["topics"]
    assert damaged in first["error"]
    assert "error" not in second and counts(second) == (51, 50, 0)


def test_a_topic_that_no_rule_covers_is_unread_unless_the_detectors_run(kafka, verify):
    topic, elsewhere = kafka.create_topic(), f"topics: [elsewhere]\n{RULES}"
    kafka.produce(topic, ['{"colour": "red"}'], key=(7).to_bytes(8))
    assert verify(topic, rules=elsewhere, exits=1)["topics"][0]["unreadReasons"] == {"no-rule": 1}
    verify(topic, "--discover", rules=elsewhere, exits=0)

    kafka.produce(topic, [json.dumps({"to": EMAIL})], key=EMAIL, headers={"card": CARD})
    (found,) = verify(topic, "--discover", rules=elsewhere, exits=1)["topics"]
    places = [(it["in"], it["field"], it["rule"]) for it in found["findings"]]
    assert sorted(places) == [("headers", "card", None), ("key", "", None), ("value", "to", None)]
    assert counts(found) == (2, 1, 0)
    verify(topic, "--discover", "--detectors", "iban", rules=elsewhere, exits=0)


def test_a_mask_that_looks_like_pii_is_no_finding(kafka, start_proxy, verify):
    rules = "rules: [{field: email, action: mask, mask: {string: nobody@example.org}}]"
    topic = kafka.create_topic()
    kafka.produce(
        topic, [json.dumps({"email": EMAIL})], via=start_proxy(rules, kafka.bootstrap).bootstrap
    )
    assert counts(verify(topic, "--discover", rules=rules, exits=0)["topics"][0]) == (1, 0, 0)


def test_a_rule_that_checked_nothing_is_named(kafka, verify):
    topic = kafka.create_topic()
    kafka.produce(topic, [CLEAR])
    rules = "rules: [{field: card, action: encrypt}, {field: snn, action: mask}]"
    (warning,) = verify(topic, rules=rules, exits=1)["warnings"]
    assert "rules[1]" in warning


def test_a_condition_on_the_writer_excuses_nothing(kafka, verify):
    topic = kafka.create_topic()
    kafka.produce(topic, [CLEAR])
    rules = "rules: [{field: card, action: encrypt, when: \"workload.namespace == 'shop'\"}]"
    assert counts(verify(topic, rules=rules, exits=1)["topics"][0]) == (1, 1, 0)


def test_a_misspelt_topic_is_an_error(kafka, tmp_path):
    (tmp_path / "rules.yaml").write_text(RULES)
    where = ["--bootstrap", kafka.bootstrap, "--topic", unique("absent")]
    done = topicveil("verify", "-f", tmp_path / "rules.yaml", *where, exits=2)
    assert b"no topic matches" in done.stderr


def test_the_page_gives_the_result_and_shows_names_as_text(kafka, verify, tmp_path):
    topic = kafka.create_topic()
    kafka.produce(topic, [json.dumps({"<img>": CARD})])
    rules = "rules: [{field: '<img>', action: encrypt}]"
    page = Rendered(tmp_path / "proof.html", verify(topic, rules=rules, output="html", exits=1))
    assert {"Plaintext was found", topic, "<img>", "field <img>"} <= set(page.texts)
    assert not {"img", "script"} & set(page.tags)


def test_a_terminal_gets_progress_and_a_closed_pipe_keeps_the_exit_status(kafka, tmp_path):
    topic = kafka.create_topic()
    kafka.produce(topic, [CLEAR] * 10)
    (tmp_path / "rules.yaml").write_text(RULES)
    command = [binary(), "verify", "-f", tmp_path / "rules.yaml", "--bootstrap", kafka.bootstrap]
    (terminal, its_end), (closed, pipe) = pty.openpty(), os.pipe()
    os.close(closed)
    env = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen([*command, "--topic", topic], stdout=pipe, stderr=its_end, env=env) as it:
        assert it.wait(120) == 1
    eventually(lambda: b"/10 offsets" in os.read(terminal, 1 << 16), "the bar", 1)
    for descriptor in (terminal, its_end, pipe):
        os.close(descriptor)


def test_the_mark_of_quarantine_is_no_plaintext(kafka, start_proxy, verify):
    rules = "quarantineKey: held\n"
    rules += "rules: [{field: ssn, action: quarantine}, {in: headers, action: encrypt}]"
    topic, proxy = kafka.create_topic(), start_proxy(rules, kafka.bootstrap)
    kafka.produce(topic, [CLEAR], via=proxy.bootstrap, headers={"to": EMAIL})
    assert "topicveil-quarantine" in dict(kafka.consume(topic)[0].headers())
    assert counts(verify(topic, rules=rules, exits=0)["topics"][0]) == (1, 0, 0)
