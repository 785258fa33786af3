"""The proxy against a real registry: Apicurio, through Confluent's API and through its own."""

import io
import json

import fastavro
import pytest
from confluent_kafka import KafkaError
from confluent_kafka.schema_registry import SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from harness import eventually, unique
from harness.apicurio import Apicurio
from harness.registry import connection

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
    with Apicurio.running(tmp_path_factory.mktemp("apicurio")) as server:
        yield server


def test_a_record_in_confluent_framing_is_masked(kafka, start_proxy, apicurio):
    url = apicurio.confluent_url
    proxy = start_proxy(RULE, kafka.bootstrap, registry=url)
    topic = kafka.create_topic()
    client, where = SchemaRegistryClient({"url": url}), SerializationContext(topic, "value")
    value = AvroSerializer(client, json.dumps(order(CARD)))({"card": {"number": NUMBER}}, where)
    kafka.produce(topic, [value], via=proxy.bootstrap)
    (stored,) = kafka.consume(topic)
    assert is_masked(AvroDeserializer(client)(stored.value(), where))


def test_a_global_id_in_a_prefix_or_header_is_followed_to_its_references(
    kafka, start_proxy, apicurio
):
    apicurio.create("card", CARD, group="shop")
    reference = {"groupId": "shop", "artifactId": "card", "version": "1", "name": "Card"}
    created = apicurio.create("order", order("Card"), [reference], group="shop")
    global_id = created["globalId"].to_bytes(8)
    proxy = start_proxy(RULE + connection(kafka, apicurio.url, "apicurio2"), None)
    topic = kafka.create_topic()
    body = io.BytesIO()
    fastavro.schemaless_writer(body, order(CARD), {"card": {"number": NUMBER}})

    kafka.produce(topic, [b"\0" + global_id + body.getvalue()], via=proxy.bootstrap)
    headers = [("apicurio.value.globalId", global_id)]
    kafka.produce(topic, [body.getvalue()], via=proxy.bootstrap, headers=headers)

    prefixed, bare = (record.value() for record in kafka.consume(topic))
    assert prefixed == b"\0" + global_id + bare
    assert is_masked(fastavro.schemaless_reader(io.BytesIO(bare), order(CARD)))


def crossed_ids(apicurio, name):
    """An Order under its global ID, which is also the content ID of a schema of that layout."""
    filler = {"type": "fixed", "name": unique("F").replace("-", ""), "size": 1}
    apicurio.create(unique("filler"), filler)
    apicurio.create(unique("filler"), filler)
    number = apicurio.create(name, {**order(CARD), "doc": unique("order")})["globalId"]
    harmless = {"type": "record", "name": "Log", "fields": [{"name": "line", "type": "string"}]}
    while apicurio.create(unique("log"), {**harmless, "doc": unique("log")})["contentId"] < number:
        pass
    body = io.BytesIO()
    fastavro.schemaless_writer(body, order(CARD), {"card": {"number": NUMBER}})
    return b"\0" + number.to_bytes(4) + body.getvalue()


@pytest.mark.parametrize(
    ("framing", "artifact"), [("apicurio3", "{}-value"), ("apicurioGlobalId", "{}.Order")]
)
def test_a_global_id_in_four_bytes_is_read_under_its_own_schema(
    kafka, start_proxy, apicurio, framing, artifact
):
    topic = kafka.create_topic()
    value = crossed_ids(apicurio, artifact.format(topic))
    proxy = start_proxy(RULE + connection(kafka, apicurio.url, framing), None)
    kafka.produce(topic, [value], via=proxy.bootstrap)
    (stored,) = kafka.consume(topic)
    assert is_masked(fastavro.schemaless_reader(io.BytesIO(stored.value()[5:]), order(CARD)))


def test_an_id_that_fits_two_schemas_equally_is_refused_with_the_cure(kafka, start_proxy, apicurio):
    topic = kafka.create_topic()
    value = crossed_ids(apicurio, f"{topic}.Order")
    proxy = start_proxy(RULE + connection(kafka, apicurio.url, "apicurio3"), None)
    (report,) = kafka.produce(topic, [value], via=proxy.bootstrap)
    assert report.error().code() == KafkaError.INVALID_RECORD and kafka.consume(topic) == []
    eventually(lambda: "apicurioGlobalId" in proxy.log(), "the cure")


def test_a_value_that_starts_like_a_guid_passes_where_there_are_none(kafka, start_proxy, apicurio):
    proxy = start_proxy(RULE, kafka.bootstrap, registry=apicurio.confluent_url)
    topic, value = kafka.create_topic(), b"\1" + bytes(range(40))
    kafka.produce(topic, [value], via=proxy.bootstrap)
    assert [record.value() for record in kafka.consume(topic)] == [value]
