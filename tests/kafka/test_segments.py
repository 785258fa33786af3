"""The search of the log segments, on which every claim of "no plaintext on disk" rests."""

import base64

import pytest

from harness import segments, unique
from harness.segments import Found

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("compressor", ["client", "broker"])
def test_a_value_is_found_in_each_part_under_each_codec(kafka, codec, compressor):
    # librdkafka and the broker's Java frame Snappy differently.
    by_broker = {"compression.type": codec.replace("none", "uncompressed")}
    topic = kafka.create_topic(config=by_broker if compressor == "broker" else {})
    config = {"compression.type": codec if compressor == "client" else "none"}
    key, value, header = (unique(part).encode() for part in ("key", "value", "header"))
    kafka.produce(topic, [value * 100], config=config, key=key, headers={"note": header})

    assert [record.codec for record in segments.records(kafka, topic)] == [CODECS.index(codec)]
    assert segments.find(kafka, key, value, header, unique("absent")) == [
        Found(header, topic, "header"),
        Found(key, topic, "key"),
        Found(value, topic, "value"),
    ]


def test_a_value_is_found_at_each_alignment_of_base64(kafka):
    topic = kafka.create_topic()
    planted = [unique(f"at-{lead}").encode() for lead in range(3)]
    kafka.produce(topic, [base64.b64encode(b"x" * n + v + b"yz") for n, v in enumerate(planted)])
    assert [found.planted for found in segments.find(kafka, *planted)] == planted


def test_a_value_is_found_in_hexadecimal(kafka):
    topic, planted = kafka.create_topic(), unique("hex").encode()
    kafka.produce(topic, [f"aced{planted.hex()}"])
    assert segments.find(kafka, planted) == [Found(planted, topic, "value")]


def test_the_check_fails_on_plaintext_in_any_topic_and_on_an_empty_topic(kafka):
    written, other, empty = (kafka.create_topic() for _ in range(3))
    leaked, absent = unique("leaked"), unique("absent")
    kafka.produce(written, ["masked"])
    kafka.produce(other, [leaked])

    segments.assert_absent(kafka, absent, written=[written])
    with pytest.raises(AssertionError, match=other):
        segments.assert_absent(kafka, leaked, written=[written])
    with pytest.raises(AssertionError, match=empty):
        segments.assert_absent(kafka, absent, written=[written, empty])
