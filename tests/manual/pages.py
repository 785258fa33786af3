"""Finds the commands in the manual's pages, and the entry of commands.yaml for each."""

import re
import shlex
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("examples/*/*.md"))]
LISTED = yaml.safe_load((Path(__file__).parent / "commands.yaml").read_text())
SHELLS = ("sh", "console")
OTHER_LANGUAGES = ("yaml", "json", "csv", "text", "python", "rust", "java", "sql", "properties")

_BLOCK = re.compile(
    r"(?:<!-- not run: (?P<excuse>[^\n]+?) -->\s*\n)?"
    r"^ *```(?P<language>[^\n]*)\n(?P<body>.*?)^ *```",
    re.DOTALL | re.MULTILINE,
)


@dataclass
class Block:
    language: str
    body: str
    line: int
    excuse: str | None


@dataclass
class Command:
    text: str
    place: str
    excuse: str | None
    # What a `console` block shows after it.
    output: list[str] = field(default_factory=list)

    def listing(self) -> tuple[str, str] | None:
        """Its section of commands.yaml, and its entry there."""
        entries = [(section, start) for section in LISTED for start in LISTED[section]]
        matching = [it for it in entries if self.text.startswith(it[1])]
        return max(matching, key=lambda it: len(it[1]), default=None)

    def settings(self) -> dict[str, Any] | None:
        """None if it is not run."""
        listing = self.listing()
        if self.excuse or not listing or listing[0] != "run":
            return None
        return LISTED["run"][listing[1]] or {}


def blocks(page: Path) -> Iterator[Block]:
    text = page.read_text()
    for found in _BLOCK.finditer(text):
        line = text.count("\n", 0, found.start("body")) + 1
        yield Block(found["language"], textwrap.dedent(found["body"]), line, found["excuse"])


def split(block: Block, name: str) -> list[Command]:
    found: list[Command] = []
    is_open = False
    for number, line in enumerate(block.body.splitlines(), block.line):
        if is_open:
            found[-1].text += "\n" + line
        elif block.language == "console" and not line.startswith("$ "):
            assert found, f"{name}:{number}: begin a console block with `$ `"
            found[-1].output.append(line)
            continue
        elif line.strip() and not line.startswith("#"):
            found.append(Command(line.removeprefix("$ "), f"{name}:{number}", block.excuse))
        is_open = line.endswith(("\\", "|", "&&"))
    return found


def commands(page: Path) -> list[Command]:
    name = str(page.relative_to(ROOT))
    return [it for block in blocks(page) if block.language in SHELLS for it in split(block, name)]


def invocations(text: str) -> Iterator[list[str]]:
    """The arguments of each `topicveil` in a command line."""
    words = shlex.shlex(text.replace("\\\n", " "), posix=True, punctuation_chars=True)
    words.whitespace_split = True
    simple: list[str] = []
    for word in [*words, ";"]:
        if word and not word.strip("();<>|&"):
            if "topicveil" in simple[:1] or simple[:2] == ["kubectl", "topicveil"]:
                yield simple[simple.index("topicveil") + 1 :]
            simple = []
        elif simple or not re.match(r"[A-Z_]+=", word):
            simple.append(word)
