"""Spark's filters as CEL. It imports nothing of Spark's, and knows a filter by its class's name.

Spark applies every filter again, so a condition may keep too many rows and must never keep too few.
"""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa

MAX_CONDITION_BYTES = 1024
# Each `&&` nests one deeper, and a condition may nest 24 deep.
MAX_TERMS = 12
# Another name would be written record["a b"], for which CEL has no `has`. A topic's own columns,
# such as _offset, are no fields of the record.
FIELD_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
RESERVED = re.compile(
    "as|break|const|continue|else|false|for|function|if|import|in|let|loop|namespace|null|package"
    "|return|true|var|void|while"
)
COMPARISONS = {
    "EqualTo": "==",
    "EqualNullSafe": "==",
    "GreaterThan": ">",
    "GreaterThanOrEqual": ">=",
    "LessThan": "<",
    "LessThanOrEqual": "<=",
}
METHODS = {
    "StringStartsWith": "startsWith",
    "StringEndsWith": "endsWith",
    "StringContains": "contains",
}


def condition(filters: Iterable[Any], types: Mapping[str, pa.DataType], where: str | None) -> str:
    """`where`, and as many of the filters as can be said exactly and fit. Empty if none."""
    terms = [f"({where}\n)"] if where else []
    own = len(terms)
    for pushed in filters:
        new = [it for it in _terms(pushed, types) if it not in terms]
        fits = len(" && ".join(terms + new).encode()) <= MAX_CONDITION_BYTES
        if fits and len(terms + new) <= MAX_TERMS:
            terms += new
    return " && ".join(terms) if len(terms) > own else where or ""


def _terms(pushed: Any, types: Mapping[str, pa.DataType]) -> list[str]:
    is_negated = type(pushed).__name__ == "Not"
    inner = pushed.child if is_negated else pushed
    kind, path = type(inner).__name__, list(getattr(inner, "attribute", ()))
    if len(path) != 1 or path[0] not in types:
        return []
    if not FIELD_NAME.fullmatch(path[0]) or RESERVED.fullmatch(path[0]):
        return []
    field, column = f"record.{path[0]}", types[path[0]]
    # In Spark a comparison with null is not true, and nor is its negation. In CEL it is an error.
    present = f"has({field})"
    # This one keeps nulls. Tests for null are not sent either: an envelope would be undecided.
    if is_negated and kind == "EqualNullSafe":
        return []
    test = _test(kind, field, getattr(inner, "value", None), column)
    if test is None:
        return []
    return [present, f"!({test})" if is_negated else test]


def _test(kind: str, field: str, value: Any, column: pa.DataType) -> str | None:
    if kind == "In":
        items = [_literal(it, column) for it in value]
        written = [it for it in items if it is not None]
        return f"{field} in [{', '.join(written)}]" if items and written == items else None
    literal = _literal(value, column)
    if literal is None:
        return None
    if kind in METHODS and isinstance(value, str):
        return f"{field}.{METHODS[kind]}({literal})"
    if kind in COMPARISONS and (COMPARISONS[kind] == "==" or not isinstance(value, bool)):
        return f"{field} {COMPARISONS[kind]} {literal}"
    return None


def _literal(value: Any, column: pa.DataType) -> str | None:
    """None for floats, decimals, times and bytes, which CEL does not compare as Spark does."""
    if isinstance(value, bool):
        return str(value).lower() if pa.types.is_boolean(column) else None
    if isinstance(value, int):
        return str(value) if pa.types.is_integer(column) and abs(value) < 2**63 else None
    if isinstance(value, str) and pa.types.is_string(column):
        if any(0xD800 <= ord(it) <= 0xDFFF for it in value):
            return None
        return '"' + "".join(map(_character, value)) + '"'
    return None


def _character(character: str) -> str:
    if character.isprintable() and character not in "\"'\\":
        return character
    code = ord(character)
    return f"\\u{code:04x}" if code <= 0xFFFF else f"\\U{code:08x}"
