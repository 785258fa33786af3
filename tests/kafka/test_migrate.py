"""`topicveil migrate`, judged by librdkafka, by aiokafka and by what is on the broker's disk."""

import csv
import json
import os
import pty
import signal
import socket
import subprocess
import threading
import time
import zlib

import pytest
from aiokafka.protocol.api import RequestHeader_v1
from aiokafka.protocol.produce import ProduceRequest_v3
from aiokafka.record.default_records import _DefaultRecordBatchBuilderPy as BatchBuilder
from confluent_kafka import Producer
from confluent_kafka.schema_registry import Schema

from harness import binary, eventually, segments, unique
from harness.kafka import QUIET, TIMEOUT
from harness.kms import AWS_ENVIRONMENT, Moto
from harness.registry import connection
from harness.secured import PASSWORDS, write_secret

from .migration import (
    CARD,
    CREATE_TOPICS,
    HOUR,
    KEYS,
    PRODUCE,
    History,
    Migrator,
    QuickKafka,
    assert_off_the_disks,
    cards,
    commit,
    commit_one,
    committed,
    configure,
    contents,
    delete_before,
    ends,
    kill,
    member,
    settings,
    starts,
    values,
)

IN_PLACE = "--in-place", "--yes"


@pytest.fixture(scope="module")
def quick(tmp_path_factory):
    with QuickKafka(tmp_path_factory.mktemp("kafka")) as kafka:
        yield kafka


@pytest.fixture
def filled(quick, tmp_path):
    """A migrator for a new topic of these values, which encrypts `card` unless told otherwise."""

    def make(sent, *rules, config=None, record=None, **spec):
        topic = quick.create_topic(config=config)
        assert not any(it.error() for it in quick.produce(topic, sent, **(record or {})))
        return Migrator(quick, tmp_path, topic, *(rules or [CARD]), **spec)

    return make


def state_of(migrator, topic, groups):
    kafka = migrator.kafka

    def state():
        if not kafka.leaders(topic):
            return None
        moved = [[it.offset for it in committed(kafka, group, topic, 2)] for group in groups]
        logs = starts(kafka, topic), ends(kafka, topic)
        return logs, settings(kafka, topic), moved, migrator.journal()

    return state


def assert_refused(migrator, reason, *arguments):
    kafka, topic = migrator.kafka, migrator.topic
    state = lambda: (ends(kafka, topic), settings(kafka, topic), set(kafka.metadata().topics))  # noqa: E731
    before = state()
    assert reason in migrator.run(*(arguments or IN_PLACE), exits=2)
    assert state() == before


def test_in_place_killed_at_every_step_loses_and_doubles_nothing(quick, start_proxy, tmp_path):
    history = History(quick)
    topic, before = history.topic, settings(quick, history.topic)
    migrator = Migrator(quick, tmp_path, topic, CARD, KEYS)
    assert segments.find(quick, history.secret)

    kills = migrator.kill_at_every_step(state_of(migrator, topic, history.groups), *IN_PLACE)

    assert kills >= 24
    history.assert_is_in(topic, migrator.reader(start_proxy))
    assert settings(quick, topic) == before
    assert_off_the_disks(quick, history.secret, topic)
    done = ends(quick, topic)
    assert "holds nothing that these rules would change" in migrator.in_place()
    assert ends(quick, topic) == done


def test_a_copy_killed_at_every_step_loses_and_doubles_nothing(quick, start_proxy, tmp_path):
    history, target, file = History(quick), unique("copy"), tmp_path / "offsets.csv"
    migrator = Migrator(quick, tmp_path, history.topic, CARD, KEYS)
    arguments = "--to", target, "--offset-map", file

    assert migrator.kill_at_every_step(state_of(migrator, target, history.groups), *arguments) >= 13

    history.assert_is_in(target, migrator.reader(start_proxy))
    assert settings(quick, target) == settings(quick, history.topic)
    rows = [list(map(int, row.values())) for row in csv.DictReader(file.read_text().splitlines())]
    for partition, originals in enumerate(history.records):
        spans = [row[1:] for row in rows if row[0] == partition]
        pairs = [(first + n, copy + n) for first, copy, count in spans for n in range(count)]
        assert pairs == [(it.offset(), index) for index, it in enumerate(originals)]
        assert spans[-1] == [ends(quick, history.topic)[partition], len(originals), 0]
    quick.delete_topics(history.topic)
    assert_off_the_disks(quick, history.secret, target)


def test_the_cleaner_is_held_until_the_originals_segments_are_gone(quick, start_proxy, filled):
    # Several segments of copies, which an eager cleaner would merge with those of the originals.
    eager = {"cleanup.policy": "compact", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0"}
    migrator = filled([], CARD, KEYS, config={**eager, "max.message.bytes": "600"})
    topic, secret, first = migrator.topic, unique("secret"), int(time.time() * 1000) - 20 * HOUR
    sent = cards(12, secret)
    for n, value in enumerate(sent):
        quick.produce(topic, [value], key=f"{secret}-{n}", timestamp=first + n * HOUR)

    output = migrator.in_place("--wait")

    assert "Every replica has dropped" in output and "Flink, Spark" in output
    assert_off_the_disks(quick, secret, topic)
    assert values(quick, topic, migrator.reader(start_proxy)) == sent


@pytest.mark.parametrize("step", ["begin", "rolled", "copying", "verified", "deleting"])
def test_nothing_is_deleted_if_a_writer_appears(quick, start_proxy, filled, step):
    secret, group = unique("secret"), unique("group")
    *sent, late = cards(21, secret)
    migrator = filled(sent, config={"retention.ms": str(9 * HOUR)})
    topic = migrator.topic
    commit(quick, group, topic, [7])

    is_due = lambda _: migrator.has_journaled(step)  # noqa: E731
    status, output = migrator.run_until(is_due, lambda _: quick.produce(topic, [late]), *IN_PLACE)

    assert status == 2 and "something else has appended" in output, output
    assert starts(quick, topic) == [0] and values(quick, topic)[:20] == sent
    output = migrator.in_place("--offset-map", migrator.folder / "map")
    assert "The brokers unlink the originals' files within 1s" in output
    # Verified copies stay, and the late record takes a second migration.
    maps = ["map", "map.2"] if step in ("verified", "deleting") else ["map"]
    assert sorted(it.name for it in migrator.folder.glob("map*")) == maps
    assert values(quick, topic, migrator.reader(start_proxy)) == [*sent, late]
    assert committed(quick, group, topic)[0].offset == starts(quick, topic)[0] + 7
    assert settings(quick, topic) == {"retention.ms": str(9 * HOUR)}
    assert_off_the_disks(quick, secret, topic)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_it_refuses_while_a_group_is_running(quick, filled, protocol):
    migrator, group = filled(cards(3)), unique("group")
    consumer = member(quick, group, migrator.topic, protocol)
    try:
        assert_refused(migrator, f'the group "{group}" is running')
        assert "nothing was written" in migrator.run("--in-place", "--dry-run")
    finally:
        consumer.close()
    assert ends(quick, migrator.topic) == [3]


def test_a_group_that_starts_midway_stops_it_and_a_monitor_does_not(quick, filled):
    migrator, group, members = filled(cards(10)), unique("group"), []
    topic = migrator.topic
    members.append(member(quick, f"topicveil-monitor.shop.{group}", topic))

    def join(_):
        # It has read the originals, the filler and four copies.
        commit(quick, group, topic, [15])
        members.append(member(quick, group, topic))

    status, output = migrator.run_until(
        lambda _: migrator.has_journaled("verified"), join, *IN_PLACE
    )

    assert status == 2 and f'"{group}" is running' in output, output
    assert starts(quick, topic) == [0]
    members.pop().close()
    assert "may have seen records twice" in migrator.in_place()
    assert [committed(quick, group, topic)[0].offset] == ends(quick, topic) == [21]
    members.pop().close()


def test_a_share_group_goes_on_where_it_was(quick, filled, clients, start_proxy):
    sent = cards(10)
    migrator, config = filled(sent[:4]), {"group.id": unique("group")}

    def read(via, count):
        address = {"bootstrap.servers": via}
        return clients("java-4").run("Share", migrator.topic, config | address, count=count)

    assert len(read(quick.bootstrap, 4)) == 4
    quick.produce(migrator.topic, sent[4:5])
    assert len(read(quick.bootstrap, 1)) == 1
    quick.produce(migrator.topic, sent[5:])
    assert f'moved the group "{config["group.id"]}"' in migrator.in_place()
    # The broker's start offset trails by the last acknowledgement.
    rest = [it.encode() for it in read(migrator.reader(start_proxy), 5)]
    assert rest in (sent[4:], sent[5:])


def test_of_two_runs_one_stops_and_its_late_batch_is_not_stored(quick, start_proxy, filled):
    sent, outputs = cards(10), []
    migrator = filled(sent)

    def is_first_copy(key):
        return key == PRODUCE and migrator.has_journaled("copying")

    overtake = lambda _: outputs.append(migrator.in_place())  # noqa: E731
    status, output = migrator.run_until(is_first_copy, overtake, *IN_PLACE)

    assert status == 2 and "another migration" in output, output
    assert "now holds 10 copies" in outputs[0]
    assert values(quick, migrator.topic, migrator.reader(start_proxy)) == sent
    assert settings(quick, migrator.topic) == {}


def test_a_long_history_goes_on_from_the_middle_of_a_batch(quick, start_proxy, filled):
    sent = cards(300_000 if os.environ.get("CHAOS") == "full" else 8000)
    migrator = filled([], config={"max.message.bytes": "200000"})
    topic, config = migrator.topic, {"compression.type": "gzip", "linger.ms": 200}
    for start in range(0, len(sent), 50_000):
        quick.produce(topic, sent[start : start + 50_000], config=config)

    def is_halfway(key):
        return key == PRODUCE and ends(quick, topic)[0] > len(sent) * 1.4

    assert migrator.run_until(is_halfway, kill, *IN_PLACE)[0] == -9
    assert ends(quick, topic)[0] < len(sent) * 2
    assert "starting over" not in migrator.in_place()
    assert values(quick, topic, migrator.reader(start_proxy)) == sent


def test_lost_answers_double_nothing(quick, start_proxy, filled):
    sent, answers = cards(30), iter(range(10**6))
    migrator = filled(sent, config={"max.message.bytes": "2000"})
    quick.loses_answer = lambda: next(answers) % 2 == 0
    try:
        migrator.in_place()
    finally:
        quick.loses_answer = lambda: False
    assert values(quick, migrator.topic, migrator.reader(start_proxy)) == sent


@pytest.mark.parametrize("change", ["rules", "keys"])
def test_it_starts_over_under_other_rules_or_keys(quick, start_proxy, filled, change):
    secret = unique("secret")
    sent = [json.dumps({"card": f"c{n}", "name": secret}).encode() for n in range(5)]
    both = CARD, {"field": "name", "action": "encrypt"}
    migrator = filled(sent, *both[: 1 if change == "rules" else 2])
    topic = migrator.topic
    assert migrator.run_until(lambda _: ends(quick, topic) == [11], kill, *IN_PLACE)[0] == -9
    assert "being migrated in place" in migrator.run("--to", unique("copy"), exits=2)

    migrator.write_rules(*both)
    if change == "keys":
        migrator.keyring.unlink()

    assert "starting over" in migrator.in_place()
    assert values(quick, topic, migrator.reader(start_proxy)) == sent
    assert_off_the_disks(quick, secret, topic)


def test_it_stops_if_the_settings_are_put_back_and_refuses_without_its_journal(quick, filled):
    migrator = filled(cards(5), config={"retention.ms": str(HOUR)})
    topic = migrator.topic

    revert = lambda _: configure(quick, topic, {"retention.ms": str(HOUR)})  # noqa: E731
    status, output = migrator.run_until(
        lambda _: migrator.has_journaled("copying"), revert, *IN_PLACE
    )

    assert status == 2 and "something has changed retention.ms" in output, output
    assert starts(quick, topic) == [0]
    quick.delete_topics(f"_topicveil-migrate.{topic}")
    assert_refused(migrator, "its journal is gone")


def test_the_first_pass_refuses_what_would_lose_records(quick, filled):
    assert_refused(filled(cards(2)), "pass --yes", "--in-place")
    assert_refused(filled(cards(2), {"field": "card"}), "no rule would change")
    assert_refused(
        filled([*cards(2), b"{broken"]), "would be dropped, the first at partition 0, offset 2"
    )
    large = [json.dumps({"card": "4" * 800})]
    assert_refused(filled(large, config={"max.message.bytes": "1000"}), "raise max.message.bytes")
    assert_refused(filled(cards(20), config={"retention.bytes": "1500"}), "raise retention.bytes")

    keyless = filled(cards(2))
    configure(quick, keyless.topic, {"cleanup.policy": "compact"})
    assert_refused(keyless, "have no key")

    masked = {"in": "key", "action": "mask", "mask": {"keepFirst": 1}}
    for other in ("bea", "b**"):
        merging = filled(cards(1), masked, record={"key": "bob"})
        quick.produce(merging.topic, cards(1), key=other)
        assert_refused(merging, "keys would merge into one, first at partition 0, offsets 0 and 1")
    merging.run("--to", unique("copy"), "--allow-merged-keys")

    open_one = filled(cards(2))
    writer = Producer(
        {"bootstrap.servers": quick.bootstrap, "transactional.id": unique("t"), **QUIET}
    )
    writer.init_transactions(TIMEOUT)
    writer.begin_transaction()
    writer.produce(open_one.topic, cards(3)[2])
    writer.flush(TIMEOUT)
    assert_refused(open_one, "a transaction is open")
    target = unique("copy")
    assert "open transaction" in open_one.run("--to", target, exits=1)
    assert ends(quick, target) == [2]
    writer.commit_transaction(TIMEOUT)
    eventually(lambda: len(quick.consume(open_one.topic)) == 3)
    open_one.run("--to", target)
    assert ends(quick, target) == [3]


def test_it_asks_at_a_terminal(quick, filled):
    migrator = filled(cards(2))
    for answer, status, start in (("yes", 2, 0), (migrator.topic, 0, 3)):
        keyboard, terminal = pty.openpty()
        os.write(keyboard, f"{answer}\n".encode())
        command = [binary(), *migrator.arguments("--in-place")]
        done = subprocess.run(command, stdin=terminal, capture_output=True, timeout=TIMEOUT)
        os.close(keyboard)
        os.close(terminal)
        assert b"deleted for good" in done.stderr and done.returncode == status
        assert starts(quick, migrator.topic) == [start]


def test_a_target_must_be_able_to_hold_the_copies(quick, filled):
    migrator = filled(
        cards(3), record={"key": "k", "timestamp": int(time.time() * 1000) - 2 * HOUR}
    )
    for reason, options in {
        "times cannot be kept": {"config": {"message.timestamp.type": "LogAppendTime"}},
        "set message.timestamp.before": {"config": {"message.timestamp.before.max.ms": "9"}},
        "is compacted and the source is not": {"config": {"cleanup.policy": "compact"}},
        "raise its retention.ms": {"config": {"retention.ms": str(HOUR)}},
        "must have the 1 partitions": {"partitions": 2},
    }.items():
        assert_refused(migrator, reason, "--to", quick.create_topic(**options))
    assert_refused(migrator, "holds records", "--to", filled(cards(1)).topic)
    assert_refused(migrator, "names the topic itself", "--to", migrator.topic)

    target = quick.create_topic()
    assert "no rule protects what is later written" in migrator.run("--to", target)
    migrator.write_rules({"field": "card", "action": "mask"})
    assert_refused(migrator, "use the rules and keys of the earlier run", "--to", target)


def test_times_set_by_the_broker_are_kept(quick, filled):
    config = {"message.timestamp.type": "LogAppendTime", "compression.type": "zstd"}
    migrator, target = filled(cards(3), config=config), unique("copy")
    times = lambda topic: [it.timestamp()[1] for it in quick.consume(topic)]  # noqa: E731
    before = times(migrator.topic)

    assert "set it to LogAppendTime" in migrator.run("--to", target)
    migrator.in_place()

    assert times(target) == times(migrator.topic) == before
    assert settings(quick, migrator.topic) == config


def test_records_that_most_clients_cannot_write_are_kept(quick, filled):
    migrator = filled([], {"in": "headers", "field": "card", "action": "mask"})
    configure(quick, migrator.topic, {"retention.ms": "-1"})
    batch = BatchBuilder(2, 0, False, -1, -1, -1, 1 << 20)
    odd = [("nul\0name", b"1"), ("", None), ("x", b""), ("x", None)]
    sent = [(-1, None, None, odd), (0, b"", b"", []), (5, b"\xff", None, [("card", b"4111")])]
    for offset, (timestamp, key, value, headers) in enumerate(sent):
        batch.append(offset, timestamp, key, value, headers)
    request = ProduceRequest_v3(None, -1, 30000, [(migrator.topic, [(0, bytes(batch.build()))])])
    frame = RequestHeader_v1(request).encode() + request.encode()
    with socket.create_connection(("127.0.0.1", quick.port("PLAINTEXT", 1))) as connection:
        connection.sendall(len(frame).to_bytes(4) + frame)
        connection.recv(1000)
    before = [it.timestamp() for it in quick.consume(migrator.topic)]

    migrator.in_place()

    stored = [it for it in segments.records(quick, migrator.topic) if it.offset > 3]
    expected = [(None, None, odd), (b"", b"", []), (b"\xff", None, [("card", b"")])]
    assert [(it.key, it.value, it.headers) for it in stored] == expected
    assert [it.timestamp() for it in quick.consume(migrator.topic)] == before
    assert [time for _, time in before] == [-1, 0, 5]


def test_what_was_protected_already_is_copied_as_it_is(quick, start_proxy, filled):
    if_local = {"field": "name", "action": "mask", "when": "record.card == 'local'"}
    spec = {"onUnreadable": "quarantine", "quarantineKey": "default"}
    value = json.dumps({"card": "abroad", "name": "Ada"}).encode()
    migrator = filled([value, b"{broken"], CARD, KEYS, if_local, record={"key": "ada"}, **spec)
    topic, proxy = migrator.topic, migrator.reader(start_proxy)
    quick.produce(topic, [value, b"{broken", None], via=proxy, key="ada")
    protected = contents(quick.consume(topic))[2:]

    assert "condition on a value that is masked or encrypted" in migrator.in_place(exits=1)

    stored = quick.consume(topic)
    assert contents(stored)[2:] == protected
    # The tombstone now has the key of the records that were in clear.
    assert len({it.key() for it in stored}) == 1
    assert values(quick, topic, proxy) == [value, b"{broken"] * 2 + [None]
    migrator.keyring.unlink()
    assert_refused(migrator, "use the keys that wrote the topic")
    migrator.write_rules(CARD, KEYS, **spec)
    migrator.run("--in-place", "--dry-run", "--allow-unknown-envelopes")


def test_it_says_what_stays_in_clear_or_unread(filled):
    sent = [json.dumps({"card": "4111", "name": "Ada"}), b"{broken"]
    migrator = filled(sent, CARD, {"field": "name"}, onUnreadable="report")
    output = migrator.run("--to", unique("copy"), exits=1)
    assert "1 records keep values" in output and "1 records have a part" in output
    assert output.splitlines()[-2].split() == ["0", "2", "1", "1", "1", "0"]


def test_plaintext_that_no_reader_sees_goes_too(quick, filled):
    migrator = filled([])
    topic = migrator.topic
    # In a batch with a live record, in one of its own, and after an earlier migration.
    for hidden, kept in ((2, 1), (3, 0)):
        secret, end = unique("secret"), ends(quick, topic)[0]
        quick.produce(topic, [*cards(2, secret), b"{}"], config={"linger.ms": 500})
        quick.produce(topic, [b"{}"])
        delete_before(quick, topic, end + hidden)
        assert segments.find(quick, secret)

        migrator.in_place()

        assert_off_the_disks(quick, secret, topic)
        assert values(quick, topic) == [b"{}"] * (kept + 1)


def test_reruns_settle_while_the_originals_files_are_still_there(kafka, tmp_path):
    topic = kafka.create_topic(partitions=2)
    migrator = Migrator(kafka, tmp_path, topic, CARD)
    for partition in (0, 1):
        kafka.produce(topic, cards(2), partition=partition)
        migrator.in_place()
    done = ends(kafka, topic)

    assert "holds nothing that these rules would change" in migrator.in_place()
    assert done == ends(kafka, topic) == [5, 5]


MASKED_READS = {
    "value": ({"field": "country"}, "record.country != 'US'"),
    "header": ({"in": "headers", "field": "country"}, "headers.country != 'US'"),
    "object": ({"field": "address"}, "record.address.country != 'US'"),
    "array": ({"field": "tags"}, "!('US' in record.tags)"),
    "pointer": ({"field": "info", "pointer": "/c"}, "!record.info.contains('US')"),
    "span": ({"field": "contact", "type": "detect"}, "!record.contact.endsWith('@US.com')"),
}


@pytest.mark.parametrize("kind", MASKED_READS)
def test_a_condition_is_never_judged_by_a_mask(quick, filled, kind):
    secret, when = MASKED_READS[kind]
    rules = {**secret, "action": "mask"}, {"field": "name", "action": "mask", "when": when}
    migrator, target = filled([], *rules), unique("copy")
    topic = migrator.topic
    for it in ("US", "DE"):
        value = {"country": it, "address": {"country": it}, "tags": [it], "name": "Ada"}
        value |= {"info": json.dumps({"c": it}), "contact": f"ada@{it}.com", "card": "4111"}
        quick.produce(topic, [json.dumps(value)], headers=[("country", it)])
    names = lambda topic: [json.loads(it)["name"] for it in values(quick, topic)]  # noqa: E731
    migrator.write_rules(*rules, topics=[topic, target])

    migrator.run("--to", target)
    migrator.in_place()
    assert "masked or encrypted" in migrator.in_place(exits=1)

    assert names(target) == names(topic) == ["Ada", ""]
    migrator.write_rules(*rules, CARD)
    assert_refused(migrator, "may lose a value that the rules meant to keep")


def test_conditions_on_the_topic_and_the_writer_are_not_guessed(quick, filled):
    migrator, target = filled([json.dumps({"card": "4111", "name": "Ada"})]), unique("copy")
    if_copy = {"field": "name", "action": "mask", "when": f"topic == '{target}'"}
    migrator.write_rules(CARD, if_copy, topics=[migrator.topic, target])
    assert "1 records keep values" in migrator.run("--to", target, exits=1)

    migrator.write_rules(CARD, {**if_copy, "when": "workload.serviceAccount != 'intake'"})
    assert_refused(migrator, "is on the writer")
    migrator.in_place("--workload", "hr/intake")
    assert json.loads(values(quick, migrator.topic)[0])["name"] == "Ada"


def test_any_envelope_of_an_unknown_key_is_refused_and_no_mere_text(quick, filled):
    sent = [json.dumps({"name": "Ada", "card": "see mtv1:news-at-nine-tonight-as-ever"})]
    migrator = filled(sent, CARD, {"field": "name", "action": "encrypt"})
    migrator.in_place()
    migrator.keyring.unlink()
    migrator.write_rules(CARD)
    assert_refused(migrator, "use the keys that wrote the topic")


def test_a_later_copy_knows_how_far_the_last_one_read(quick, filled):
    migrator, target = filled([]), unique("copy")
    topic = migrator.topic
    migrator.run("--to", target)
    quick.produce(topic, cards(4))
    delete_before(quick, topic, 3)
    assert "3 offsets of partition 0 were deleted" in migrator.run("--to", target, exits=1)

    commit_one(quick, topic, age=0)
    migrator.run("--to", target)
    delete_before(quick, topic, ends(quick, topic)[0])
    migrator.run("--to", target)


@pytest.mark.parametrize("hour", [HOUR, 60_000])
def test_records_that_only_a_marker_keeps_are_not_left_to_retention(quick, filled, hour):
    migrator = filled([], config={"retention.ms": "-1"})
    topic = migrator.topic
    commit_one(quick, topic, age=10 * hour)

    configure(quick, topic, {"retention.ms": str(5 * hour)})
    assert_refused(migrator, "retention may drop copies at once")
    assert_refused(migrator, "retention may drop copies at once", "--to", unique("copy"))

    configure(quick, topic, {"retention.ms": str(20 * hour)})
    assert "retention may remove copies up to 10" in migrator.in_place()
    assert len(values(quick, topic)) == 1


@pytest.mark.parametrize("step", ["verified", "moving"])
def test_verified_copies_are_not_trusted_under_other_keys(quick, start_proxy, filled, step):
    sent, group = cards(5), unique("group")
    migrator = filled(sent)
    topic, kept = migrator.topic, migrator.folder / "kept"
    commit(quick, group, topic, [2])
    assert migrator.run_until(lambda _: migrator.has_journaled(step), kill, *IN_PLACE)[0] == -9
    migrator.keyring.rename(kept)

    if step == "moving":
        assert "with the rules and keys that began it" in migrator.in_place(exits=2)
        assert starts(quick, topic) == [0]
        kept.replace(migrator.keyring)
    assert ("starting over" in migrator.in_place()) == (step == "verified")

    assert values(quick, topic, migrator.reader(start_proxy)) == sent
    assert committed(quick, group, topic)[0].offset == starts(quick, topic)[0] + 2


@pytest.mark.parametrize("retention", [str(99 * HOUR), "-1"])
def test_what_changes_between_two_runs_is_respected(quick, filled, retention):
    config = {"cleanup.policy": "compact,delete", "retention.ms": str(HOUR)}
    migrator = filled(cards(1), config=config, record={"key": "k"})
    topic = migrator.topic
    is_due = lambda _: migrator.has_journaled("copying")  # noqa: E731
    assert migrator.run_until(is_due, kill, *IN_PLACE)[0] == -9
    configure(quick, topic, {"retention.ms": retention})
    # The broker takes it only because compaction is suspended.
    quick.produce(topic, [b"{}"])

    assert "1 records have no key" in migrator.in_place()

    assert settings(quick, topic) == {**config, "retention.ms": retention}


def test_groups_are_moved_though_something_else_removed_the_originals(quick, filled):
    migrator, group = filled(cards(5)), unique("group")
    topic = migrator.topic
    commit(quick, group, topic, [2])
    is_due = lambda _: migrator.has_journaled("verified")  # noqa: E731
    assert migrator.run_until(is_due, kill, *IN_PLACE)[0] == -9
    delete_before(quick, topic, 6)

    migrator.in_place()

    assert committed(quick, group, topic)[0].offset == 8


def test_a_copy_says_what_befell_the_source_after_the_first_pass(quick, filled):
    migrator, target = filled(cards(4), onUnreadable="report"), unique("copy")
    topic = migrator.topic

    def change(_):
        quick.produce(topic, [b"{broken"])
        delete_before(quick, topic, 3)

    status, output = migrator.run_until(lambda key: key == CREATE_TOPICS, change, "--to", target)

    assert status == 1, output
    assert "1 records have a part that the rules cannot read" in output
    assert "3 offsets of partition 0 were deleted from the source" in output
    assert ends(quick, target) == [2]


def test_envelopes_inside_glues_zlib_are_verified(quick, filled, tmp_path, monkeypatch):
    schema = {"type": "record", "name": "Card", "fields": [{"name": "card", "type": "string"}]}
    for name, value in AWS_ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    with Moto.running(tmp_path) as moto:
        prefix = b"\3\5" + moto.new_glue_schema("AVRO", json.dumps(schema)).bytes
        migrator = filled([prefix + zlib.compress(b"\x78" + b"%060d" % n) for n in range(50)])
        glue = connection(quick, moto.url, "glue", region="eu-west-1")
        (migrator.folder / "rules.yaml").write_text(migrator.rules + glue)

        assert "now holds 50 copies" in migrator.in_place()

    assert all(b"tv1:" in zlib.decompress(it[18:]) for it in values(quick, migrator.topic))


def test_following_keeps_up_and_moves_a_group_when_it_stops(quick, start_proxy, filled):
    sent, target, group = cards(30), unique("copy"), unique("group")
    migrator = filled(sent[:10])
    commit(quick, group, migrator.topic, [4])
    consumer, following = (
        member(quick, group, migrator.topic),
        migrator.start("--to", target, "--follow"),
    )
    watchdog = threading.Timer(TIMEOUT, following.kill)
    watchdog.start()
    try:
        assert any("is running, and is not moved" in line for line in following.stdout)
        quick.produce(migrator.topic, sent[10:20])
        eventually(lambda: ends(quick, target) == [20], interval=0.1)
        consumer.close()
        assert any("moved the group" in line for line in following.stdout)
        quick.produce(migrator.topic, sent[20:])
        following.send_signal(signal.SIGTERM)
        assert following.wait(TIMEOUT) == 0, following.stdout.read()
    finally:
        watchdog.cancel()
        following.kill()
    assert values(quick, target, migrator.reader(start_proxy)) == sent
    assert committed(quick, group, target)[0].offset == 4

    # Once clients use the copy, another run neither rewinds them nor writes behind their records.
    commit(quick, group, target, [25])
    quick.produce(target, [b"{}"])
    migrator.run("--to", target)
    assert committed(quick, group, target)[0].offset == 25
    quick.produce(migrator.topic, cards(1))
    assert "cannot be copied in order" in migrator.run("--to", target, exits=2)
    assert ends(quick, target) == [31]


def test_records_under_a_schema_keep_it(quick, registry, start_proxy, filled):
    fields = [{"name": "card", "type": "string"}]
    text = json.dumps({"type": "record", "name": "Payment", "fields": fields})
    schema = registry.client().register_schema(unique("subject"), Schema(text, "AVRO"))
    sent, target = [b"\0" + schema.to_bytes(4) + b"\x124111-2222"], unique("copy")
    migrator = filled(sent)

    assert f"{target}-value" in migrator.run("--to", target, "--registry", registry.url)

    assert b"4111-2222" not in values(quick, target)[0]
    options = {"keyring": migrator.keyring, "registry": registry.url}
    reader = start_proxy(migrator.rules, quick.bootstrap, **options)
    assert values(quick, target, reader.bootstrap) == sent


def test_every_replica_loses_the_plaintext(kafka3, start_proxy, tmp_path):
    config = {"cleanup.policy": "compact", "file.delete.delay.ms": "0"}
    topic, secret = kafka3.create_topic(partitions=3, replicas=3, config=config), unique("secret")
    for partition in range(3):
        kafka3.produce(topic, cards(1, secret), key="k", partition=partition)
    migrator = Migrator(kafka3, tmp_path, topic, CARD)

    migrator.in_place()

    assert_off_the_disks(kafka3, secret, topic)
    assert values(kafka3, topic, migrator.reader(start_proxy)) == cards(1, secret) * 3


def test_it_logs_in_over_tls(secured_kafka, pki, tmp_path):
    topic, target = secured_kafka.create_topic(), unique("copy")
    secured_kafka.produce(topic, cards(2))
    migrator = Migrator(secured_kafka, tmp_path, topic, CARD)
    migrator.bootstrap = secured_kafka.address("SASL")

    def run(password, exits):
        login = {"mechanism": "SCRAM-SHA-512", "username": "alice", "password": password}
        folder = write_secret(tmp_path / "login", login)
        return migrator.run(
            "--to", target, "--tls-ca", pki.ca, "--credentials", folder, exits=exits
        )

    assert "refused the login" in run("mistyped", 2)
    run(PASSWORDS["alice"], 0)
    assert [b"tv1:" in it for it in values(secured_kafka, target)] == [True, True]
