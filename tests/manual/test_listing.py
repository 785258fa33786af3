"""No command of the manual escapes, and none has a flag that does not exist."""

import re

from harness import topicveil

from .pages import (
    LISTED,
    OTHER_LANGUAGES,
    PAGES,
    SHELLS,
    Block,
    blocks,
    commands,
    invocations,
    split,
)

COMMANDS = [it for page in PAGES for it in commands(page)]


def test_every_block_says_what_it_holds():
    known = SHELLS + OTHER_LANGUAGES
    others = [
        (page.name, it.line) for page in PAGES for it in blocks(page) if it.language not in known
    ]
    assert not others, f"mark these blocks as one of {known}"


def test_every_command_is_run_or_has_a_reason_not_to_be():
    unlisted = [f"{it.place}: {it.text}" for it in COMMANDS if not (it.excuse or it.listing())]
    assert not unlisted, (
        "list these in tests/manual/commands.yaml, "
        "or put `<!-- not run: the reason -->` on the line before their block"
    )
    assert all(LISTED["not run"].values())


def test_every_entry_is_for_some_command():
    used = {it.listing() for it in COMMANDS}
    unused = [
        start for section in LISTED for start in LISTED[section] if (section, start) not in used
    ]
    assert not unused, "correct or remove these in tests/manual/commands.yaml"


def examples_in_help():
    listed = topicveil("--help").stdout.decode().split("Commands:")[1].split("\n\n")[0]
    for name in re.findall(r"^  (?!help)(\S+)", listed, re.MULTILINE):
        text = topicveil(name, "--help").stdout.decode()
        for examples in re.findall(r"^Examples:\n(.*?)(?:\n\n|\Z)", text, re.DOTALL | re.MULTILINE):
            yield from split(Block("sh", examples, 1, None), f"{name} --help")


def test_the_binary_takes_the_arguments_in_the_manual_and_in_its_own_examples():
    """`--help` ends the command only once all that comes before it has been accepted."""
    topicveil("verify", "--no-such-flag", "--help", exits=2)
    lines = [it for command in [*COMMANDS, *examples_in_help()] for it in invocations(command.text)]
    assert len(lines) > 50
    for arguments in lines:
        topicveil(*arguments, "--help")
