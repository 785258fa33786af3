"""Every stateful operator of the DSL, under the manifest of docs/streams.md."""

import json
from collections import defaultdict

import pytest

from clients.streams import EXACTLY_ONCE, IN_MEMORY
from harness import segments

from .shop import is_envelope

INPUT_BEFORE = {
    "purchases": "ann=c1@11 bob=c2@12 ann=c3@16 cy=@16",
    "refunds": "ann=r1@13 dee=r2@13",
    # Even with no proxy, Streams 4.4 loses on a restore what waits out a join's grace period.
    # So only zed, who joins nothing, is left waiting.
    "claims": "ann=k1@11 ann=k2@15 zed=k8@40",
    "addresses": "ann=oslo@10 bob=lima@10 cy=bern@10 ann=rome@14",
    "accounts": "ann=visa@10 bob=amex@10 cy=visa@11 eve=jcb@11",
    "holders": "visa=lee@10 amex=kim@10",
    "banks": "c1=ing@10 c4=ubs@10",
}
INPUT_AFTER = {
    "purchases": "ann=c4@18 zed=c9@100",
    "refunds": "ann=r3@17",
    "claims": "bob=k3@41 zed=k9@100",
    "addresses": "eve=kyiv@19",
    "accounts": "bob=visa@19 cy=@19",
    "holders": "visa=max@20",
}
# For each operator: its results before the restore, and at the end.
RESULTS = {
    "count": ("ann=2 bob=1", "ann=3 bob=1 zed=1"),
    "reduce": ("ann=c1+c3 bob=c2", "ann=c1+c3+c4 bob=c2 zed=c9"),
    "aggregate": ("ann=c1+c3 bob=c2", "ann=c1+c3+c4 bob=c2 zed=c9"),
    "cogroup": ("ann=c1+r1+c3 bob=c2 dee=r2", "ann=c1+r1+c3+r3+c4 bob=c2 dee=r2 zed=c9"),
    "tumbling": (
        "ann@10-20=c1+c3 bob@10-20=c2",
        "ann@10-20=c1+c3+c4 bob@10-20=c2 zed@100-110=c9",
    ),
    "hopping": (
        "ann@5-15=c1 ann@10-20=c1+c3 ann@15-25=c3 bob@5-15=c2 bob@10-20=c2",
        "ann@5-15=c1 ann@10-20=c1+c3+c4 ann@15-25=c3+c4 bob@5-15=c2 bob@10-20=c2"
        " zed@95-105=c9 zed@100-110=c9",
    ),
    "sliding": (
        "ann@8-11=c1 ann@13-16=c3 bob@9-12=c2",
        "ann@8-11=c1 ann@13-16=c3 ann@15-18=c3+c4 ann@16-19=c4 bob@9-12=c2 zed@97-100=c9",
    ),
    "session": (
        "ann@11-11=c1 ann@16-16=c3 bob@12-12=c2",
        "ann@11-11=c1 ann@16-18=c3+c4 bob@12-12=c2 zed@100-100=c9",
    ),
    "suppress for a time": ("", "ann=c1+c3+c4 bob=c2"),
    "suppress until closed": ("", "ann@10-20=c1+c3+c4 bob@10-20=c2"),
    "emit on close": ("", "ann@10-20=c1+c3+c4 bob@10-20=c2"),
    "repartition": ("ann=c1 bob=c2 ann=c3 cy=None", "ann=c1 bob=c2 ann=c3 cy=None ann=c4 zed=c9"),
    "groupBy": ("c1=ann c2=bob c3=ann", "c1=ann c2=bob c3=ann c4=ann c9=zed"),
    "toTable": ("ann=c3 bob=c2", "ann=c4 bob=c2 zed=c9"),
    "inner join": (
        "ann=c1/r1 ann=c3/r1",
        "ann=c1/r1 ann=c3/r1 ann=c4/r1 ann=c1/r3 ann=c3/r3 ann=c4/r3",
    ),
    "left join": (
        "ann=c1/r1 ann=c3/r1",
        "ann=c1/r1 ann=c3/r1 ann=c4/r1 ann=c1/r3 ann=c3/r3 ann=c4/r3 bob=c2/null",
    ),
    "outer join": (
        "ann=c1/r1 ann=c3/r1",
        "ann=c1/r1 ann=c3/r1 ann=c4/r1 ann=c1/r3 ann=c3/r3 ann=c4/r3 bob=c2/null dee=null/r2",
    ),
    "table join": (
        "ann=c1/oslo bob=c2/lima ann=c3/rome",
        "ann=c1/oslo bob=c2/lima ann=c3/rome ann=c4/rome",
    ),
    "versioned join": ("ann=k1/oslo ann=k2/rome", "ann=k1/oslo ann=k2/rome bob=k3/lima"),
    "global join": ("ann=c1/ing", "ann=c1/ing ann=c4/ubs"),
    "table-table join": (
        "ann=visa/rome bob=amex/lima cy=visa/bern eve=jcb/null",
        "ann=visa/rome bob=visa/lima cy=null/bern eve=jcb/kyiv",
    ),
    "foreign-key join": ("ann=visa/lee bob=amex/kim cy=visa/lee", "ann=visa/max bob=visa/max"),
    "foreign-key left join": (
        "ann=visa/lee bob=amex/kim cy=visa/lee eve=jcb/null",
        "ann=visa/max bob=visa/max eve=jcb/null",
    ),
    "KTable.groupBy": ("visa=ann+cy amex=bob jcb=eve", "visa=ann+bob amex= jcb=eve"),
    "KTable.groupBy, same key": (
        "ann=visa bob=amex cy=visa eve=jcb",
        "ann=visa bob=visa cy= eve=jcb",
    ),
}
OPERATOR_CONFIG = {
    # Otherwise the wall clock decides whether the last record closes the windows.
    "__emit.interval.ms.kstreams.outer.join.spurious.results.fix__": "0",
    "__emit.interval.ms.kstreams.windowed.aggregation__": "0",
}


def results(shop):
    """A stream's every record, and a table's last value for each key."""
    streams, tables = defaultdict(list), defaultdict(dict)
    for record in shop.read("results"):
        result = json.loads(shop.words(record.value()))
        key = shop.words(record.key()) + result["window"]
        if result["update"]:
            tables[result["operator"]][key] = result["card"]
        else:
            streams[result["operator"]].append(f"{key}={result['card']}")
    for operator, rows in tables.items():
        streams[operator] = [f"{key}={card}" for key, card in rows.items() if card is not None]
    return {operator: sorted(streams[operator]) for operator in RESULTS.keys() | streams.keys()}


@pytest.mark.parametrize(
    "config",
    [{}, EXACTLY_ONCE | IN_MEMORY | {"dsl.store.format": "HEADERS"}],
    ids=["at least once", "exactly once, in memory, with headers in stores"],
)
def test_every_stateful_operator_keeps_plaintext_out_and_restores(kafka, open_shop, config):
    shop = open_shop()
    topics = shop.create_topics(*INPUT_BEFORE, "results")
    application = shop.application("Operators", OPERATOR_CONFIG | config)
    for run, inputs in enumerate((INPUT_BEFORE, INPUT_AFTER)):
        expected = {operator: sorted(texts[run].split()) for operator, texts in RESULTS.items()}

        def right_results(expected=expected):
            assert results(shop) == expected
            return True

        shop.send(inputs)
        with application:
            application.until(right_results)
            restored = application.restored()
        assert right_results()
        internal = shop.internal_topics()
        segments.assert_absent(kafka, shop.planted, written=topics + internal)

    assert {topic for topic in internal if topic.endswith("-changelog")} <= restored
    assert {topic.rpartition("-")[2] for topic in internal} == {"changelog", "repartition", "topic"}
    stored = shop.stored(internal)
    headers = [value for record in stored for _, value in record.headers]
    for parts in ([it.key for it in stored], [it.value for it in stored], headers):
        assert any(parts) and all(is_envelope(part) for part in parts if part is not None)
    assert any(record.value is None for record in stored)

    for operator in ("repartition", "suppress for a time", "suppress until closed"):
        emitted = [it for it in shop.read("results") if f'"{operator}"'.encode() in it.value()]
        assert emitted and all(it.headers() == [("user", it.key())] for it in emitted), operator
    assert shop.metric("topicveil_unread_records_total") == 0
