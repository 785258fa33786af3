"""The stand-in registry is only worth testing against if Confluent's client takes it for real."""

import base64
import json

import pytest
from confluent_kafka.schema_registry import (
    Metadata,
    MetadataTags,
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
from google.protobuf.descriptor_pb2 import FileDescriptorProto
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


@pytest.mark.parametrize(
    ("normalize", "field"),
    [
        (False, "repeated .google.rpc.ErrorInfo.MetadataEntry metadata = 3;"),
        (True, "map<string, string> metadata = 3;"),
    ],
)
def test_a_descriptor_comes_back_as_text(registry, normalize, field):
    where, conf = context(), {"normalize.schemas": normalize}
    written = ProtobufSerializer(ErrorInfo, registry.client(), conf=conf)(ErrorInfo(), where)
    text = registry.client().get_schema(int.from_bytes(written[1:5])).schema_str
    assert field in text and ("option map_entry = true;" in text) != normalize


def test_text_comes_back_as_a_descriptor_when_asked(registry):
    inner, client = unique("inner"), registry.client()
    client.register_schema(inner, Schema('syntax = "proto3"; message Inner {}', "PROTOBUF"))
    text = """syntax = "proto3"; import "a/inner.proto"; import "confluent/meta.proto";
        message Outer { Inner f = 1 [(confluent.field_meta).tags = "PII"]; }"""
    outer = Schema(text, "PROTOBUF", [SchemaReference("a/inner.proto", inner, 1)])
    schema_id = client.register_schema(unique("outer"), outer)
    serialized = registry.client().get_schema(schema_id, fmt="serialized").schema_str
    (message,) = FileDescriptorProto.FromString(base64.b64decode(serialized)).message_type
    assert message.field[0].type_name == ".Inner"


def test_each_context_counts_its_own_ids_and_the_subject_chooses(tmp_path):
    plain, other = Schema(record("Plain", "int")), Schema(record("Other", "int"))
    with Registry(tmp_path) as registry:
        assert registry.client().register_schema("a-value", plain) == 1
        assert registry.client(".x").register_schema("b-value", other) == 1
        for within, subject, expected in [
            (None, None, plain),
            (None, "b-value", other),
            (None, "c-value", plain),
            (".x", None, other),
        ]:
            assert registry.client(within).get_schema(1, subject).schema_str == expected.schema_str
        with pytest.raises(SchemaRegistryError, match="40403"):
            registry.client(".x").get_schema(1, "c-value")


def test_tags_make_a_new_id(registry):
    subject, text = unique("subject"), record("Tagged", "string")
    metadata = Metadata(MetadataTags({"**.f": ["PII"]}), None, None)
    before = registry.client().register_schema(subject, Schema(text))
    after = registry.client().register_schema(subject, Schema(text, metadata=metadata))
    assert registry.client().get_schema(before).metadata is None
    assert registry.client().get_schema(after).metadata.tags.tags == {"**.f": ["PII"]}
