"""Many rules with regular expressions fit in little memory."""

from pathlib import Path

import pytest

from bench.rules import MOST_MEBIBYTES, memory, rules
from bench.stage import mebibytes
from harness import Kafka, Proxy

# The targets are for a release build, which idles at this. A debug build's code is left out.
RELEASE_IDLE_MEBIBYTES = 28


@pytest.mark.parametrize("count", MOST_MEBIBYTES)
def test_a_proxy_stays_within_its_memory_through_traffic_and_an_edit(
    kafka: Kafka, tmp_path: Path, count: int
) -> None:
    with Proxy(tmp_path / "idle", rules("ID", 1), kafka.bootstrap) as proxy:
        idle = mebibytes(proxy.pid, "RssAnon")
    before, after = memory(kafka, tmp_path / "busy", count, "RssAnon")
    room = MOST_MEBIBYTES[count] - RELEASE_IDLE_MEBIBYTES
    assert 0 < before - idle <= room
    assert 0 < after - idle <= room
