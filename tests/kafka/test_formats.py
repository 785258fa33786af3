"""Confluent's serializers write each format and framing, and read back what the proxy wrote."""

import copy
import importlib
import json
import sys

import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.json_format import MessageToDict, ParseDict
from grpc_tools import protoc

from harness import Proxy, eventually

RULES = """
rules:
  - {record: shop.Customer, field: cards.number, action: encrypt}
  - {record: shop.Customer, field: pin, action: encrypt, encrypt: {inHeader: true}}
  - {record: shop.Customer, field: scores, action: mask, mask: {int: 7}}
  - {record: shop.Customer, field: notes.*, type: detect, action: mask}
  - {record: shop.Customer, field: name, type: pattern-match, regex: Mallory, action: block}
  - {record: shop.Customer, field: name, type: proper-name-match}
  - {tag: PII, action: mask}
  - {in: headers, field: user, action: encrypt}
"""
CUSTOMER = {
    "name": "Terry",
    "pin": 1234,
    "ssn": "111-22-1212",
    "scores": [300, 70000],
    "notes": {"call": "write to ann@example.com"},
    "cards": [{"number": "4111111111111111"}, {"number": "5500005555555559"}],
}
MASKED = CUSTOMER | {"ssn": "", "scores": [7, 7], "notes": {"call": "write to [email]"}}
CARD = {"type": "record", "name": "Card", "fields": [{"name": "number", "type": "string"}]}
AVRO = {
    "type": "record",
    "name": "shop.Customer",
    "fields": [
        {"name": "name", "type": ["null", "string"]},
        {"name": "pin", "type": "int"},
        {"name": "ssn", "type": "string", "confluent:tags": ["PII"]},
        {"name": "scores", "type": {"type": "array", "items": "int"}},
        {"name": "notes", "type": {"type": "map", "values": "string"}},
        {"name": "cards", "type": {"type": "array", "items": CARD}},
    ],
}
JSON_SCHEMA = {
    "title": "shop.Customer",
    "type": "object",
    "properties": {
        "pin": {"type": "integer"},
        "ssn": {"type": "string", "confluent:tags": ["PII"]},
        "scores": {"type": "array", "items": {"type": "integer"}},
        "cards": {"type": "array", "items": {"$ref": "#/definitions/card"}},
    },
    "definitions": {"card": {"type": "object", "properties": {"number": {"type": "string"}}}},
}
PROTO_FILES = {
    "confluent/meta": """syntax = "proto3"; package confluent;
        import "google/protobuf/descriptor.proto";
        message Meta { string doc = 1; map<string, string> params = 2; repeated string tags = 3; }
        extend google.protobuf.FieldOptions { Meta field_meta = 1088; }""",
    "card": 'syntax = "proto2"; package shop; message Card { required string number = 1; }',
    "customer": """syntax = "proto3"; package shop;
        import "card.proto"; import "confluent/meta.proto";
        message First { int32 unused = 1; }
        message Customer {
          oneof who { string name = 1; int64 id = 7; }
          int32 pin = 2;
          string ssn = 3 [(confluent.field_meta).tags = "PII"];
          repeated int32 scores = 4;
          map<string, string> notes = 5;
          repeated Card cards = 6;
        }""",
}


@pytest.fixture(scope="module")
def customer_message(tmp_path_factory):
    folder = tmp_path_factory.mktemp("proto")
    (folder / "confluent").mkdir()
    for name, text in PROTO_FILES.items():
        (folder / f"{name}.proto").write_text(text)
    includes = [f"-I{folder}", f"-I{importlib.resources.files('grpc_tools') / '_proto'}"]
    assert (
        protoc.main(["", *includes, f"--python_out={folder}", "card.proto", "customer.proto"]) == 0
    )
    generated = folder / "customer_pb2.py"
    ours, theirs = "from confluent import", "from confluent_kafka.schema_registry.confluent import"
    generated.write_text(generated.read_text().replace(ours, theirs))
    sys.path.append(str(folder))
    return importlib.import_module("customer_pb2").Customer


@pytest.fixture(scope="module")
def proxy(kafka, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with Proxy(folder, RULES, kafka.bootstrap, registry=registry.url) as proxy:
        yield proxy


@pytest.fixture
def codec(registry, customer_message):
    """codec(format, framing) gives Confluent's serializer and deserializer, over dictionaries."""

    def make(name, framing="prefix", schema=None):
        client = registry.client()
        conf = {"schema.id.serializer": header_schema_id_serializer} if framing == "header" else {}
        if name == "avro":
            writer = AvroSerializer(client, json.dumps(schema or AVRO), conf=conf)
            return writer, AvroDeserializer(client)
        if name == "json":
            writer = JSONSerializer(json.dumps(schema or JSON_SCHEMA), client, conf=conf)
            return writer, JSONDeserializer(None, schema_registry_client=client)
        writer = ProtobufSerializer(customer_message, client, conf=conf)
        reader = ProtobufDeserializer(customer_message, schema_registry_client=client)
        return (
            lambda fields, where: writer(ParseDict(fields, customer_message()), where),
            lambda data, where: MessageToDict(reader(data, where), True),
        )

    return make


def send(kafka, proxy, topic, write, fields):
    where = SerializationContext(topic, "value", [("user", b"ann")])
    value = write(copy.deepcopy(fields), where)
    return kafka.produce(topic, [value], proxy.bootstrap, headers=where.headers)[0].error()


def receive(kafka, topic, read, via=None):
    [record] = kafka.consume(topic, via=via)
    where = SerializationContext(topic, "value", record.headers())
    return read(record.value(), where), dict(record.headers())


@pytest.mark.parametrize("framing", ["prefix", "header"])
@pytest.mark.parametrize("name", ["avro", "json", "protobuf"])
def test_every_action_works_in_every_format(kafka, proxy, codec, name, framing):
    topic, (write, read) = kafka.create_topic(), codec(name, framing)

    assert send(kafka, proxy, topic, write, CUSTOMER) is None
    assert send(kafka, proxy, topic, write, CUSTOMER | {"name": "Mallory"}).code() == 87

    stored, headers = receive(kafka, topic, read)
    assert [card["number"][:4] for card in stored["cards"]] == ["tv1:", "tv1:"]
    assert stored | {"cards": MASKED["cards"]} == MASKED | {"pin": 0}
    assert headers["user"].startswith(b"tv1:") and headers["topicveil:/pin"].startswith(b"tv1")

    opened, headers = receive(kafka, topic, read, proxy.bootstrap)
    assert (opened, headers["user"]) == (MASKED, b"ann") and "topicveil:/pin" not in headers
    eventually(lambda: any(e["topic"] == topic and "proper name" in str(e) for e in proxy.events()))


@pytest.mark.parametrize("name", ["avro", "json"])
def test_both_rows_of_a_debezium_envelope_are_protected(kafka, proxy, codec, name):
    rows = [("before", ["null", AVRO]), ("after", ["null", "shop.Customer"]), ("op", "string")]
    fields = [{"name": field, "type": kind} for field, kind in rows]
    row = {"oneOf": [{"type": "null"}, JSON_SCHEMA]}
    schema = {
        "avro": {"type": "record", "name": "db.Envelope", "fields": fields},
        "json": {
            "title": "db.Envelope",
            "properties": {"before": row, "after": row},
            "definitions": JSON_SCHEMA["definitions"],
        },
    }[name]
    topic, (write, read) = kafka.create_topic(), codec(name, schema=schema)

    change = {"before": CUSTOMER, "after": CUSTOMER, "op": "u"}
    assert send(kafka, proxy, topic, write, change) is None

    assert "4111111111111111" not in str(receive(kafka, topic, read))
    opened, _ = receive(kafka, topic, read, proxy.bootstrap)
    assert opened == {"before": MASKED, "after": MASKED, "op": "u"}
