"""The example in docs/service.md, as written but for its port."""

import json
import shlex
from pathlib import Path

from harness import ROOT, binary, free_port, topicveil
from harness.process import Process
from manual.pages import blocks, commands

PAGE = ROOT / "docs/service.md"


def test_the_manuals_example_works(folder):
    rules = next(it for it in blocks(ROOT / "docs/cli.md") if it.language == "yaml")
    for block in [rules, *(it for it in blocks(PAGE) if it.language == "yaml")]:
        Path(block.body.split()[1]).write_text(block.body)
    jon = {"name": "jon", "card": "4111111111111111"}
    Path("people.jsonl").write_text(json.dumps(jon))
    port = free_port()
    texts = (it.text.replace("\\\n", "").replace("8080", str(port)) for it in commands(PAGE))
    protect, serve, [setting], cat = (shlex.split(it)[1:] for it in texts)

    topicveil(*protect, exits=1)
    assert jon["card"] not in Path("lake/employees/people.jsonl").read_text()
    server = Process([binary(), *serve], folder / "serve.log")
    server.start()
    try:
        server.wait_for_port(port)
        assert json.loads(topicveil(*cat, env=dict([setting.split("=")])).stdout) == jon
    finally:
        server.kill()
