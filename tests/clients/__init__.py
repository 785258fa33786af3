"""Other people's Kafka clients behind one interface, so that one test runs on them all."""

from .aio import Aiokafka
from .interface import Client, Config
from .rd import Librdkafka
from .runner import Runner
from .streams import StreamsApplication

__all__ = ["Aiokafka", "Client", "Config", "Librdkafka", "Runner", "StreamsApplication"]
