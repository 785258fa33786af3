"""The proxy against a real registry: Apicurio, through Confluent's API and through its own."""

import io
import json
import urllib.request

import fastavro
import pytest
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from harness import Process, free_port
from harness.settings import CACHE, JAVA

CARD = {"type": "record", "name": "Card", "fields": [{"name": "number", "type": "string"}]}
RULE = """
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: cards}
spec:
  rules: [{record: Card, field: number, action: mask, mask: {keepLast: 4}}]
"""
NUMBER = "4111111111111234"


def order(card):
    return {"type": "record", "name": "Order", "fields": [{"name": "card", "type": card}]}


def is_masked(decoded):
    number = decoded["card"]["number"]
    return number.endswith("1234") and "4111" not in number


@pytest.fixture(scope="module")
def apicurio(tmp_path_factory):
    port = free_port()
    (jar,) = (CACHE / "apicurio").glob("*-runner.jar")
    listen = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    log = tmp_path_factory.mktemp("apicurio") / "apicurio.log"
    server = Process([*JAVA, *listen, "-jar", jar], log)
    server.start()
    try:
        server.wait_for_port(port)
        yield f"http://127.0.0.1:{port}/apis"
    finally:
        server.kill()


def test_a_record_in_confluent_framing_is_masked(kafka, start_proxy, apicurio):
    url = f"{apicurio}/ccompat/v6"
    proxy = start_proxy(RULE, kafka.bootstrap, registry=url)
    topic = kafka.create_topic()
    client, where = SchemaRegistryClient({"url": url}), SerializationContext(topic, "value")
    value = AvroSerializer(client, json.dumps(order(CARD)))({"card": {"number": NUMBER}}, where)
    kafka.produce(topic, [value], via=proxy.bootstrap)
    (stored,) = kafka.consume(topic)
    assert is_masked(AvroDeserializer(client)(stored.value(), where))


def create_artifact(url, name, schema, references):
    request = urllib.request.Request(
        f"{url}/groups/shop/artifacts",
        json.dumps({"content": json.dumps(schema), "references": references}).encode(),
        {
            "Content-Type": "application/create.extended+json",
            "X-Registry-ArtifactId": name,
            "X-Registry-ArtifactType": "AVRO",
        },
    )
    with urllib.request.urlopen(request) as response:
        return json.load(response)["globalId"]


def test_a_global_id_in_a_prefix_or_header_is_followed_to_its_references(
    kafka, start_proxy, apicurio
):
    url = f"{apicurio}/registry/v2"
    create_artifact(url, "card", CARD, [])
    reference = {"groupId": "shop", "artifactId": "card", "version": "1", "name": "Card"}
    global_id = create_artifact(url, "order", order("Card"), [reference]).to_bytes(8)
    connection = {
        "apiVersion": "topicveil.dev/v1alpha1",
        "kind": "KafkaConnection",
        "metadata": {"name": "default"},
        "spec": {
            "bootstrap": [kafka.bootstrap],
            "schemaRegistry": {"url": url, "framing": "apicurio2"},
        },
    }
    proxy = start_proxy(f"{RULE}---\n{json.dumps(connection)}\n", None)
    topic = kafka.create_topic()
    body = io.BytesIO()
    fastavro.schemaless_writer(body, order(CARD), {"card": {"number": NUMBER}})

    kafka.produce(topic, [b"\0" + global_id + body.getvalue()], via=proxy.bootstrap)
    headers = [("apicurio.value.globalId", global_id)]
    kafka.produce(topic, [body.getvalue()], via=proxy.bootstrap, headers=headers)

    prefixed, bare = (record.value() for record in kafka.consume(topic))
    assert prefixed == b"\0" + global_id + bare
    assert is_masked(fastavro.schemaless_reader(io.BytesIO(bare), order(CARD)))
