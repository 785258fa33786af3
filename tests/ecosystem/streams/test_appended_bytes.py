"""Rules on keys and values to which Streams has appended bytes."""

import json
import struct

import pytest
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pool, message_factory, text_format
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from harness import eventually, segments, unique
from harness.process import CommandError

from .shop import EPOCH_MS

MANIFEST = """
apiVersion: topicveil.dev/v1alpha1
kind: EncryptionKey
metadata: {name: ids}
spec: {deterministic: true}
---
topics: ["orders*"]
rules: [{%s, action: encrypt, encrypt: {key: ids}}]
"""
GRANT = """---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: joiner}
spec:
  grants: [{serviceAccounts: [shop/joiner], keys: [default, ids], streamsApplications: [orders]}]
"""
AVRO = {"type": "record", "name": "Customer", "fields": [{"name": "email", "type": "string"}]}
JSON_SCHEMA = {"title": "Customer", "type": "object", "properties": {"email": {"type": "string"}}}
PROTO = """name: "customer.proto" syntax: "proto3"
    message_type {
      name: "Customer" field {name: "email" number: 1 label: LABEL_OPTIONAL type: TYPE_STRING}
    }"""


def codec(name, registry, where):
    """Functions from an address to bytes and back. Those with a schema are Confluent's."""
    client = registry.client()
    if name == "string":
        return str.encode, bytes.decode
    if name == "json":
        return lambda it: json.dumps({"email": it}).encode(), lambda it: json.loads(it)["email"]
    if name == "protobuf":
        pool = descriptor_pool.DescriptorPool()
        pool.Add(text_format.Parse(PROTO, FileDescriptorProto()))
        customer = message_factory.GetMessageClass(pool.FindMessageTypeByName("Customer"))
        write, read = ProtobufSerializer(customer, client), ProtobufDeserializer(customer)
        return lambda it: write(customer(email=it), where), lambda it: read(it, where).email
    if name == "avro":
        write, read = AvroSerializer(client, json.dumps(AVRO)), AvroDeserializer(client)
    else:
        write = JSONSerializer(json.dumps(JSON_SCHEMA), client)
        read = JSONDeserializer(None, schema_registry_client=client)
    return lambda it: write({"email": it}, where), lambda it: read(it, where)["email"]


@pytest.mark.parametrize(
    ("name", "match"),
    [
        ("avro", "field: email"),
        ("protobuf", "field: email"),
        ("json schema", "field: email"),
        ("json", "field: email"),
        ("string", "type: always"),
        ("string", "type: detect"),
        ("string", "type: pattern-match, regex: '[a-z0-9-]+@example[.]com'"),
    ],
)
def test_windowed_keys_are_protected_and_keep_their_bounds(kafka, registry, open_shop, name, match):
    shop = open_shop(MANIFEST % f"in: key, {match}", registry=registry.url)
    visits, *outputs = shop.create_topics("visits", "time", "session", "bounds")
    write, read = codec(name, registry, SerializationContext(visits, "key"))
    email = f"{unique('ann')}@example.com"
    for second in (11, 14):
        record = {"key": write(email), "timestamp": EPOCH_MS + second * 1000}
        assert kafka.produce(visits, ["visit"], shop.proxy.bootstrap, **record)[0].error() is None

    start, first, last, end = (EPOCH_MS + second * 1000 for second in (10, 11, 14, 20))
    expected = {(email, f"time {start} {end} 2"), (email, f"session {first} {last} 2")}
    with shop.application("WindowKeys") as application:
        application.until(
            lambda: (
                expected <= {(read(it.key()), it.value().decode()) for it in shop.read("bounds")}
            )
        )

    segments.assert_absent(kafka, email, written=outputs + shop.internal_topics())
    assert shop.metric("topicveil_unread_records_total") == 0
    for topic, bounds in (outputs[0], [start]), (outputs[1], [last, first]):
        key, suffix = shop.stored([topic])[-1].key, struct.pack(f">{len(bounds)}q", *bounds)
        assert key.endswith(suffix) and read(key.removesuffix(suffix)).startswith("tv1:")


def update_a_customer(kafka, registry, shop, name):
    """Gives the addresses as the regrouped table should see them, and a way to read them."""
    customers, _ = shop.create_topics("customers", "changes")
    write, read = codec(name, registry, SerializationContext(customers, "value"))
    old, new = (f"{unique(it)}@example.com" for it in ("old", "new"))
    kafka.produce(customers, [write(old), write(new), None], shop.proxy.bootstrap, key="7")
    return [old, new, new], lambda: [read(it.value()) for it in shop.read("changes")]


@pytest.mark.parametrize("name", ["avro", "protobuf", "json"])
def test_a_regrouped_table_is_refused_until_its_grant_names_it(kafka, registry, open_shop, name):
    shop = open_shop(MANIFEST % "field: email", registry=registry.url)
    emails, changes = update_a_customer(kafka, registry, shop, name)
    with shop.application("Regroup") as application, pytest.raises(CommandError) as failure:
        application.until(changes)
    assert "InvalidRecordException" in str(failure.value)
    assert "streamsApplications" in str(failure.value).partition("\n")[0]

    shop.apply(MANIFEST % "field: email" + GRANT)
    eventually(lambda: is_covered(kafka, shop), "the grant to apply")
    with shop.application("Regroup") as application:
        application.until(lambda: changes() == emails)
    segments.assert_absent(kafka, *emails, written=shop.internal_topics())


def is_covered(kafka, shop):
    probe = kafka.create_topic(f"{shop.name}-probe-changelog")
    return kafka.produce(probe, ["no fields"], shop.proxy.bootstrap)[0].error() is None


@pytest.mark.parametrize("scope", ['topics: ["orders*"]', ""])
def test_a_regrouped_table_that_may_pass_is_counted_as_unread(kafka, registry, open_shop, scope):
    rules = f"{scope}\nonUnreadable: report\nrules: [{{field: email, action: encrypt}}]"
    shop = open_shop(rules, registry=registry.url)
    emails, changes = update_a_customer(kafka, registry, shop, "avro")
    with shop.application("Regroup") as application:
        application.until(lambda: changes() == emails)

    repartition = f'topic="{shop.name}-regrouped-repartition"'
    assert shop.metric("topicveil_unread_records_total", repartition, "produce") == len(emails)
