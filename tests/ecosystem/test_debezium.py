"""Debezium on PostgreSQL under examples/debezium, read back by Connect's sinks."""

import base64
import datetime
import io
import json
import secrets

import fastavro
import pytest
import yaml

from harness import ROOT, eventually, segments, unique
from harness.apicurio import Apicurio
from harness.connect import JSON_CONVERTER
from harness.control import resource
from harness.postgres import Postgres

EXAMPLE = ROOT / "examples/debezium"
EPOCH = datetime.date(1970, 1, 1)


class Customer:
    """A row of values that no other row has."""

    def __init__(self, has_schema=True):
        # With no schema, a Decimal is a string like any other.
        self.masked_decimal = decimal(0) if has_schema else ""
        self.email, self.mentioned = (f"{unique('ann')}@example.com" for _ in range(2))
        self.name, self.ssn, self.address, self.passport = (unique("planted") for _ in range(4))
        self.cards = [unique("card"), unique("card")]
        self.photo = b"\xff\xd8" + secrets.token_bytes(16)
        # None ends in a zero, which Debezium would strip from a numeric with no scale.
        self.phone, self.salary, self.debt, self.income = (
            10**17 + 10 * secrets.randbelow(10**16) + 1 for _ in range(4)
        )
        self.born = 1 + secrets.randbelow(10000)

    def columns(self):
        """In the table's order, as SQL."""
        values = [
            *(self.email, self.name, self.ssn, self.phone),
            *(f"{self.salary}e-2", f"{self.debt}e-3", EPOCH + datetime.timedelta(self.born)),
            *(f"\\x{self.photo.hex()}", f"{{{','.join(self.cards)}}}"),
            json.dumps({"theme": "dark", "passport": self.passport}),
            json.dumps({"call": f"write to {self.mentioned}"}),
            *(self.address, f"{self.income}e-2", "gold"),
        ]
        return ", ".join(f"'{value}'" for value in values)

    def granted(self):
        """What a reader with both keys should get: the row, but for the masks."""
        return {
            "email": self.email,
            "full_name": self.name,
            "ssn": self.ssn,
            "phone": self.phone,
            "salary": decimal(self.salary),
            "debt": {"scale": 3, "value": decimal(self.debt)},
            "born": self.born,
            "photo": base64.b64encode(self.photo).decode(),
            "cards": self.cards,
            "profile": json.dumps({"theme": "dark", "passport": self.passport}),
            "notes": json.dumps({"call": "write to [email]"}),
            "address": "withheld",
            "income": self.masked_decimal,
            "tier": "gold",
        }

    def planted(self):
        """What can be searched for. A date is too short, so it is checked in the sinks' output."""
        decimals = [number.to_bytes(8) for number in (self.salary, self.debt, self.income)]
        texts = [self.email, self.mentioned, self.name, self.ssn, self.address, self.passport]
        fastavro.schemaless_writer(in_avro := io.BytesIO(), "long", self.phone)
        return [*texts, *self.cards, self.photo, str(self.phone), in_avro.getvalue(), *decimals]


def decimal(unscaled):
    """As Connect's JSON spells a Decimal."""
    return base64.b64encode(unscaled.to_bytes(unscaled.bit_length() // 8 + 1)).decode()


def selected_by(selector, rule, prefix):
    """One of the example's rules, with its `**` said another way."""
    column = rule["field"].removeprefix("**.")
    if selector == "any-depth" or column == rule["field"]:
        return [rule]
    if selector == "path":
        return [rule | {"field": f"{side}.{column}"} for side in ("before", "after")]
    return [rule | {"record": f"{prefix}.public.customers.Value", "field": column}]


def policy(prefix, selector="any-depth", ungranted="ciphertext"):
    text = (EXAMPLE / "policy.yaml").read_text().replace("shop-db", prefix)
    *keys, rule, access = yaml.safe_load_all(text)
    rules = rule["spec"]["rules"]
    rule["spec"]["rules"] = [new for old in rules for new in selected_by(selector, old, prefix)]
    access["spec"]["ungranted"] = ungranted
    return [*keys, rule, access]


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("postgres")) as postgres:
        yield postgres


@pytest.fixture(scope="module")
def apicurio(tmp_path_factory):
    with Apicurio.running(tmp_path_factory.mktemp("apicurio")) as server:
        yield server.url


class Capture:
    """A database of its own, with the example's table, and the connector that captures it."""

    def __init__(self, postgres, connect, kafka, start_proxy, keyring):
        self.prefix = unique("shop-db")
        self.topic = kafka.create_topic(f"{self.prefix}.public.customers")
        self.registry = {}
        self._database = self.prefix.replace("-", "_")
        self._postgres, self._connect, self._kafka = postgres, connect, kafka
        self._start_proxy, self._keyring = start_proxy, keyring
        postgres.sql(f"CREATE DATABASE {self._database}")
        self.sql((EXAMPLE / "customers.sql").read_text())

    def sql(self, statements):
        self._postgres.sql(statements, self._database)

    def proxy(self, workload, manifests):
        spec = {"bootstrap": [self._kafka.bootstrap], **self.registry}
        text = yaml.safe_dump_all([*manifests, resource("KafkaConnection", "default", **spec)])
        return self._start_proxy(text, None, f"--workload={workload}", keyring=self._keyring)

    def start(self, proxy, config):
        here = {
            "database.hostname": "127.0.0.1",
            "database.port": self._postgres.port,
            "database.dbname": self._database,
            "slot.name": self._database,
            "topic.prefix": self.prefix,
            "producer.override.bootstrap.servers": proxy.bootstrap,
        }
        example = json.loads((EXAMPLE / "connector.json").read_text())
        self._connect.create(self.prefix, example | here | config)

    def wait_for(self, count):
        def stored():
            self._connect.require_healthy(self.prefix)
            return len(self._kafka.consume(self.topic)) >= count

        eventually(stored, f"{count} records in {self.topic}")


@pytest.fixture
def capture(postgres, connect, kafka, start_proxy, tmp_path):
    return Capture(postgres, connect, kafka, start_proxy, tmp_path / "keyring")


def converters(name, **settings):
    config = {}
    for part in ("key", "value"):
        config[f"{part}.converter"] = name
        config |= {f"{part}.converter.{setting}": value for setting, value in settings.items()}
    return config


def changes(records):
    """[key, (op, before, after)] for each record, with None for a tombstone's value."""
    return [
        [key, value and (value["op"], value["before"], value["after"])] for key, value in records
    ]


@pytest.mark.parametrize(
    ("converter", "selector"),
    [
        ("json-with-schemas", "any-depth"),
        ("json-with-schemas", "path"),
        ("json-with-schemas", "record"),
        ("json", "any-depth"),
        ("json", "path"),
        ("avro", "any-depth"),
        ("avro", "record"),
    ],
)
def test_each_kind_of_change_is_protected_and_read_back(
    capture, connect, kafka, request, converter, selector
):
    config = {}
    if converter == "json":
        config = converters(JSON_CONVERTER, **{"schemas.enable": False})
    elif converter == "avro":
        url = request.getfixturevalue("apicurio")
        capture.registry = {"schemaRegistry": {"url": url, "framing": "apicurio2"}}
        settings = {"apicurio.registry.url": url, "apicurio.registry.auto-register": True}
        config = converters("io.apicurio.registry.utils.converter.AvroConverter", **settings)

    first, inserted, updated, renamed = customers = [
        Customer(converter != "json") for _ in range(4)
    ]
    updated.email = inserted.email
    sparse = {"email": f"{unique('nulls')}@example.com", "full_name": unique("planted")}
    capture.sql(f"INSERT INTO customers VALUES ({first.columns()})")
    capture.start(capture.proxy("connect/worker", policy(capture.prefix, selector)), config)
    capture.wait_for(1)
    names = ", ".join(first.granted())
    capture.sql(f"""
        INSERT INTO customers VALUES ({inserted.columns()});
        UPDATE customers SET ({names}) = ({updated.columns()}) WHERE email = '{inserted.email}';
        UPDATE customers SET ({names}) = ({renamed.columns()}) WHERE email = '{inserted.email}';
        DELETE FROM customers WHERE email = '{first.email}';
        INSERT INTO customers VALUES ('{sparse["email"]}', '{sparse["full_name"]}');
    """)
    expected = [
        [{"email": first.email}, ("r", None, first.granted())],
        [{"email": inserted.email}, ("c", None, inserted.granted())],
        [{"email": inserted.email}, ("u", inserted.granted(), updated.granted())],
        [{"email": inserted.email}, ("d", updated.granted(), None)],
        [{"email": inserted.email}, None],
        [{"email": renamed.email}, ("c", None, renamed.granted())],
        [{"email": first.email}, ("d", first.granted(), None)],
        [{"email": first.email}, None],
        [
            {"email": sparse["email"]},
            ("c", None, dict.fromkeys(first.granted()) | sparse | {"tier": "basic"}),
        ],
    ]
    capture.wait_for(len(expected))

    planted = [value for customer in customers for value in customer.planted()]
    segments.assert_absent(kafka, *planted, *sparse.values(), written=[capture.topic])
    # Compaction needs a row's changes and its tombstone under one key.
    keys = [record.key() for record in kafka.consume(capture.topic)]
    assert [keys.index(key) for key in keys] == [0, 1, 1, 1, 1, 5, 0, 0, 8]

    def sink(workload, ungranted):
        proxy = capture.proxy(workload, policy(capture.prefix, selector, ungranted))
        through = {"consumer.override.bootstrap.servers": proxy.bootstrap}
        return connect.create_sink(capture.topic, config | through)

    granted = sink("billing/connect", "ciphertext")
    others = [sink("analytics/connect", ungranted) for ungranted in ("ciphertext", "mask")]
    assert changes(connect.received(granted, len(expected))) == expected
    for other in others:
        received = changes(connect.received(other, len(expected)))
        assert [c and c[0] for _, c in received] == [c and c[0] for _, c in expected]
        for (_, change), (_, clear) in zip(received, expected, strict=True):
            for row, original in zip((change or ())[1:], (clear or ())[1:], strict=True):
                require_hidden(row or {}, original or {})


def require_hidden(row, original):
    """Only nulls, masks and the column that no rule names reach a reader with no grant."""
    assert row.keys() == original.keys()
    same = {name for name, value in original.items() if value is not None and row[name] == value}
    assert same <= {"notes", "address", "income", "tier"}
    assert row.get("tier") == original.get("tier")


def test_the_keys_in_an_incremental_snapshots_offsets_are_protected(capture, connect, kafka):
    customers = [Customer() for _ in range(3)]
    capture.sql("CREATE TABLE signals (id text PRIMARY KEY, type text, data text)")
    for customer in customers[:2]:
        capture.sql(f"INSERT INTO customers VALUES ({customer.columns()})")
    config = {"signal.data.collection": "public.signals", "incremental.snapshot.chunk.size": 1}
    capture.start(capture.proxy("connect/worker", policy(capture.prefix)), config)
    capture.wait_for(2)
    # Paused, so that the offsets go on holding its position.
    capture.sql(f"""
        INSERT INTO signals VALUES
          ('1', 'execute-snapshot', '{{"data-collections": ["public.customers"]}}'),
          ('2', 'pause-snapshot', '{{}}');
        INSERT INTO customers VALUES ({customers[2].columns()});
    """)

    def offsets_hold_a_key():
        connect.require_healthy(capture.prefix)
        offsets = json.dumps(connect.request("GET", f"connectors/{capture.prefix}/offsets"))
        return any(customer.email.encode().hex() in offsets for customer in customers)

    eventually(offsets_hold_a_key)
    planted = [value for customer in customers for value in customer.planted()]
    segments.assert_absent(kafka, *planted, written=[capture.topic, "connect-offsets"])
