"""An Arrow array can hold more than its rows show. None of that may leave with the output."""

import pickle
from pathlib import Path

import pyarrow as pa
import pytest

import topicveil

ANN = "ann@example.com"
FIRST_IS_NULL = pa.array([True, False])


def protect(rule, table):
    Path("rules.yaml").write_text(f"rules: [{rule}]")
    engine = topicveil.open(policy="rules.yaml", keyring="keys.json")
    return engine, engine.protect(table)


def struct(is_nullable, values):
    fields = [pa.field("email", values.type, is_nullable), pa.field("pay", pa.int64(), is_nullable)]
    return pa.StructArray.from_arrays([values, [987654321, 1]], fields=fields, mask=FIRST_IS_NULL)


EMAILS = pa.array([ANN, "b"])


@pytest.mark.parametrize(
    "column",
    [
        struct(True, EMAILS),
        struct(False, EMAILS),
        struct(True, EMAILS.dictionary_encode()),
        struct(True, EMAILS.cast(pa.string_view())),
        pa.ListArray.from_arrays([0, 1, 2], EMAILS, mask=FIRST_IS_NULL),
        pa.FixedSizeListArray.from_arrays(EMAILS, 1, mask=FIRST_IS_NULL),
        pa.MapArray.from_arrays([0, 1, 2], ["a", "b"], EMAILS, mask=FIRST_IS_NULL),
    ],
)
def test_what_is_under_a_null_is_gone(column):
    table = pa.table({"person": column})
    assert ANN.encode() in pickle.dumps(table)
    engine, safe = protect("{field: person, action: encrypt}", table)
    assert ANN.encode() not in pickle.dumps(safe) and b"987654321" not in pickle.dumps(safe)
    assert engine.reveal(safe).to_pylist() == table.to_pylist()


def test_an_unchanged_slice_shares_no_buffer_with_a_changed_one():
    _, safe = protect("{type: detect, action: mask}", pa.table({"note": [ANN] + ["x"] * 9000}))
    assert safe.num_rows == 9001 and ANN.encode() not in pickle.dumps(safe)
