"""Schemas that registries hold, and masks that consumers' own decoders and validators accept."""

import io
import json
import random
import struct

import fastavro
import jsonschema
import pytest
from confluent_kafka.schema_registry import Metadata, MetadataTags, Schema
from confluent_kafka.schema_registry.json_schema import JSONDeserializer
from confluent_kafka.serialization import SerializationContext

from harness import Proxy

RULES = """
rules:
  - {record: my-db.public.Client, field: prénom, action: encrypt}
  - {tag: PII, action: mask}
  - {tag: CARRIED, action: encrypt, encrypt: {inHeader: true}}
  - {tag: STARRED, action: mask, mask: {keepLast: 4}}
"""
SSN = r"^(?!000|666)[0-8]\d{2}-(?!00)\d{2}-(?!0000)\d{4}$"
TEXTS = [
    ("123-45-6789", {"pattern": SSN}),
    ("+4915112345678", {"pattern": r"^\+[1-9]\d{1,14}$"}),
    ("DE89370400440532013000", {"pattern": r"^[A-Z]{2}\d{2}[A-Z0-9]{1,30}$"}),
    ("Tr0ub4dor&3", {"pattern": r"^(?=.*\d)(?=.*[a-z])(?=.*[A-Z]).{8,}$"}),
    ("Ann Smith", {"pattern": r"^\S+( \S+)+$"}),
    ("ann.smith@corporation.com", {"format": "email"}),
    ("ann@corp.com", {"format": "email"}),
    ("1984-02-29", {"format": "date"}),
    ("192.168.10.20", {"format": "ipv4"}),
    ("123e4567-e89b-12d3-a456-426614174000", {"format": "uuid"}),
    ("widowed", {"enum": ["x", "married", "widowed"]}),
    ("anything", {"not": {"const": ""}}),
]


@pytest.fixture(scope="module")
def proxy(kafka, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with Proxy(folder, RULES, kafka.bootstrap, registry=registry.url) as proxy:
        yield proxy


@pytest.fixture
def topic(kafka):
    return kafka.create_topic()


@pytest.fixture
def send(kafka, registry, proxy, topic):
    """send(format, schema, body, metadata_tags) gives the producer's error, if any."""

    def send(schema_format, schema, body, tags=None):
        metadata = tags and Metadata(MetadataTags(tags), None, None)
        registered = Schema(json.dumps(schema), schema_format, metadata=metadata)
        schema_id = registry.client().register_schema(f"{topic}-value", registered)
        value = struct.pack(">bI", 0, schema_id) + body
        return kafka.produce(topic, [value], proxy.bootstrap)[0].error()

    return send


@pytest.fixture
def validated(kafka, registry, topic):
    """validated(via) reads the one record with Confluent's deserializer, which validates it."""

    def read(via=None):
        [record] = kafka.consume(topic, via=via)
        deserializer = JSONDeserializer(None, schema_registry_client=registry.client())
        return deserializer(record.value(), SerializationContext(topic, "value"))

    return read


def test_an_avro_schema_that_only_lenient_parsers_take_is_protected(kafka, proxy, topic, send):
    schema = {
        "type": "error",
        "name": "Value",
        "namespace": "my-db.public",
        "aliases": ["Client"],
        "doc": None,
        "fields": [
            {"name": "score", "type": "double", "default": float("nan"), "doc": None},
            {"name": "prénom", "type": ["null", ["int", "string"]], "aliases": ["prénom"]},
            {"name": "e-mail", "type": {"type": "string", "logicalType": "date-ish"}},
        ],
    }
    row, body = {"score": 1.5, "prénom": "Zoé", "e-mail": "zoe@example.com"}, io.BytesIO()
    fastavro.schemaless_writer(body, schema, row)

    assert send("AVRO", schema, body.getvalue(), {"my-db.*.Value.e-*": ["PII"]}) is None

    def read(via=None):
        [record] = kafka.consume(topic, via=via)
        return fastavro.schemaless_reader(io.BytesIO(record.value()[5:]), schema)

    assert read()["prénom"].startswith("tv1:")
    assert read(proxy.bootstrap) == row | {"e-mail": ""}


def test_a_draft_4_schema_gets_the_registrys_tags(send, validated):
    draft = "http://json-schema.org/draft-04/schema#"
    person = {"id": "#person", "properties": {"ssn": {"type": "string", "pattern": SSN}}}
    schema = {
        "$schema": draft,
        "id": "urn:shop:order",
        "definitions": {"person": person},
        "properties": {
            "buyers": {"items": {"$ref": "#person"}},
            "seller": {"$ref": "urn:shop:order#/definitions/person"},
            "count": {"$ref": f"{draft}/definitions/positiveInteger"},
        },
    }
    order = {"buyers": [{"ssn": "123-45-6789"}], "seller": {"ssn": "223-45-6789"}, "count": 3}

    assert send("JSON", schema, json.dumps(order).encode(), {"$.buyers[*].ssn": ["PII"]}) is None

    assert validated() == order | {"buyers": [{"ssn": "111-11-1111"}]}


def random_field(rng, depth):
    """A value, and a schema with random bounds that it keeps to."""
    kind = rng.randrange(5 if depth else 2)
    if kind == 0:
        value, rules = rng.choice(TEXTS)
        bounds = {"minLength": len(value) - rng.randrange(3), "maxLength": len(value) + 1}
        schema = {"type": "string", **rules}
    elif kind == 1:
        step = rng.choice([1, 7, 0.25])
        value = rng.randrange(-999, 999) * step
        below, above = value - rng.randrange(1, 50) * step, value + rng.randrange(1, 50) * step
        bounds = {
            rng.choice(["minimum", "exclusiveMinimum"]): below,
            rng.choice(["maximum", "exclusiveMaximum"]): above,
            "multipleOf": step,
        }
        schema = {"type": "integer" if isinstance(value, int) else "number"}
    elif kind == 2:
        (first, items), (second, others) = (random_field(rng, depth - 1) for _ in range(2))
        value, schema = [first, second], {"type": "array", "items": {"anyOf": [items, others]}}
        bounds = {"minItems": 2, "uniqueItems": first != second, "contains": others}
    elif kind == 3:
        member, members = random_field(rng, depth - 1)
        value, schema = {"ann": member}, {"type": "object", "additionalProperties": members}
        bounds = {"minProperties": 1, "required": ["ann"], "propertyNames": {"maxLength": 3}}
    else:
        value, inner = random_field(rng, depth - 1)
        return value, {rng.choice(["anyOf", "oneOf"]): [{"type": "null"}, inner]}
    chosen = {keyword: bound for keyword, bound in bounds.items() if rng.random() < 0.6}
    return value, schema | chosen if rng.random() < 0.7 else {"allOf": [schema, chosen]}


@pytest.mark.parametrize(("tag", "depth"), [("PII", 2), ("CARRIED", 0)])
def test_what_replaces_a_value_is_valid_under_random_schemas(proxy, send, validated, tag, depth):
    rng = random.Random(11)
    fields = {f"f{number}": random_field(rng, depth) for number in range(300)}
    record = {name: value for name, (value, _) in fields.items()}
    properties = {name: own | {"confluent:tags": [tag]} for name, (_, own) in fields.items()}
    schema = {"type": "object", "properties": properties}
    jsonschema.validate(record, schema, format_checker=jsonschema.FormatChecker())

    assert send("JSON", schema, json.dumps(record).encode()) is None

    stored = validated()
    jsonschema.validate(stored, schema, format_checker=jsonschema.FormatChecker())
    assert not [text for text, rules in TEXTS if "enum" not in rules and text in json.dumps(stored)]
    assert sum(stored[name] == record[name] for name in record) < 15
    assert validated(proxy.bootstrap) == (record if tag == "CARRIED" else stored)


def test_a_mask_that_breaks_the_schema_refuses_the_record(kafka, topic, send):
    ssn = {"type": "string", "pattern": SSN, "confluent:tags": ["STARRED"]}

    error = send("JSON", {"properties": {"ssn": ssn}}, b'{"ssn":"123-45-6789"}')

    assert error.code() == 87
    assert kafka.consume(topic) == []
