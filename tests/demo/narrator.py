"""Prints the story as it happens."""

import sys
import time


class Narrator:
    def __init__(self) -> None:
        self._began = time.monotonic()

    def chapter(self, title: str) -> None:
        minutes, seconds = divmod(int(time.monotonic() - self._began), 60)
        self._print("1", f"\n[{minutes}:{seconds:02}] {title}")

    def command(self, line: str) -> None:
        self._print("36", f"  $ {line}")

    def say(self, text: str) -> None:
        for line in text.splitlines():
            self._print("0", f"  {line}")

    @staticmethod
    def _print(style: str, line: str) -> None:
        print(f"\x1b[{style}m{line}\x1b[0m" if sys.stdout.isatty() else line, flush=True)
