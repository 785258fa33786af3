"""What the tests of `topicveil migrate` share: a history, and a way to act between its requests."""

import json
import subprocess
import time
from collections import Counter
from pathlib import Path

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, OffsetSpec

from harness import binary, eventually, segments, topicveil, unique
from harness.control import resource
from harness.kafka import QUIET, TIMEOUT
from harness.relay import RelayedKafka

PRODUCE, OFFSET_COMMIT, CREATE_TOPICS, DELETE_RECORDS, ALTER_CONFIGS = 0, 8, 19, 21, 44
WRITES = {PRODUCE, OFFSET_COMMIT, CREATE_TOPICS, DELETE_RECORDS, ALTER_CONFIGS}
UNCOMMITTED = {"isolation.level": "read_uncommitted"}
HOUR = 3_600_000
CARD = {"field": "card", "action": "encrypt"}
KEYS = {"in": "key", "action": "encrypt", "encrypt": {"key": "ids"}}


class Requests(Counter):
    """Calls `hook` with the key of each request before the relay passes it on."""

    hook = None

    def __setitem__(self, key, count):
        if hook := self.hook:
            hook(key)


class QuickKafka(RelayedKafka):
    """It removes deleted segments at once, where Kafka's defaults take six minutes."""

    def __init__(self, folder):
        super().__init__(folder)
        self.requests = Requests()
        self._config |= {
            "log.initial.task.delay.ms": 0,
            "log.retention.check.interval.ms": 300,
            "log.cleaner.backoff.ms": 200,
            "log.segment.delete.delay.ms": 100,
        }


class Migrator:
    """`topicveil migrate` of one topic, through the relay if the brokers have one."""

    def __init__(self, kafka, folder: Path, topic, *rules, **spec):
        self.kafka, self.topic, self.folder = kafka, topic, folder / unique("migrator")
        self.folder.mkdir()
        self.keyring = self.folder / "keys.json"
        self.bootstrap = getattr(kafka, "relayed", kafka.bootstrap)
        self.write_rules(*rules, **spec)

    def write_rules(self, *rules, **spec):
        self.rules = "\n---\n".join(
            json.dumps(document)
            for document in (
                resource("PiiRule", "r", rules=list(rules), **{"topics": [self.topic], **spec}),
                resource("EncryptionKey", "default"),
                resource("EncryptionKey", "ids", deterministic=True),
            )
        )
        (self.folder / "rules.yaml").write_text(self.rules)

    def arguments(self, *more):
        files = "-f", self.folder / "rules.yaml", "--keyring", self.keyring
        return "migrate", *files, "--bootstrap", self.bootstrap, "--topic", self.topic, *more

    def run(self, *more, exits=0):
        """Returns all that it printed."""
        done = topicveil(*self.arguments(*more), exits=exits)
        return (done.stderr + done.stdout).decode()

    def in_place(self, *more, exits=0):
        return self.run("--in-place", "--yes", *more, exits=exits)

    def start(self, *more):
        command = [binary(), *self.arguments(*more)]
        return subprocess.Popen(command, stdout=-1, stderr=subprocess.STDOUT, text=True)

    def run_until(self, is_due, act, *more):
        """Calls `act` with the process, before the first request at which `is_due` holds."""
        process = self.start(*more)

        def hook(key):
            if is_due(key):
                self.kafka.requests.hook = None
                act(process)

        self.kafka.requests.hook = hook
        try:
            output = process.communicate(timeout=300)[0]
        finally:
            self.kafka.requests.hook = None
            process.kill()
        return process.returncode, output

    def kill_at_every_step(self, state, *more):
        """Kills each run as soon as it has made a `state` never seen before. Returns how many."""
        seen, previous = [state()], [None]

        def is_new(key):
            has_written, previous[0] = previous[0] in WRITES, key
            if has_written and (now := state()) not in seen:
                seen.append(now)
                return True
            return False

        while (ended := self.run_until(is_new, kill, *more))[0] == -9:
            pass
        assert ended[0] == 0, ended[1]
        return len(seen) - 1

    def reader(self, start_proxy):
        """The address at which a reader gets what was encrypted in clear."""
        return start_proxy(self.rules, self.kafka.bootstrap, keyring=self.keyring).bootstrap

    def journal(self):
        name = f"_topicveil-migrate.{self.topic}"
        lines = [json.loads(record.value) for record in segments.records(self.kafka, name)]
        return {json.dumps(line["entry"]) for line in lines}

    def has_journaled(self, word):
        return any(word in entry for entry in self.journal())


def kill(process):
    """The request in the relay is lost with it."""
    process.kill()
    raise OSError


class History:
    """Two partitions of committed and aborted transactions and tombstones, partly compacted."""

    def __init__(self, kafka):
        self.kafka, self.secret = kafka, unique("secret")
        eager = {"segment.ms": "100", "min.cleanable.dirty.ratio": "0.01"}
        self.topic = kafka.create_topic(partitions=2, config={"cleanup.policy": "compact", **eager})
        self._time = int(time.time() * 1000) - 48 * HOUR
        config = {"bootstrap.servers": kafka.bootstrap, "compression.type": "lz4", **QUIET}
        self._producer = Producer({**config, "transactional.id": unique("writer")})
        self._producer.init_transactions(TIMEOUT)
        self._write(range(40))
        self._write(range(0, 40, 3))
        self._write(range(100, 110), commits=False)
        self._write(range(40, 50))
        eventually(self._is_compacted, "compaction", interval=0.2)
        # From here on, a comparison must not race with the cleaner.
        configure(kafka, self.topic, {"min.compaction.lag.ms": str(1000 * HOUR)})
        self._write(range(5, 15), deletes=True)
        self._write(range(110, 120), commits=False)
        self._write(range(10, 30))
        self._write(range(120, 124), commits=False)
        self.records = by_partition(kafka.consume(self.topic))

        half = [records[len(records) // 2].offset() for records in self.records]
        on_markers = [records[-1].offset() + 1 for records in self.records]
        starts = {
            "half": half,
            "first": [0, 0],
            "markers": on_markers,
            "end": ends(kafka, self.topic),
        }
        self.groups = {unique(name): offsets for name, offsets in starts.items()}
        for group, offsets in self.groups.items():
            commit(kafka, group, self.topic, offsets)

    def _write(self, numbers, commits=True, deletes=False):
        self._producer.begin_transaction()
        self._time += HOUR
        for n in numbers:
            value = None if deletes else json.dumps({"card": f"{self.secret}-{n}", "n": n})
            headers = [("a", b"1"), ("empty", b""), ("a", b"2"), ("null", None)][: n % 5]
            record = {"partition": n % 2, "timestamp": self._time - n, "headers": headers}
            self._producer.produce(self.topic, value, f"{self.secret}-key-{n}", **record)
        self._producer.flush(TIMEOUT)
        end = self._producer.commit_transaction if commits else self._producer.abort_transaction
        end(TIMEOUT)

    def _is_compacted(self):
        """A marker has the broker's time, so only a later one rolls its segment."""
        self._write([50, 51])
        stored = {(it.partition, it.offset) for it in segments.records(self.kafka, self.topic)}
        return not stored & {(0, 0), (1, 1)}

    def assert_is_in(self, topic, via):
        """Also for a reader that would see aborted records, and for each group from where it is."""
        copies = by_partition(self.kafka.consume(topic, via=via, config=UNCOMMITTED))
        assert [contents(it) for it in copies] == [contents(it) for it in self.records]
        for group, before in self.groups.items():
            for partition, now in enumerate(committed(self.kafka, group, topic, 2)):
                due = [it for it in self.records[partition] if it.offset() >= before[partition]]
                rest = [it for it in copies[partition] if it.offset() >= now.offset]
                assert contents(rest) == contents(due), group
                assert (
                    copies[partition][0].offset()
                    <= now.offset
                    <= copies[partition][-1].offset() + 1
                )
                assert now.metadata == "the application's own"


def by_partition(records):
    return [[it for it in records if it.partition() == partition] for partition in (0, 1)]


def contents(records):
    return [(it.key(), it.value(), it.headers(), it.timestamp()[1]) for it in records]


def offsets(kafka, topic, spec):
    count = len(kafka.leaders(topic))
    asked = {TopicPartition(topic, partition): spec for partition in range(count)}

    def answered():
        answers = kafka.admin.list_offsets(asked)
        # A new topic's leader serves a moment after it is named.
        assert not any(it.exception(TIMEOUT) for it in answers.values())
        return [answers[partition].result().offset for partition in asked]

    return eventually(answered, "offsets", interval=0.05) if asked else []


def starts(kafka, topic):
    return offsets(kafka, topic, OffsetSpec.earliest())


def ends(kafka, topic):
    return offsets(kafka, topic, OffsetSpec.latest())


def commit(kafka, group, topic, positions):
    listed = [TopicPartition(topic, *it, "the application's own") for it in enumerate(positions)]
    request = ConsumerGroupTopicPartitions(group, listed)
    kafka.admin.alter_consumer_group_offsets([request])[group].result(TIMEOUT)


def commit_one(kafka, topic, age):
    """A transaction of one record, whose time is `age` milliseconds ago."""
    end = ends(kafka, topic)[0]
    config = {"bootstrap.servers": kafka.bootstrap, "transactional.id": unique("writer")}
    writer = Producer(config | QUIET)
    writer.init_transactions(TIMEOUT)
    writer.begin_transaction()
    writer.produce(topic, cards(1)[0], timestamp=int(time.time() * 1000) - age)
    writer.commit_transaction(TIMEOUT)
    eventually(lambda: ends(kafka, topic) == [end + 2], "the marker", interval=0.05)


def delete_before(kafka, topic, offset):
    cut = TopicPartition(topic, 0, offset)
    kafka.admin.delete_records([cut])[cut].result(TIMEOUT)


def committed(kafka, group, topic, partitions=1):
    listed = [TopicPartition(topic, partition) for partition in range(partitions)]
    answer = kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(group, listed)])
    return sorted(answer[group].result(TIMEOUT).topic_partitions, key=lambda it: it.partition)


def settings(kafka, topic):
    """Those set on the topic itself."""
    [answer] = kafka.admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: it.value for name, it in answer.result(TIMEOUT).items() if it.source == 1}


def configure(kafka, topic, values):
    operation = {"incremental_operation": AlterConfigOpType.SET}
    entries = [ConfigEntry(name, value, **operation) for name, value in values.items()]
    changed = ConfigResource("topic", topic, incremental_configs=entries)
    kafka.admin.incremental_alter_configs([changed])[changed].result(TIMEOUT)
    eventually(lambda: values.items() <= settings(kafka, topic).items(), "settings", interval=0.05)


def member(kafka, group, topic, protocol="classic"):
    """A consumer that has joined its group, and commits nothing."""
    config = {"group.id": group, "group.protocol": protocol, "enable.auto.commit": False}
    consumer = Consumer({"bootstrap.servers": kafka.bootstrap, **config, **QUIET})
    consumer.subscribe([topic])
    eventually(lambda: consumer.poll(0.1) is None and consumer.assignment(), "a member", interval=0)
    return consumer


def cards(count, secret="4111-1111"):
    return [json.dumps({"card": f"{secret}-{n}"}).encode() for n in range(count)]


def values(kafka, topic, via=None):
    return [it.value() for it in kafka.consume(topic, via=via, config=UNCOMMITTED)]


def assert_off_the_disks(kafka, secret, topic):
    def is_gone():
        segments.assert_absent(kafka, secret, written=[topic])
        return True

    eventually(is_gone, "the plaintext to leave the disks", timeout=30)
