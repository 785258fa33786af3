"""The command line, run as users run it."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from .settings import STATE, binary


def topicveil(
    *arguments: str | Path, exits: int = 0, env: Mapping[str, str] | None = None, stdin: bytes = b""
) -> subprocess.CompletedProcess[bytes]:
    """Fails on any other exit status. The only cluster that it can find is the lab's."""
    settings = {"KUBECONFIG": str(STATE / "kubeconfig"), "AWS_EC2_METADATA_DISABLED": "true"}
    environment = {**os.environ, **settings, **(env or {})}
    done = subprocess.run(
        [binary(), *arguments], input=stdin, capture_output=True, env=environment, timeout=300
    )
    said = (done.stderr or done.stdout)[-3000:].decode(errors="replace")
    assert done.returncode == exits, f"exit status {done.returncode}: {said}"
    return done
