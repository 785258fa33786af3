"""What the tests of folders share."""

import json
from pathlib import Path

from harness import topicveil

KEYS = ["--keyring", "keys.json"]


def write(name: str, content: str | bytes) -> str:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def rules(text: str) -> list[str]:
    return ["-f", write("rules.yaml", f"rules: [{text}]")]


def snapshot(folder: str) -> dict[str, bytes | None]:
    """Every name below it, with the content of each file."""
    paths = sorted(Path(folder).rglob("*"))
    return {str(it.relative_to(folder)): it.read_bytes() if it.is_file() else None for it in paths}


def records(*arguments: str, exits: int = 0) -> list[dict[str, object]]:
    lines = topicveil("cat", "-o", "jsonl", *arguments, exits=exits).stdout.splitlines()
    return [json.loads(line) for line in lines]


def subjects(ids: str, *fields: str) -> list[str]:
    return ["--subjects", write("ids.txt", ids), *(f"--subject-field={it}" for it in fields)]
