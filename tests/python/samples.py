from pathlib import Path

import pyarrow as pa

import topicveil


def people(count=3):
    return pa.table(
        {
            "id": pa.array(range(count), pa.int64()),
            "ssn": pa.array([f"111-22-{it:04}" for it in range(count)], pa.string()),
            "age": pa.array([None if it == 1 else 30 + it % 50 for it in range(count)], pa.int32()),
        }
    )


def opened(policy, keyring="keys.json", **arguments):
    Path("policy.yaml").write_text(policy)
    return topicveil.open(policy="policy.yaml", keyring=keyring, **arguments)


def is_encrypted(column):
    values = column.drop_null().to_pylist()
    return bool(values) and all(it.startswith("tv") for it in values)
