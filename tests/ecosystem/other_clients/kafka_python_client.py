"""kafka-python at its defaults. test_clients.py describes the arguments."""

import json
import sys

from kafka import KafkaConsumer, KafkaProducer


def send(producer, topic, records):
    sent = [
        producer.send(
            topic,
            key=record["key"].encode(),
            value=record["value"] and json.dumps(record["value"]).encode(),
            headers=[(name, text.encode()) for name, text in record["headers"].items()],
        )
        for record in records
    ]
    for future in sent:
        future.get()


def new_producer(bootstrap, codec, **config):
    codec = None if codec == "none" else codec
    return KafkaProducer(bootstrap_servers=bootstrap, compression_type=codec, **config)


def produce(bootstrap, topic, codec):
    with new_producer(bootstrap, codec) as producer:
        for records in json.load(sys.stdin):
            send(producer, topic, records)


def transact(bootstrap, topic, codec):
    with new_producer(bootstrap, codec, transactional_id=topic) as producer:
        producer.init_transactions()
        for index, records in enumerate(json.load(sys.stdin)):
            producer.begin_transaction()
            send(producer, topic, records)
            producer.abort_transaction() if index % 2 else producer.commit_transaction()


def consume(bootstrap, topic):
    config = {"auto_offset_reset": "earliest", "isolation_level": "read_committed"}
    for it in KafkaConsumer(topic, bootstrap_servers=bootstrap, group_id=topic, **config):
        record = {
            "key": it.key and it.key.decode(),
            "value": it.value and json.loads(it.value),
            "headers": {name: value.decode() for name, value in it.headers},
        }
        print(">", json.dumps(record), flush=True)


if __name__ == "__main__":
    {"produce": produce, "transact": transact, "consume": consume}[sys.argv[1]](*sys.argv[2:])
