"""Records the classes a broker loads, so that later brokers map them instead of parsing jars."""

import tempfile
from pathlib import Path

from .kafka import CLASS_ARCHIVE, Kafka


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        kafka = Kafka(Path(folder))
        kafka.java_options = [f"-XX:ArchiveClassesAtExit={CLASS_ARCHIVE}"]
        with kafka:
            topic = kafka.create_topic()
            kafka.produce(topic, ["record"])
            kafka.consume(topic)
            kafka.shut_down(1)


if __name__ == "__main__":
    main()
