"""What one topic or consumer does leaves the others of its proxy protected."""

import json
import random
import uuid

import pytest
from confluent_kafka.schema_registry import Schema

from clients.raw import Connection, batch
from harness import Registry, unique
from harness.control import resource

RULES = resource("PiiRule", "r", rules=[{"field": "ssn", "action": "mask"}])
SSN = b"111-22-1212"
PERSON = {"type": "record", "name": "P", "fields": [{"name": "ssn", "type": "string"}]}


def test_look_alikes_of_guids_leave_other_topics_their_wait_for_a_lagging_replica(
    kafka, start_proxy, tmp_path
):
    blobs, people, numbers = kafka.create_topic(), kafka.create_topic(), random.Random(1)
    with Registry(tmp_path / "registry", options=["--lag=0.8"]) as registry:
        proxy = start_proxy(json.dumps(RULES), kafka.bootstrap, registry=registry.url)
        client = registry.client()
        with Connection(proxy.bootstrap) as raw:
            look_alikes = [b"\1" + numbers.randbytes(40) for _ in range(10)]
            assert raw.produce(blobs, batch(look_alikes)).error == 0
            schema = Schema(json.dumps(PERSON), "AVRO")
            guid = client.register_schema_full_response(f"{people}-value", schema).guid
            prefix = b"\1" + uuid.UUID(guid).bytes
            assert raw.produce(people, batch([prefix + bytes([2 * len(SSN)]) + SSN])).error == 0
    assert [record.value() for record in kafka.consume(people)] == [prefix + b"\0"]


@pytest.mark.parametrize(
    ("client_id", "is_covered"), [("listener", True), ("eu-StreamThread-1-consumer", False)]
)
def test_only_a_streams_application_takes_a_topic_from_one_with_a_shorter_id(
    kafka, start_proxy, clients, client_id, is_covered
):
    application, source = unique("orders"), kafka.create_topic()
    topic = kafka.create_topic(f"{application}-eu-totals-changelog")
    grant = {"serviceAccounts": ["shop/app"], "keys": ["k"], "streamsApplications": [application]}
    manifests = [RULES, resource("AccessPolicy", "a", topics=[source], grants=[grant])]
    proxy = start_proxy(
        "\n---\n".join(map(json.dumps, manifests)), kafka.bootstrap, "--workload", "shop/app"
    )
    kafka.produce(source, [b"{}"])
    group = {"group.id": f"{application}-eu", "client.id": client_id}
    clients("librdkafka").consume(source, 1, {"bootstrap.servers": proxy.bootstrap, **group})

    kafka.produce(topic, [SSN], proxy.bootstrap)
    assert (SSN not in kafka.consume(topic)[0].value()) == is_covered
    assert kafka.consume(topic, via=proxy.bootstrap)[0].value() == SSN
