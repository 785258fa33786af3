"""Apicurio's, Glue's and Confluent's serializers write through the proxy and read their data back.

Apicurio's, of both major versions, use a real Apicurio Registry 2.3, and Glue's use moto.
"""

import base64
import contextlib
import functools
import io
import json
import zlib

import fastavro
import pytest
from confluent_kafka.schema_registry import header_schema_id_serializer
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONDeserializer, JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf import descriptor_pb2, message_factory
from google.protobuf.descriptor_pool import DescriptorPool

from harness import segments, unique
from harness.apicurio import Apicurio
from harness.fixtures import proxies
from harness.kms import AWS_ENVIRONMENT, Moto
from harness.process import run
from harness.registry import connection
from harness.registry_protobuf import as_descriptor
from harness.settings import JAVA, classpath

RULES = """
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: people}
spec:
  topics: ["people-*"]
  rules: [{record: shop.Person, field: ssn, action: encrypt}]
---
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: blobs}
spec:
  topics: ["blobs-*"]
  rules: [{type: detect, detectors: [email], action: encrypt}]
"""
AVRO = {
    "type": "record",
    "name": "shop.Person",
    "fields": [{"name": "name", "type": "string"}, {"name": "ssn", "type": "string"}],
}
JSON_SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "title": "shop.Person",
    "type": "object",
    "properties": {"name": {"type": "string"}, "ssn": {"type": "string"}},
}
# Person is third in the file. Glue counts by name, with nested messages and map entries.
PROTO = """syntax = "proto3"; package shop;
    message Zone { string line = 2; }
    message Basket { map<string, string> items = 1; message Line { string line = 2; } }
    message Person { string name = 1; string ssn = 2; }
    message Trailer { string line = 2; }"""
FORMATS = ["AVRO", "JSON", "PROTOBUF"]
USE_ID, HEADERS = "apicurio.registry.use-id", "apicurio.registry.headers.enabled"
ID_HANDLER, SERDE = "apicurio.registry.id-handler", "io.apicurio.registry.serde"
GLUE = "com.amazonaws.services.schemaregistry"

# For each tool, by name: the connection's framing, the format, and the serializer's settings.
CASES = {
    "apicurio2": {
        **{name: ("apicurio2", name, {}) for name in [*FORMATS, "BYTES"]},
        "prefix": ("apicurio2", "AVRO", {HEADERS: "false"}),
        "content-header": ("apicurio2", "AVRO", {USE_ID: "contentId"}),
        "content-prefix": ("apicurio2", "AVRO", {USE_ID: "contentId", HEADERS: "false"}),
        "four-bytes": (
            "apicurioGlobalId",
            "AVRO",
            {ID_HANDLER: f"{SERDE}.Legacy4ByteIdHandler", HEADERS: "false"},
        ),
    },
    "apicurio3": {
        **{name: ("apicurio3", name, {}) for name in [*FORMATS, "BYTES"]},
        **{f"global-{name}": ("apicurio3", name, {USE_ID: "globalId"}) for name in FORMATS},
        **{f"header-{name}": ("apicurio3", name, {HEADERS: "true"}) for name in FORMATS},
        "global-declared": ("apicurioGlobalId", "AVRO", {USE_ID: "globalId"}),
        "content-declared": ("apicurioContentId", "AVRO", {}),
        "eight-bytes": ("apicurio3", "AVRO", {ID_HANDLER: f"{SERDE}.Legacy8ByteIdHandler"}),
    },
    "glue": {
        f"{name}-{compression}": ("glue", name, {"compression": compression})
        for name in FORMATS
        for compression in ("NONE", "ZLIB")
    },
}


@functools.cache
def person_class():
    pool, serialized = DescriptorPool(), base64.b64decode(as_descriptor(PROTO, {}))
    file = descriptor_pb2.FileDescriptorProto.FromString(serialized)
    file.name = "person.proto"
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Person"))


def encode(kind, planted):
    """The schema, and a value in the format's plain encoding."""
    person = {"name": "Ann", "ssn": planted}
    if kind == "JSON":
        return json.dumps(JSON_SCHEMA), json.dumps(person).encode()
    if kind == "PROTOBUF":
        file = base64.b64encode(person_class().DESCRIPTOR.file.serialized_pb).decode()
        return file, person_class()(**person).SerializeToString()
    schema, datum = ("bytes", planted.encode()) if kind == "BYTES" else (AVRO, person)
    body = io.BytesIO()
    fastavro.schemaless_writer(body, schema, datum)
    return json.dumps(schema), body.getvalue()


def secret_of(kind, encoded):
    value = base64.b64decode(encoded)
    if kind == "BYTES":
        return fastavro.schemaless_reader(io.BytesIO(value), "bytes")
    if kind == "PROTOBUF":
        return person_class().FromString(value).ssn.encode()
    read = (
        json.loads if kind == "JSON" else lambda b: fastavro.schemaless_reader(io.BytesIO(b), AVRO)
    )
    return read(value)["ssn"].encode()


def apicurio_job(server, topic, kind):
    """Registers the schema and then a decoy, so that its ID as the other kind names a decoy."""
    package, name, text = {
        "AVRO": ("avro", "Avro", json.dumps(AVRO | {"doc": topic})),
        "BYTES": ("avro", "Avro", json.dumps({"type": "bytes", "doc": topic})),
        "JSON": ("jsonschema", "JsonSchema", json.dumps(JSON_SCHEMA | {"description": topic})),
        "PROTOBUF": ("protobuf", "Protobuf", f"// {topic}\n{PROTO}"),
    }[kind]
    kind, decoy = kind.replace("BYTES", "AVRO"), unique("decoy")
    server.create(f"{topic}-value", text, kind=kind)
    server.create(decoy, text.replace(topic, decoy).replace("ssn", "line"), kind=kind)
    config = {
        "apicurio.registry.url": server.url,
        "apicurio.registry.find-latest": "true",
        "apicurio.registry.artifact.version": "1",
        # Its check takes a map field and the map's entry for different types.
        "apicurio.registry.serde.validation-enabled": str(kind != "PROTOBUF"),
    }
    classes = (f"{SERDE}.{package}.{name}Kafka{role}" for role in ("Serializer", "Deserializer"))
    return *classes, config


def glue_job(server, _, kind):
    config = {
        "endpoint": server.url,
        "region": "eu-west-1",
        "dataFormat": kind,
        "schemaAutoRegistrationEnabled": "true",
        "avroRecordType": "GENERIC_RECORD",
        "protobufMessageType": "DYNAMIC_MESSAGE",
    }
    writer = f"{GLUE}.serializers.GlueSchemaRegistryKafkaSerializer"
    return writer, f"{GLUE}.deserializers.GlueSchemaRegistryKafkaDeserializer", config


@pytest.fixture(scope="module")
def round_trips(kafka, tmp_path_factory):
    """round_trips(tool) runs all of a tool's cases in one JVM, and gives their results by name."""
    folder = tmp_path_factory.mktemp("serializers")
    with contextlib.ExitStack() as running:
        start_proxy = running.enter_context(proxies(folder))

        @functools.cache
        def server(is_glue):
            if is_glue:
                return running.enter_context(Moto.running(folder))
            apicurio = running.enter_context(Apicurio.running(folder))
            # Content that is registered twice sets the two kinds of ID apart.
            for _ in range(2):
                apicurio.create(unique("filler"), {"type": "fixed", "name": "F", "size": 1})
            return apicurio

        @functools.cache
        def proxy(framing):
            region = {"region": "eu-west-1"} if framing == "glue" else {}
            manifest = connection(kafka, server(framing == "glue").url, framing, **region)
            return start_proxy(RULES + manifest, None, env=AWS_ENVIRONMENT)

        def job(framing, kind, settings):
            topic = kafka.create_topic(unique("blobs" if kind == "BYTES" else "people"))
            planted = f"{unique('planted')}@example.com"
            schema, value = encode(kind, planted)
            describe = glue_job if framing == "glue" else apicurio_job
            writer, reader, config = describe(server(framing == "glue"), topic, kind)
            return {
                "topic": topic,
                "planted": planted,
                "proxy": proxy(framing).bootstrap,
                "broker": kafka.bootstrap,
                "serializer": writer,
                "deserializer": reader,
                "config": config | settings,
                "format": "AVRO" if kind == "BYTES" else kind,
                "message": "Person",
                "schema": schema,
                "value": base64.b64encode(value).decode(),
            }

        @functools.cache
        def results(tool):
            jobs = {name: job(*case) for name, case in CASES[tool].items()}
            given, taken = folder / f"{tool}-jobs.json", folder / f"{tool}-results.json"
            given.write_text(json.dumps(list(jobs.values())))
            environment = ["env", *(f"{name}={value}" for name, value in AWS_ENVIRONMENT.items())]
            program = ["-cp", classpath(f"serializers/{tool}"), "RoundTrip", given, taken]
            run([*environment, *JAVA, *program])
            outcomes = json.loads(taken.read_text())
            return {name: it | outcomes[it["topic"]] for name, it in jobs.items()}

        yield results


@pytest.mark.parametrize(("tool", "name"), [(tool, name) for tool in CASES for name in CASES[tool]])
def test_java_serializers_store_no_plaintext_and_read_it_back(kafka, round_trips, tool, name):
    result, (_, kind, settings) = round_trips(tool)[name], CASES[tool][name]
    assert "error" not in result, result["error"]
    planted = result["planted"].encode()
    assert secret_of(kind, result["opened"]) == planted
    assert secret_of(kind, result["stored"]).startswith(b"tv1")
    segments.assert_absent(kafka, planted, written=[result["topic"]])
    if settings.get("compression") == "ZLIB":
        (record,) = segments.records(kafka, result["topic"])
        assert planted not in zlib.decompress(record.value[18:])


@pytest.fixture(scope="module")
def confluent_proxy(kafka, registry, tmp_path_factory):
    with proxies(tmp_path_factory.mktemp("confluent")) as start_proxy:
        yield start_proxy(RULES, kafka.bootstrap, registry=registry.url)


@pytest.mark.parametrize("context", [None, ".shop"])
@pytest.mark.parametrize("place", ["prefix", "header"])
@pytest.mark.parametrize("kind", FORMATS)
def test_confluents_serializers_store_no_plaintext_and_read_it_back(
    kafka, registry, confluent_proxy, kind, place, context
):
    topic, planted = kafka.create_topic(unique("people")), unique("planted")
    person, client = {"name": "Ann", "ssn": planted}, registry.client(context)
    conf = {"schema.id.serializer": header_schema_id_serializer} if place == "header" else {}
    if kind == "AVRO":
        write, read = AvroSerializer(client, json.dumps(AVRO), conf=conf), AvroDeserializer(client)
    elif kind == "JSON":
        write = JSONSerializer(json.dumps(JSON_SCHEMA), client, conf=conf)
        read = JSONDeserializer(None, schema_registry_client=client)
    else:
        person = person_class()(**person)
        write = ProtobufSerializer(person_class(), client, conf=conf)
        read = ProtobufDeserializer(person_class(), schema_registry_client=client)

    where, gzip = SerializationContext(topic, "value", []), {"compression.type": "gzip"}
    value = write(person, where)
    kafka.produce(topic, [value], confluent_proxy.bootstrap, gzip, headers=where.headers)

    segments.assert_absent(kafka, planted, written=[topic])
    (record,) = kafka.consume(topic, via=confluent_proxy.bootstrap)
    assert read(record.value(), SerializationContext(topic, "value", record.headers())) == person
