"""Where things are. lab/env chooses the folders, and lab/run passes them on."""

import os
from pathlib import Path

if "LAB_ROOT" not in os.environ:
    raise ImportError("run this through lab/run, as in: lab/run pytest tests/kafka")

ROOT = Path(os.environ["LAB_ROOT"])
CACHE = Path(os.environ["LAB_CACHE"])
STATE = Path(os.environ["LAB_STATE"])
KEPT_KAFKA = Path(f"{STATE}-kafka")
KEEP = os.environ.get("LAB_KEEP") == "1"

# Test JVMs are short-lived and share few cores, so start-up cost outweighs peak speed.
JAVA = [
    "java",
    "-XX:TieredStopAtLevel=1",
    "-XX:+UseSerialGC",
    "-XX:-UsePerfData",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
]


def binary() -> Path:
    """The topicveil binary under test."""
    built = ROOT / os.environ.get("CARGO_TARGET_DIR", "target") / "debug/topicveil"
    path = Path(os.environ.get("TOPICVEIL_BIN", built)).absolute()
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `make build`, or set TOPICVEIL_BIN")
    return path


def classpath(*folders: str) -> str:
    """The jars in these folders of the cache, in the fixed order that a class archive needs."""
    jars = [jar for folder in folders for jar in sorted((CACHE / folder).glob("*.jar"))]
    if not jars:
        raise FileNotFoundError(f"no jars in {CACHE / folders[0]}: run lab/install")
    return ":".join(map(str, jars))
