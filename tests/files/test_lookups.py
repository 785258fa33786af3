"""Keys that change, or are very many, while a command runs; and what it leaves unread."""

import base64
import json
import random
import subprocess
from pathlib import Path

from harness import eventually, topicveil
from harness.settings import binary

KEYS = ["--keyring", "keys.json"]
RECORD = b'{"ssn":"111-22-1212"}\n'


def generation_of(line):
    body = json.loads(line)["ssn"].removeprefix("tv1:")
    return base64.urlsafe_b64decode(body[:12])[1:].hex()


def test_a_line_with_thousands_of_unknown_generations_is_read_to_its_end():
    own = topicveil("protect", "-f", "encrypt.yaml", *KEYS, "-", stdin=RECORD, exits=1).stdout
    numbers = random.Random(1)
    bodies = (base64.urlsafe_b64encode(b"\0" + numbers.randbytes(47)) for _ in range(2000))
    foreign = [f"tv1:{body.decode()}" for body in bodies]
    line = json.dumps({"foreign": foreign, **json.loads(own)}).encode()
    read = topicveil("cat", *KEYS, "-", stdin=line, exits=1)
    assert json.loads(read.stdout) == {"foreign": foreign, **json.loads(RECORD)}


def test_a_long_running_protect_stops_using_a_destroyed_generation():
    command = [binary(), "protect", "-f", "encrypt.yaml", *KEYS, "-"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, **pipes) as running:

        def protect():
            running.stdin.write(RECORD)
            running.stdin.flush()
            return running.stdout.readline()

        # Enough for each of its threads to have had a record.
        [first] = {generation_of(protect()) for _ in range(32)}
        topicveil("keys", "rotate", "default", *KEYS)
        topicveil("keys", "destroy", "default", first, "--yes", *KEYS)
        eventually(lambda: generation_of(protect()) != first, "the next generation")
        later = b"".join(protect() for _ in range(32))
    assert topicveil("cat", *KEYS, "-", stdin=later).stdout == 32 * RECORD


def test_the_summary_counts_what_was_written_unread():
    Path("report.yaml").write_text("{onUnreadable: report, rules: [{field: ssn, action: mask}]}")
    lines = RECORD + b'{"ssn":"1\n' * 2
    passed = topicveil("protect", "-f", "report.yaml", "-", stdin=lines, exits=1)
    assert b"unread: 2 passed with some part not inspected (2 malformed)" in passed.stderr
    left_out = topicveil("protect", "-f", "mask.yaml", "-", stdin=lines, exits=1)
    assert b"2 left out" in left_out.stderr and b"unread:" not in left_out.stderr


def test_a_file_cannot_hold_a_quarantined_record_so_it_is_left_out():
    rules = [{"field": "ssn", "action": "quarantine"}]
    spec = {"quarantineKey": "held", "onUnreadable": "quarantine", "rules": rules}
    Path("quarantine.yaml").write_text(json.dumps(spec))
    Path("in.jsonl").write_bytes(b'{"id":1}\n' + RECORD + b'{"ssn":"1\n')
    Path("in.csv").write_text("id,ssn\n1,111-22-1212\n")
    for name, kept in [("in.jsonl", b'{"id":1}\n'), ("in.csv", b"id,ssn\n")]:
        done = topicveil("protect", "-f", "quarantine.yaml", *KEYS, name, exits=1)
        assert done.stdout == kept
        assert b"blocked ssn" in done.stderr and b"cannot hold a quarantined" in done.stderr
