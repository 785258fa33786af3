"""Stops whatever LAB_KEEP=1 left running."""

import shutil

from .process import Process, run
from .settings import KEPT_KAFKA, ROOT


def main() -> None:
    run([ROOT / "lab/cluster", "down"])
    for log in KEPT_KAFKA.glob("*/*.log"):
        Process([], log).kill()
    shutil.rmtree(KEPT_KAFKA, ignore_errors=True)


if __name__ == "__main__":
    main()
