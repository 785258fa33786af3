"""Connect's JsonConverter at its defaults, which wrap each value in {"schema", "payload"}."""

import secrets

from harness import Process, eventually, free_port, segments, unique
from harness.connect import JSON_CONVERTER, write_properties
from harness.settings import JAVA, classpath

RULES = """
rules:
  - {field: ssn, action: encrypt}
  - {record: shop-db.Customer, field: phone, action: encrypt, encrypt: {inHeader: true}}
"""


def transforms(**steps):
    """Connect's settings for these transforms of the value, in order."""
    config = {"transforms": ",".join(steps)}
    for name, settings in steps.items():
        config[f"transforms.{name}.type"] = f"org.apache.kafka.connect.transforms.{name}$Value"
        config |= {f"transforms.{name}.{key}": value for key, value in settings.items()}
    return config


def test_a_struct_is_protected_and_still_converts(kafka, start_proxy, tmp_path):
    proxy, topic = start_proxy(RULES, kafka.bootstrap), kafka.create_topic()
    ssn, phone = unique("ssn"), str(10**11 + secrets.randbelow(10**11))
    (tmp_path / "source").write_text(f"{phone}\n")
    as_struct = transforms(
        HoistField={"field": "phone"},
        Cast={"spec": "phone:int64"},
        InsertField={"static.field": "ssn", "static.value": ssn},
        SetSchemaMetadata={"schema.name": "shop-db.Customer"},
    )
    configs = {
        "worker": {
            "bootstrap.servers": proxy.bootstrap,
            "listeners": f"http://127.0.0.1:{free_port()}",
            "plugin.discovery": "service_load",
            "offset.storage.file.filename": tmp_path / "offsets",
            "key.converter": JSON_CONVERTER,
            "value.converter": JSON_CONVERTER,
        },
        "source": {"connector.class": "LineSource", "topic": topic, **as_struct},
    }
    readers = {"granted": proxy.bootstrap, "direct": kafka.bootstrap}
    sinks = [f"{reader}-{field}" for reader in readers for field in ("ssn", "phone")]
    for sink in sinks:
        reader, field = sink.split("-")
        (tmp_path / sink).touch()
        configs[sink] = {
            "connector.class": "LineSink",
            "topics": topic,
            "consumer.override.bootstrap.servers": readers[reader],
            **transforms(ExtractField={"field": field}, Cast={"spec": "string"}),
        }
    for name in ("source", *sinks):
        configs[name] |= {"name": f"{topic}-{name}", "file": tmp_path / name}
    files = [write_properties(tmp_path / f"{name}.properties", configs[name]) for name in configs]
    java = [*JAVA, "-Xmx512m", "-cp", classpath("kafka", "clients")]
    main = "org.apache.kafka.connect.cli.ConnectStandalone"
    worker = Process([*java, main, *files], tmp_path / "connect.log")

    def received():
        worker.require_running()
        lines = {sink: (tmp_path / sink).read_text() for sink in sinks}
        return all(line.endswith("\n") for line in lines.values()) and lines

    worker.start()
    try:
        lines = eventually(received, "every sink to get the record", timeout=240)
    finally:
        worker.kill()
        print(worker.log()[-4000:])

    segments.assert_absent(kafka, ssn, phone, written=[topic])
    assert (lines["granted-ssn"], lines["granted-phone"]) == (f"{ssn}\n", f"{phone}\n")
    assert lines["direct-ssn"].startswith("tv1:") and lines["direct-phone"] == "0\n"
