"""Scores `topicveil scan` on files whose fields are labelled.

Beside each FILE is FILE.labels.json: {"personal": {"PATH": "KIND"}, "unclear": ["PATH"]}. A path is
names joined by dots. Unclear fields count neither way, and all others are not personal.
"""

import argparse
import fnmatch
import json
import re
import subprocess
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

SUFFIX = ".labels.json"
CONFIDENCES = ["low", "medium", "high"]


def listed(binary: str, file: Path) -> dict[str, str]:
    """Each field that `scan` lists, with its highest confidence."""
    run = subprocess.run([binary, "scan", "-o", "json", file], capture_output=True, check=False)
    if run.returncode > 1:
        print(run.stderr.decode(), end="")
        return {}
    findings = json.loads(run.stdout)["files"][0]["findings"]
    findings.sort(key=lambda it: CONFIDENCES.index(it.get("confidence", "high")))
    return {it["field"].replace("\\", ""): it.get("confidence", "high") for it in findings}


def printed(path: str) -> str:
    """The spaces around a CSV heading, and a dot at its end, are no part of it."""
    return path.strip().removesuffix(".")


def among(field: str, paths: Iterable[str]) -> list[str]:
    """`scan` prints `*` for a name that may be data."""
    pattern = field.replace("[", "[[]").replace("?", "[?]")
    # An email address as a key is one name, dots and all.
    dots = field.count(".")
    alike = (it for it in paths if re.sub(r"@[^.]+\.", "", printed(it)).count(".") == dots)
    return [path for path in alike if fnmatch.fnmatchcase(printed(path), pattern)]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("binary")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--errors", action="store_true", help="name each miss and false alarm")
    arguments = parser.parse_args()

    files = sorted(arguments.folder.glob("*" + SUFFIX))
    right: Counter[str] = Counter()
    wrong: Counter[str] = Counter()
    personal = found = unclear = 0
    for path in files:
        labels = json.loads(path.read_text(encoding="utf-8"))
        missed, alarms = set(labels["personal"]), []
        file = path.with_name(path.name.removesuffix(SUFFIX))
        for field, confidence in listed(arguments.binary, file).items():
            if matches := among(field, labels["personal"]):
                right[confidence] += 1
                # One `*` earns one field, however many it stands for.
                missed.discard(min(matches, key=lambda match: match not in missed))
            elif among(field, labels["unclear"]):
                unclear += 1
            else:
                wrong[confidence] += 1
                alarms.append(field)
        personal += len(labels["personal"])
        found += len(labels["personal"]) - len(missed)
        if arguments.errors and (missed or alarms):
            print(f"{file.name}: missed {sorted(missed)}, false alarms {alarms}")

    judged = right + wrong
    print(
        f"{len(files)} files: found {found} of {personal} personal fields, {found / personal:.1%}"
    )
    share = right.total() / judged.total()
    print(f"Personal among those listed: {right.total()} of {judged.total()}, {share:.1%}")
    for confidence in reversed(CONFIDENCES):
        print(f"  {confidence}: {right[confidence]} of {judged[confidence]}")
    print(f"Listed and labelled unclear: {unclear}")


if __name__ == "__main__":
    main()
