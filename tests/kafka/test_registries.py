"""The proxy against registries with contexts, tags, lag, access lists and no GUIDs."""

import io
import json
import zlib

import fastavro
import pytest
from confluent_kafka import KafkaError
from confluent_kafka.schema_registry import Metadata, MetadataTags, Schema, SchemaReference
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.serialization import SerializationContext

from harness import Registry, eventually, segments, unique
from harness.kms import AWS_ENVIRONMENT, Moto
from harness.registry import connection

RULES = """
apiVersion: topicveil.dev/v1alpha1
kind: PiiRule
metadata: {name: ssn}
spec:
  rules:
    - {field: "**.ssn", action: mask, mask: {string: masked}}
    - {tag: PII, action: mask, mask: {string: masked}}
    - {field: card, action: encrypt}
"""
GIVE_UP_SOON = {"message.timeout.ms": 4000}


def record(name, field, kind="string"):
    return {"type": "record", "name": name, "fields": [{"name": field, "type": kind}]}


def framed(schema_id, text):
    return b"\0" + schema_id.to_bytes(4) + bytes([2 * len(text)]) + text.encode()


def stored(kafka, topic):
    return [message.value() for message in kafka.consume(topic)]


def schema(*arguments, **options):
    return Schema(json.dumps(record(*arguments)), "AVRO", **options)


def test_one_id_is_read_in_the_context_of_each_topics_subject(kafka, start_proxy, tmp_path):
    logs, people = kafka.create_topic(), kafka.create_topic()
    with Registry(tmp_path / "registry") as registry:
        plain, shop = registry.client(), registry.client(".shop")
        plain.register_schema("inner", schema("Inner", "line"))
        shop.register_schema("inner", schema("Inner", "ssn"))
        outer = schema("Outer", "f", "Inner", references=[SchemaReference("Inner", "inner", 1)])
        assert plain.register_schema(f"{logs}-value", outer) == 2
        assert shop.register_schema(f"{people}-value", outer) == 2
        proxy = start_proxy(RULES, kafka.bootstrap, registry=registry.url)
        for topic in (logs, people):
            kafka.produce(topic, [framed(2, "some text")], proxy.bootstrap)
    assert stored(kafka, logs) == [framed(2, "some text")]
    assert stored(kafka, people) == [framed(2, "masked")]


def test_a_contexts_url_finds_a_schema_that_is_named_after_its_record(kafka, start_proxy, tmp_path):
    topic = kafka.create_topic()
    with Registry(tmp_path / "registry") as registry:
        registry.client().register_schema(f"{topic}-value", schema("Log", "line"))
        registry.client(".shop").register_schema("Person", schema("Person", "ssn"))
        proxy = start_proxy(RULES, kafka.bootstrap, registry=f"{registry.url}/contexts/.shop")
        kafka.produce(topic, [framed(1, "111-22-3333")], proxy.bootstrap)
    assert stored(kafka, topic) == [framed(1, "masked")]


@pytest.mark.parametrize("path", ["shop.Person.born", "**.born", "shop.*.bo*"])
def test_tags_in_the_registrys_metadata_are_honoured(kafka, start_proxy, registry, path):
    topic, metadata = kafka.create_topic(), Metadata(MetadataTags({path: ["PII"]}), None, None)
    tagged = schema("shop.Person", "born", metadata=metadata)
    schema_id = registry.client().register_schema(f"{topic}-value", tagged)
    proxy = start_proxy(RULES, kafka.bootstrap, registry=registry.url)
    kafka.produce(topic, [framed(schema_id, "1970-01-01")], proxy.bootstrap)
    assert stored(kafka, topic) == [framed(schema_id, "masked")]


def test_nothing_passes_while_a_replica_lags(kafka, start_proxy, tmp_path):
    topic, planted = kafka.create_topic(), unique("ssn")
    where = SerializationContext(topic, "value")
    with Registry(tmp_path / "registry", options=["--lag=0.8"]) as registry:
        proxy = start_proxy(RULES, kafka.bootstrap, registry=registry.url)
        value = AvroSerializer(registry.client(), schema("Person", "ssn"))({"ssn": planted}, where)
        kafka.produce(topic, [value] * 80, proxy.bootstrap)
        read = AvroDeserializer(registry.client())
        assert [read(it, where) for it in stored(kafka, topic)] == [{"ssn": "masked"}] * 80


@pytest.mark.parametrize("readable", ["nothing", "other-.*", ".*"])
def test_karapace_is_believed_only_by_a_login_that_may_read_every_subject(
    kafka, start_proxy, tmp_path, readable
):
    topic, login = kafka.create_topic(), tmp_path / "login"
    login.mkdir()
    (login / "username").write_text("user")
    (login / "password").write_text("pass")
    options = [f"--karapace-reads={readable}"]
    with Registry(tmp_path / "registry", login="user:pass", options=options) as registry:
        registry.client().register_schema(f"{topic}-value", schema("Person", "ssn"))
        arguments = ["--registry-credentials", login]
        proxy = start_proxy(RULES, kafka.bootstrap, *arguments, registry=registry.url)
        values = [framed(1, "111-22-3333"), framed(77, "unknown")]
        if readable == ".*":
            kafka.produce(topic, values, proxy.bootstrap)
            assert stored(kafka, topic) == [framed(1, "masked"), values[1]]
        else:
            (report,) = kafka.produce(topic, values[:1], proxy.bootstrap, GIVE_UP_SOON)
            assert report.error().code() != KafkaError.INVALID_RECORD
            eventually(lambda: "Subject:.*" in proxy.log(), "the cure")
            assert stored(kafka, topic) == []


def test_a_value_that_starts_like_a_guid_waits_only_for_a_wrong_url(kafka, start_proxy, tmp_path):
    topic, value = kafka.create_topic(), b"\1" + bytes(range(40))
    with Registry(tmp_path / "registry", options=["--no-guids"]) as registry:
        lost = start_proxy(RULES, kafka.bootstrap, registry=f"{registry.url}/wrong")
        assert kafka.produce(topic, [value], lost.bootstrap, GIVE_UP_SOON)[0].error()
        proxy = start_proxy(RULES, kafka.bootstrap, registry=registry.url)
        kafka.produce(topic, [value], proxy.bootstrap)
    assert stored(kafka, topic) == [value]


def test_a_topic_of_longs_flows_at_about_one_request_for_each(kafka, start_proxy, tmp_path):
    topic, longs = kafka.create_topic(), [(n << 24).to_bytes(8) for n in range(1000, 2500)]
    with Registry(tmp_path / "registry") as registry:
        proxy = start_proxy(RULES, kafka.bootstrap, registry=registry.url)
        kafka.produce(topic, longs, proxy.bootstrap, {"enable.idempotence": True})
        assert stored(kafka, topic) == longs
        assert registry.log().count("GET") < 1.5 * len(longs)


def test_an_envelope_inside_glues_zlib_is_made_and_opened(kafka, start_proxy, tmp_path):
    topic, planted, card = kafka.create_topic(), unique("card"), record("Card", "card")
    body = io.BytesIO()
    fastavro.schemaless_writer(body, card, {"card": planted})
    with Moto.running(tmp_path) as moto:
        prefix = b"\3\5" + moto.new_glue_schema("AVRO", json.dumps(card)).bytes
        glue = connection(kafka, moto.url, "glue", region="eu-west-1")
        proxy = start_proxy(RULES + glue, None, env=AWS_ENVIRONMENT)
        kafka.produce(topic, [prefix + zlib.compress(body.getvalue())], proxy.bootstrap)
        (opened,) = kafka.consume(topic, via=proxy.bootstrap)
    (sealed,) = (it.value for it in segments.records(kafka, topic))

    def read(value):
        assert value.startswith(prefix)
        return fastavro.schemaless_reader(io.BytesIO(zlib.decompress(value[18:])), card)["card"]

    assert read(sealed).startswith("tv1:") and read(opened.value()) == planted
