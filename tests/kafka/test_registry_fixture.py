"""The stand-in registry is only worth testing against if Confluent's client takes it for real."""

import json

import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
    SchemaRegistryError,
    header_schema_id_serializer,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.rpc.error_details_pb2 import ErrorInfo

from harness import Registry, unique


def context():
    return SerializationContext(unique("topic"), "value", [])


def record(name, field_type):
    return json.dumps(
        {"type": "record", "name": name, "fields": [{"name": "f", "type": field_type}]}
    )


def test_avro_with_a_reference_is_read_back_by_guid_after_a_restart(tmp_path, pki):
    with Registry(tmp_path, pki, login="user:secret") as registry:
        registry.client().register_schema("inner", Schema(record("Inner", "string")))
        outer = Schema(record("Outer", "Inner"), "AVRO", [SchemaReference("Inner", "inner", 1)])
        conf = {"schema.id.serializer": header_schema_id_serializer}
        where = context()
        written = AvroSerializer(registry.client(), outer, conf=conf)({"f": {"f": "value"}}, where)
        registry.stop()
        registry.start()
        assert written == b"\x0avalue"
        assert AvroDeserializer(registry.client())(written, where) == {"f": {"f": "value"}}

        stranger = SchemaRegistryClient({"url": registry.url, "ssl.ca.location": str(pki.ca)})
        with pytest.raises(SchemaRegistryError, match="401"):
            stranger.get_subjects()


def test_json_schema_and_protobuf_are_read_back(registry):
    where = context()
    schema = json.dumps({"title": "Thing", "type": "object"})
    written = JSONSerializer(schema, registry.client())({"a": 1}, where)
    read = JSONDeserializer(None, schema_registry_client=registry.client())
    assert read(written, where) == {"a": 1}

    where = context()
    written = ProtobufSerializer(ErrorInfo, registry.client())(ErrorInfo(reason="x"), where)
    read = ProtobufDeserializer(ErrorInfo, schema_registry_client=registry.client())
    assert read(written, where).reason == "x"
