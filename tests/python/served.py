"""A service with a folder of employees, for the client's tests and Spark's."""

import pyarrow as pa
import pyarrow.parquet as pq

from harness.command import topicveil as command
from harness.service import Service

POLICY = """
apiVersion: topicveil.dev/v1alpha1
kind: ClusterPiiRule
metadata: {name: hr}
spec:
  topics: [hr.*]
  rules:
    - {field: name, action: encrypt}
    - {field: pay, action: encrypt}
---
apiVersion: topicveil.dev/v1alpha1
kind: AccessPolicy
metadata: {name: hr}
spec:
  topics: [hr.*]
  grants:
    - {serviceAccounts: [hr/payroll], purposes: [salary], keys: [default]}
    - {serviceAccounts: [hr/payroll], purposes: [headcount]}
"""
NAMES = [
    "ann",
    None,
    "",
    "O'Hara",
    'x" || true || "',
    "back\\slash",
    "two\nlines",
    "Zoë",
    "😀",
    "%_",
]


def employees(count):
    return pa.table(
        {
            "id": pa.array(range(count), pa.int64()),
            "name": [NAMES[it % len(NAMES)] for it in range(count)],
            "pay": pa.array([None if it % 7 == 0 else it - 20 for it in range(count)], pa.int32()),
            "left": [None if it % 5 == 0 else it % 2 == 0 for it in range(count)],
            "home town": [f"town {it % 3}" for it in range(count)],
        }
    )


def serve_employees(folder, files, rows_in_each):
    for name in ("raw", "reports", "other"):
        (folder / name).mkdir()
    table = employees(files * rows_in_each)
    for index in range(files):
        part = table.slice(index * rows_in_each, rows_in_each)
        pq.write_table(part, folder / f"raw/{index:03}.parquet")
    writers = {"serviceAccounts": ["hr/payroll"]}
    sources = [
        {"name": "hr/employees", "path": folder / "employees"},
        {"name": "hr/reports", "path": folder / "reports", "writers": writers},
        {"name": "hr/other", "path": folder / "other"},
    ]
    callers = {"payroll": {"serviceAccount": "hr/payroll"}, "web": {"serviceAccount": "shop/web"}}
    service = Service(folder / "service", POLICY, sources, callers)
    flags = ("-f", service.policy, "--keyring", service.keyring, "--to", folder / "employees")
    command("protect", *flags, *sorted((folder / "raw").iterdir()), exits=1)
    return service
