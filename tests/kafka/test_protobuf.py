"""Confluent's serializer writes Protobuf through the proxy, and Google's decoder reads it."""

import importlib
import sys

import pytest
from confluent_kafka.schema_registry import Schema
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer, ProtobufSerializer
from confluent_kafka.serialization import SerializationContext
from google.protobuf.json_format import MessageToDict, ParseDict
from grpc_tools import protoc

from harness import Proxy, eventually

RULES = """
rules:
  - {record: events.Person, field: ssn, action: encrypt}
  - {record: events.Person, field: pin, action: encrypt, encrypt: {inHeader: true}}
  - {record: events.Event, field: details, type: detect, action: mask}
  - {record: events.Event, field: attrs.mail, action: encrypt}
  - {record: events.Event, field: attrs.homes.street, action: mask}
  - {record: events.Event.Login, field: user, action: encrypt}
  - {record: editions.Order, field: buyer.name, action: encrypt}
  - {record: editions.Order, field: codes, action: mask, mask: {int: 7}}
"""
FILES = {
    "events_person": """syntax = "proto3"; package events;
        message Person { string ssn = 1; int32 pin = 2; string note = 3; }""",
    "events_event": """syntax = "proto3"; package events; import "events_person.proto";
        import "google/protobuf/any.proto"; import "google/protobuf/struct.proto";
        message Event {
          repeated google.protobuf.Any details = 1;
          google.protobuf.Struct attrs = 2;
          map<string, string> labels = 3;
          message Login { string user = 1; }
          message Logout { string reason = 1; }
        }""",
    "editions_order": """edition = "2023"; package editions;
        option features.message_encoding = DELIMITED;
        message Order {
          Buyer buyer = 1;
          repeated int32 codes = 2 [features.repeated_field_encoding = EXPANDED];
        }
        message Buyer { string name = 1 [features.field_presence = IMPLICIT]; }""",
}
PERSON = {"@type": "type.googleapis.com/events.Person", "ssn": "tell nobody", "pin": 1234}


@pytest.fixture(scope="module")
def generated(tmp_path_factory):
    """generated(file) gives the module that protoc made of it."""
    folder = tmp_path_factory.mktemp("proto")
    for name, text in FILES.items():
        (folder / f"{name}.proto").write_text(text)
    includes = [f"-I{folder}", f"-I{importlib.resources.files('grpc_tools') / '_proto'}"]
    names = [f"{name}.proto" for name in FILES]
    assert protoc.main(["", *includes, f"--python_out={folder}", *names]) == 0
    sys.path.append(str(folder))
    return lambda name: importlib.import_module(f"{name}_pb2")


@pytest.fixture(scope="module")
def proxy(kafka, registry, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxy")
    with Proxy(folder, RULES, kafka.bootstrap, registry=registry.url) as proxy:
        yield proxy


def send(kafka, registry, proxy, message, text=None):
    """The new topic, and the producer's error if there was one. `text` is registered by hand."""
    topic, config = kafka.create_topic(), {}
    if text:
        registry.client().register_schema(f"{topic}-value", Schema(text, "PROTOBUF"))
        config = {"auto.register.schemas": False, "use.latest.version": True}
    write = ProtobufSerializer(type(message), registry.client(), config)
    value = write(message, SerializationContext(topic, "value"))
    return topic, kafka.produce(topic, [value], proxy.bootstrap)[0].error()


@pytest.fixture
def round_trip(kafka, registry, proxy):
    """round_trip(kind, fields) gives the fields as stored, and as read through the proxy."""

    def run(kind, fields, text=None):
        topic, error = send(kafka, registry, proxy, ParseDict(fields, kind()), text)
        assert error is None
        read, where = ProtobufDeserializer(kind), SerializationContext(topic, "value")
        records = (kafka.consume(topic, via=via)[0] for via in (None, proxy.bootstrap))
        return [MessageToDict(read(record.value(), where)) for record in records]

    return run


def test_a_message_inside_any_is_protected_and_stays_whole(generated, round_trip):
    nested = {"@type": "type.googleapis.com/google.protobuf.Any", "value": PERSON}
    details = [PERSON | {"note": "ann@example.com"}, nested]

    stored, opened = round_trip(generated("events_event").Event, {"details": details})

    for person in stored["details"][0], stored["details"][1]["value"]:
        assert person["ssn"].startswith("tv1:") and "pin" not in person
    assert stored["details"][0]["note"] == "[email]"
    assert opened == {"details": [PERSON | {"note": "[email]"}, nested]}


def test_an_any_of_a_type_that_the_schema_lacks_is_refused(kafka, registry, proxy, generated):
    event = generated("events_event").Event()
    event.details.add(type_url="type.googleapis.com/elsewhere.Contact", value=b"\x0a\x03Ann")

    topic, error = send(kafka, registry, proxy, event)

    assert error.code() == 87
    eventually(lambda: "an Any in it holds a type" in proxy.log(), "the event")
    assert kafka.consume(topic) == []


def test_a_struct_is_named_like_json(generated, round_trip):
    attrs = {"mail": "ann@example.com", "homes": [{"street": "1 Elm St", "floor": 2.0}, None]}

    stored, opened = round_trip(generated("events_event").Event, {"attrs": attrs})

    assert stored["attrs"]["mail"].startswith("tv1:")
    assert opened == {"attrs": attrs | {"homes": [{"street": "", "floor": 2.0}, None]}}


def test_a_message_nested_after_a_map_is_not_taken_for_its_neighbour(generated, round_trip):
    event = generated("events_event").Event

    stored, opened = round_trip(event.Login, {"user": "ann"})

    assert stored["user"].startswith("tv1:") and opened == {"user": "ann"}
    assert round_trip(event.Logout, {"reason": "idle"}) == [{"reason": "idle"}] * 2


def test_an_edition_with_delimited_messages_is_read(generated, round_trip):
    order = {"buyer": {"name": "Ann"}, "codes": [300, 70000]}

    stored, opened = round_trip(generated("editions_order").Order, order, FILES["editions_order"])

    assert stored["buyer"]["name"].startswith("tv1:")
    assert opened == order | {"codes": [7, 7]}
