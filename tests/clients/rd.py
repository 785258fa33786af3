import time
from collections.abc import Sequence

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from .interface import PATIENCE, Config


class Librdkafka:
    def produce(self, topic: str, values: Sequence[str], config: Config) -> None:
        _send(Producer(dict(config)), topic, values)

    def transact(self, topic: str, values: Sequence[str], size: int, config: Config) -> None:
        producer = Producer(dict(config))
        producer.init_transactions(PATIENCE)
        for number, first in enumerate(range(0, len(values), size)):
            producer.begin_transaction()
            _send(producer, topic, values[first : first + size])
            (producer.abort_transaction if number % 2 else producer.commit_transaction)(PATIENCE)

    def consume(self, topic: str, count: int, config: Config) -> list[str]:
        consumer = Consumer({"auto.offset.reset": "earliest", "fetch.wait.max.ms": 50, **config})
        deadline = time.monotonic() + PATIENCE
        values: list[str] = []
        try:
            consumer.subscribe([topic])
            while len(values) < count:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"read {len(values)} of {count} records")
                if (message := consumer.poll(0.2)) is None:
                    continue
                if message.error():
                    raise KafkaException(message.error())
                values.append((message.value() or b"").decode())
        finally:
            # Closing commits.
            consumer.close()
        return values


def _send(producer: Producer, topic: str, values: Sequence[str]) -> None:
    outcomes: list[KafkaError | None] = []
    for value in values:
        producer.produce(topic, value, on_delivery=lambda error, _: outcomes.append(error))
    if unsent := producer.flush(PATIENCE):
        raise TimeoutError(f"{unsent} records got no answer")
    if error := next((error for error in outcomes if error is not None), None):
        raise KafkaException(error)
