"""Topics through `topicveil serve`, against Apache Kafka."""

import datetime
import json

import pytest
import yaml
from confluent_kafka import Producer, TopicPartition
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness import topicveil, unique
from harness.control import resource
from harness.service import Service
from harness.service_client import Refused, ServiceClient

CARD = "4012888888881881"
RULES = [
    {"field": "card", "action": "encrypt"},
    {"direction": "fetch", "field": "zip", "action": "mask", "mask": {"string": "hidden"}},
]
GRANT = {"groups": ["oncall"], "keys": ["default"], "purposes": ["incident"]}
POLICY = yaml.safe_dump_all(
    [
        resource("PiiRule", "cards", rules=RULES),
        resource("AccessPolicy", "oncall", grants=[GRANT]),
    ]
)
CALLERS = {"ann": {"user": "ann@example.com", "groups": ["oncall"]}}


@pytest.fixture
def topic(kafka):
    return kafka.create_topic(unique("served"), partitions=2)


@pytest.fixture
def service(kafka, registry, tmp_path):
    sources = [{"topic": "served-*", "splitRecords": 4}]
    audit = kafka.create_topic()
    flags = ["--bootstrap", kafka.bootstrap, "--registry", registry.url, "--audit-topic", audit]
    with Service(tmp_path / "service", POLICY, sources, CALLERS, *flags) as service:
        service.audit = audit
        yield service


def cat(service, *arguments, exits=0):
    server = ["--server", service.url, "--server-ca", service.ca, "--purpose", "incident"]
    token = {"TOPICVEIL_TOKEN": service.tokens["ann"]}
    done = topicveil("cat", *server, *arguments, exits=exits, env=token)
    return [json.loads(it) for it in done.stdout.splitlines()]


def test_an_engineer_reads_a_topic_decrypted_and_audited_under_their_own_name(
    kafka, registry, start_proxy, service, topic
):
    proxy = start_proxy(POLICY, kafka.bootstrap, registry=registry.url, keyring=service.keyring)
    fields = [{"name": "id", "type": "long"}, {"name": "card", "type": "string"}]
    schema = {
        "type": "record",
        "name": "Order",
        "fields": [*fields, {"name": "zip", "type": "string"}],
    }
    serialize = AvroSerializer(registry.client(), json.dumps(schema))
    context = SerializationContext(topic, MessageField.VALUE)
    orders = [{"id": n, "card": CARD, "zip": "10001"} for n in range(12)]
    kafka.produce(
        topic, [serialize(it, context) for it in orders[:9]], partition=0, via=proxy.bootstrap
    )
    kafka.produce(topic, [json.dumps(it) for it in orders[9:]], partition=1, via=proxy.bootstrap)
    assert not any(CARD.encode() in it.value() for it in kafka.consume(topic))

    seen = [it | {"zip": "hidden"} for it in orders]
    assert cat(service, topic, "--columns", "id,card,zip") == seen
    found = cat(service, topic, "--where", f'record.card == "{CARD}" && record.id > 7')
    assert [(it["_partition"], it["_offset"]) for it in found] == [(0, 8), (1, 0), (1, 1), (1, 2)]
    assert cat(service, topic, "--where", 'record.zip == "10001"') == []
    ann = ServiceClient(service, service.tokens["ann"])
    rows = ann.rows(topic, purpose="incident")
    assert [{name: it[name] for name in seen[0]} for it in rows] == seen
    assert isinstance(rows[0]["_timestamp"], datetime.datetime)
    with pytest.raises(Refused, match="forbidden"):
        ann.open(topic)
    for other in (service.audit, "served-absent"):
        with pytest.raises(Refused, match="not-found"):
            ann.open(other, purpose="incident")

    service.stop()
    where = ["--bootstrap", kafka.bootstrap, "--topic", service.audit]
    stories = json.loads(topicveil("report", *where, "-o", "json").stdout)["reads"]
    assert [(it["splits"], it["decrypted"]) for it in stories] == [(4, n) for n in (12, 4, 0, 12)]
    named = {(it["workload"], it["purpose"], it["source"]) for it in stories}
    assert named == {("user:ann@example.com", "incident", topic)}
    assert CARD not in json.dumps(kafka.events(service.audit)) + service.log()


def test_only_committed_records_are_read_and_each_is_a_row_whatever_it_holds(kafka, service, topic):
    producer = Producer({"bootstrap.servers": kafka.bootstrap, "transactional.id": unique("id")})
    producer.init_transactions()
    values = [None, "plain text", '{"_offset": 99}', '{\n"id": 18446744073709551617\n}', b"\xfe"]
    for batch, end in [
        (['{"id": "aborted"}'], producer.abort_transaction),
        (values, producer.commit_transaction),
        (['{"id": "open"}'], producer.flush),
    ]:
        producer.begin_transaction()
        for value in batch:
            producer.produce(topic, value, key="k", headers={"h": "v"}, partition=0)
        producer.flush()
        end()
    read = (ann := ServiceClient(service, service.tokens["ann"])).open(topic, purpose="incident")
    rows = [row for index in range(len(read["splits"])) for row in ann.lines(read, index)[0]]
    assert [(it["_offset"], it.get("_value"), it.get("id")) for it in rows] == [
        (2, None, None),
        (3, "plain text", None),
        (4, {"_offset": 99}, None),
        (5, None, 2**64 + 1),
        (6, {"base64": "/g=="}, None),
    ]
    assert (rows[0]["_key"], rows[0]["_headers"]) == ("k", [{"name": "h", "value": "v"}])
    assert len(ann.rows(topic, purpose="incident")) == 5
    assert ann.lines(read, -1)[1]["unread"] == 1
    producer.abort_transaction()


def test_a_split_is_its_offsets_and_says_when_they_are_gone(kafka, service, topic):
    producer = Producer({"bootstrap.servers": kafka.bootstrap})
    now = datetime.datetime.now(datetime.UTC).timestamp()
    for number, age in enumerate([7200, 7200, 60, 60]):
        producer.produce(
            topic, json.dumps({"id": number}), partition=0, timestamp=int((now - age) * 1000)
        )
    producer.flush()
    assert [it["id"] for it in cat(service, topic, "--since", "1h")] == [2, 3]
    assert cat(service, topic, "--since", "1s") == []

    ann = ServiceClient(service, service.tokens["ann"])
    read = ann.open(topic, purpose="incident")
    kafka.produce(topic, ['{"id": 4}'], partition=0)
    (deleted,) = kafka.admin.delete_records([TopicPartition(topic, 0, 3)]).values()
    deleted.result()
    rows, summary = ann.lines(read)
    assert ([it["id"] for it in rows], summary["deleted"]) == ([3], 3)
    kafka.delete_topics(topic)
    kafka.create_topic(topic)
    with pytest.raises(Refused, match="changed"):
        ann.lines(read)
