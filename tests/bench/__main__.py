"""Prints the table of docs/performance.md, and draws its plot."""

import argparse
import tempfile
from pathlib import Path

from . import engine, files, load, monitor, rules, scan, sidecar
from .figures import plot
from .stage import Stage

WITH_KAFKA = {
    "sidecar": sidecar.figures,
    "monitor": monitor.figures,
    "load": load.figures,
    "rules": rules.figures,
    "scan": scan.figures,
    "soak": sidecar.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=["engine", "files", *WITH_KAFKA])
    parser.add_argument("--plot", type=Path, help="where to write an SVG")
    arguments = parser.parse_args()
    print("| Work | Median | Least–most | Target |\n|---|---|---|---|")
    shown = []
    with tempfile.TemporaryDirectory() as folder, Stage(Path(folder)) as stage:
        parts = {"engine": engine.figures(), "files": files.figures(Path(folder))}
        if WITH_KAFKA.keys() & arguments.parts:
            stage.start()
            parts |= {name: part(stage) for name, part in WITH_KAFKA.items()}
        for name in arguments.parts:
            for figure in parts[name]:
                print(figure.row(), flush=True)
                shown.append(figure)
    if arguments.plot:
        arguments.plot.write_text(plot(shown))


main()
