"""Apache Kafka in KRaft mode, and a reader and writer that go straight to it."""

import json
import time
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Self

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.admin._metadata import ClusterMetadata
from confluent_kafka.cimpl import NewTopic

from .process import Command, Process, eventually, free_port, unique
from .settings import CACHE, JAVA, classpath

CLASS_ARCHIVE = CACHE / "kafka/broker.jsa"
QUIET: dict[str, Any] = {"log_level": 0}
TIMEOUT = 120


class Kafka:
    """Brokers numbered from 1. The first `brokers` are the controllers too.

    Each has a PLAINTEXT listener on loopback, and one more for each entry of `listeners`, which
    maps a name to a security protocol. `scram` maps users to passwords.
    """

    def __init__(
        self,
        folder: Path,
        brokers: int = 1,
        listeners: Mapping[str, str] | None = None,
        config: Mapping[str, object] | None = None,
        scram: Mapping[str, str] | None = None,
    ) -> None:
        self.folder = folder
        self.java_options = [f"-XX:SharedArchiveFile={CLASS_ARCHIVE}", "-Xmx768m"]
        self.jar_folders = ["kafka"]
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._config = dict(config or {})
        self._scram = dict(scram or {})
        self._voters = range(1, brokers + 1)
        self._processes: dict[int, Process] = {}
        self._admin: AdminClient | None = None
        folder.mkdir(parents=True, exist_ok=True)
        self.ids = list(self._voters)

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def bootstrap(self) -> str:
        """The first broker's plaintext address."""
        return self.address()

    @property
    def bootstrap_all(self) -> str:
        return ",".join(self.address(broker=broker) for broker in self.ids)

    def address(self, listener: str = "PLAINTEXT", broker: int = 1) -> str:
        return f"127.0.0.1:{self.port(listener, broker)}"

    def port(self, listener: str, broker: int) -> int:
        saved = self.folder / f"{broker}.{listener}.port"
        if not saved.exists():
            saved.write_text(str(free_port()))
        return int(saved.read_text())

    def start(self, *brokers: int) -> None:
        """Starts these brokers, or all, unless they run already; returns once they serve."""
        chosen = brokers or self.ids
        for broker in chosen:
            if self._process(broker).pid is None:
                settings = self._settings(broker)
                text = "".join(f"{name}={value}\n" for name, value in settings.items())
                (self.folder / f"{broker}.properties").write_text(text)
                self._process(broker).start()
        for broker in chosen:
            self._process(broker).wait_for_port(self.port("PLAINTEXT", broker))

        def serving() -> bool:
            for broker in chosen:
                self._process(broker).require_running()
            try:
                return set(chosen) <= set(self.admin.list_topics(timeout=5).brokers)
            except KafkaException:
                return False

        eventually(serving, f"brokers to serve (see {self.folder})", timeout=300)

    def kill(self, broker: int) -> None:
        self._process(broker).kill()

    def shut_down(self, broker: int) -> None:
        """Stops a broker cleanly, so that it hands its partitions over first."""
        self._process(broker).stop()

    def add_broker(self) -> int:
        self.ids.append(len(self.ids) + 1)
        self._admin = None
        self.start(self.ids[-1])
        return self.ids[-1]

    def stop(self) -> None:
        self._admin = None
        for broker in self.ids:
            self.kill(broker)

    @property
    def admin(self) -> AdminClient:
        if self._admin is None:
            self._admin = AdminClient({"bootstrap.servers": self.bootstrap_all, **QUIET})
        return self._admin

    def create_topic(
        self,
        name: str | None = None,
        partitions: int = 1,
        replicas: int = 1,
        config: Mapping[str, str] | None = None,
    ) -> str:
        """Returns the name, a new one by default, once every partition has a leader."""
        name = name or unique("topic")
        topic = NewTopic(name, partitions, replicas, config=dict(config or {}))
        try:
            self.admin.create_topics([topic], request_timeout=TIMEOUT)[name].result()
        except KafkaException as error:
            if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
                raise
        eventually(lambda: min(self.leaders(name), default=-1) > 0, f"{name}'s leaders", 60, 0.1)
        # A broker names itself as the leader a moment before it serves as one.
        self.consume(name)
        return name

    def delete_topics(self, *names: str) -> None:
        """Deletes those that exist, and waits until they are gone."""
        for name in filter(self.leaders, names):
            self.admin.delete_topics([name], request_timeout=TIMEOUT)[name].result()
        eventually(lambda: not any(map(self.leaders, names)), "topics to go")

    def metadata(self) -> ClusterMetadata:
        """Asks again, since librdkafka waits out its timeout on a broker that has just died."""

        def answer() -> ClusterMetadata:
            try:
                return self.admin.list_topics(timeout=5)
            except KafkaException as error:
                raise AssertionError("no broker answered") from error

        return eventually(answer, "the cluster's metadata", TIMEOUT)

    def leaders(self, topic: str) -> list[int]:
        """Each partition's leader, or -1."""
        partitions = self.metadata().topics.get(topic)
        return [p.leader for _, p in sorted(partitions.partitions.items())] if partitions else []

    def produce(
        self,
        topic: str,
        values: Iterable[bytes | str | None],
        via: str | None = None,
        config: Mapping[str, Any] | None = None,
        **record: Any,
    ) -> list[Message]:
        """Sends to the brokers, or `via` a proxy. Returns delivery reports, failed ones too."""
        producer = Producer({"bootstrap.servers": via or self.bootstrap_all, **(config or {})})
        reports: list[Message] = []
        for value in values:
            producer.produce(topic, value, on_delivery=lambda _, m: reports.append(m), **record)
        if unsent := producer.flush(TIMEOUT):
            raise TimeoutError(f"{unsent} records to {topic} got no answer")
        return reports

    def consume(
        self,
        topic: str,
        count: int | None = None,
        via: str | None = None,
        config: Mapping[str, Any] | None = None,
        timeout: float = TIMEOUT,
    ) -> list[Message]:
        """Reads from the start, with no group: `count` records, or by default all there are."""
        settings = {"group.id": "unused", "enable.auto.commit": False, "enable.partition.eof": True}
        address = {"bootstrap.servers": via or self.bootstrap_all, "fetch.wait.max.ms": 100}
        consumer = Consumer({**address, **settings, **(config or {})})
        deadline = time.monotonic() + timeout
        records: list[Message] = []
        try:
            unread = set(range(len(eventually(lambda: self.leaders(topic), topic, timeout))))
            consumer.assign([TopicPartition(topic, partition, -2) for partition in unread])
            while unread if count is None else len(records) < count:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"read only {len(records)} records of {topic}")
                if (message := consumer.poll(0.5)) is None:
                    continue
                if (error := message.error()) is None:
                    records.append(message)
                elif error.code() == KafkaError._PARTITION_EOF:
                    unread.discard(message.partition() or 0)
                else:
                    raise KafkaException(error)
        finally:
            consumer.close()
        return records

    def events(self, topic: str) -> list[Any]:
        """Every record of a topic, parsed as JSON."""
        return [json.loads(record.value() or b"") for record in self.consume(topic)]

    def segments(self, topic: str | None = None) -> list[Path]:
        """The log segment files of one topic, or all, on every broker."""
        return sorted(self.folder.glob(f"data-*/{topic or '*'}-[0-9]*/*.log"))

    def _wrap(self, command: Command) -> Command:
        return command

    def _endpoints(self, listener: str, broker: int) -> tuple[str, str]:
        """The address that a listener binds, and the one it advertises."""
        return self.address(listener, broker), self.address(listener, broker)

    def _process(self, broker: int) -> Process:
        if broker not in self._processes:
            users = [
                f"--add-scram=SCRAM-SHA-{bits}=[name={user},password={password}]"
                for user, password in self._scram.items()
                for bits in (256, 512)
            ]
            java = [*JAVA, *self.java_options, "-cp", classpath(*self.jar_folders), "Broker"]
            properties = str(self.folder / f"{broker}.properties")
            command = [*java, properties, "--cluster-id=dG9waWN2ZWlsLWxhYi0wMQ", *users]
            self._processes[broker] = Process(self._wrap(command), self.folder / f"{broker}.log")
        return self._processes[broker]

    def _settings(self, broker: int) -> dict[str, object]:
        votes = broker in self._voters
        names = [name for name in self._protocols if votes or name != "CONTROLLER"]
        replicas = min(len(self._voters), 3)
        quorum = min(replicas, 2)
        return {
            "node.id": broker,
            "process.roles": "broker,controller" if votes else "broker",
            "controller.quorum.voters": ",".join(
                f"{voter}@{self.address('CONTROLLER', voter)}" for voter in self._voters
            ),
            "controller.listener.names": "CONTROLLER",
            "inter.broker.listener.name": "PLAINTEXT",
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "listeners": ",".join(f"{n}://{self._endpoints(n, broker)[0]}" for n in names),
            "advertised.listeners": ",".join(
                f"{n}://{self._endpoints(n, broker)[1]}" for n in names
            ),
            "log.dirs": self.folder / f"data-{broker}",
            "offsets.topic.num.partitions": 1,
            "offsets.topic.replication.factor": replicas,
            "transaction.state.log.num.partitions": 1,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": quorum,
            "share.coordinator.state.topic.num.partitions": 1,
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": quorum,
            "group.initial.rebalance.delay.ms": 0,
            "log.cleaner.backoff.ms": 1000,
            "log.cleaner.dedupe.buffer.size": 8 << 20,
            "num.network.threads": 1,
            "num.io.threads": 2,
            # A busy machine must not look like a failed node.
            "controller.quorum.fetch.timeout.ms": 6000,
            "controller.quorum.election.timeout.ms": 2000,
            "controller.quorum.request.timeout.ms": 6000,
            "initial.broker.registration.timeout.ms": 300000,
            **self._config,
        }
