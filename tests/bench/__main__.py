"""Prints the figures of docs/performance.md, each with its target."""

import argparse
import tempfile
from pathlib import Path

from . import engine, files, lake, latency, load, monitor, parquet, rules, scan, sidecar, verify
from .stage import Stage

WITH_KAFKA = {
    "sidecar": sidecar.figures,
    "latency": latency.figures,
    "monitor": monitor.figures,
    "load": load.figures,
    "rules": rules.figures,
    "scan": scan.figures,
    "verify": verify.figures,
    "soak": sidecar.soak,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="+", choices=["engine", "files", "parquet", "lake", *WITH_KAFKA]
    )
    arguments = parser.parse_args()
    print("| Work | Median | Least–most | Target |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, Stage(Path(folder)) as stage:
        parts = {"engine": engine.figures(), "files": files.figures(Path(folder))}
        parts["parquet"] = parquet.figures(Path(folder))
        parts["lake"] = lake.figures(Path(folder))
        if WITH_KAFKA.keys() & arguments.parts:
            stage.start()
            parts |= {name: part(stage) for name, part in WITH_KAFKA.items()}
        for name in arguments.parts:
            for figure in parts[name]:
                print(figure.row(), flush=True)


main()
