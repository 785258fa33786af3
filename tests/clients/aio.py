import asyncio
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer

from .interface import PATIENCE, Config

T = TypeVar("T")


class Aiokafka:
    def produce(self, topic: str, values: Sequence[str], config: Config) -> None:
        async def produce() -> None:
            async with AIOKafkaProducer(**_options(config)) as producer:
                await _send(producer, topic, values)

        _finish(produce())

    def transact(self, topic: str, values: Sequence[str], size: int, config: Config) -> None:
        async def transact() -> None:
            async with AIOKafkaProducer(**_options(config)) as producer:
                for number, first in enumerate(range(0, len(values), size)):
                    await producer.begin_transaction()
                    await _send(producer, topic, values[first : first + size])
                    end = producer.abort_transaction if number % 2 else producer.commit_transaction
                    await end()

        _finish(transact())

    def consume(self, topic: str, count: int, config: Config) -> list[str]:
        async def consume() -> list[str]:
            options = {"auto_offset_reset": "earliest", "fetch_max_wait_ms": 50, **_options(config)}
            async with AIOKafkaConsumer(topic, **options) as consumer:
                values = [(await consumer.getone()).value.decode() for _ in range(count)]
                await consumer.commit()
                return values

        return _finish(consume())


def _finish(work: Coroutine[None, None, T]) -> T:
    return asyncio.run(asyncio.wait_for(work, PATIENCE))


def _options(config: Config) -> dict[str, Any]:
    typed = {"none": None, "0": 0, "1": 1}
    return {name.replace(".", "_"): typed.get(value, value) for name, value in config.items()}


async def _send(producer: Any, topic: str, values: Sequence[str]) -> None:
    await asyncio.gather(*[await producer.send(topic, value.encode()) for value in values])
