"""The engine in this process, with a policy and a keyring from files."""

import os
import socket
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ._jobs import through_engine
from ._native import Settings
from .errors import ConfigError, warn
from .stream import ArrowData, Stream, as_stream

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class _Original:
    """What a pickled engine's files must agree with. None of it is secret."""

    policy_checksum: int
    generations: frozenset[str]
    host: str


class Engine:
    """From `open`. Threads can share it, and it can be forked and pickled.

    A pickle holds paths, and no rule or key. The copy reads the same paths, refuses a policy or a
    keyring that is not the original's, and makes no key.
    """

    def __init__(
        self, arguments: dict[str, Any], strict: bool, original: _Original | None = None
    ) -> None:
        self.strict = strict
        self._arguments = arguments
        self._original = original
        # A copy reads at first use: a pool of processes hangs if unpickling raises.
        self._loaded = None if original else Settings(**arguments, makes_keys=True)

    def protect(self, data: ArrowData) -> pa.Table:
        """Applies the produce rules. An encrypted number or date becomes a column of text."""
        return self.protect_stream(data).read_all()

    def reveal(self, data: ArrowData, *, schema: pa.Schema | None = None) -> pa.Table:
        """Decrypts, and applies the fetch rules.

        A column gets the type that `schema` gives it, or else the one that its envelopes carry.
        """
        return self.reveal_stream(data, schema=schema).read_all()

    def protect_stream(self, data: ArrowData) -> Stream:
        """`protect`, for more than fits in memory."""
        settings = self._settings(protects=True)
        return through_engine(settings, as_stream(data), protects=True, strict=self.strict)

    def reveal_stream(self, data: ArrowData, *, schema: pa.Schema | None = None) -> Stream:
        """`reveal`, for more than fits in memory."""
        settings, source = self._settings(protects=False), as_stream(data)
        return through_engine(settings, source, protects=False, strict=self.strict, types=schema)

    def prepare(self) -> None:
        """Makes the keys that the rules write with, so that copies of the keyring have them."""
        self.protect(pa.table({}))

    def _settings(self, protects: bool) -> Settings:
        if protects and not self._arguments["policy"]:
            raise ConfigError("there are no rules to protect with: pass `policy` to `open`")
        settings = self._loaded = self._loaded or self._load_copy()
        is_elsewhere = self._original and self._original.host != socket.gethostname()
        if protects and is_elsewhere and settings.has_local_subjects():
            raise ConfigError(
                "people's secrets are in a file beside the keyring, and those made on this machine "
                "would be lost with its copy: keep them in PostgreSQL, or use the data service"
            )
        return settings

    def _load_copy(self) -> Settings:
        settings = Settings(**self._arguments, makes_keys=False)
        if self._original and settings.policy_checksum() != self._original.policy_checksum:
            files = ", ".join(self._arguments["policy"])
            raise ConfigError(f"{files} is not the policy that was opened: share the same files")
        if self._original and not self._original.generations.issubset(settings.generations()):
            raise ConfigError(
                f"{self._arguments['keyring']} is missing here, or lacks keys that it has where it "
                "was opened: mount the same keyring at that path"
            )
        return settings

    def __reduce__(self) -> tuple[Any, ...]:
        original = self._original
        if original is None:
            settings, keyring = self._settings(protects=False), self._arguments["keyring"]
            if keyring and self._arguments["policy"] and not os.path.exists(keyring):
                self.prepare()
            generations = frozenset(settings.generations())
            original = _Original(settings.policy_checksum(), generations, socket.gethostname())
        return Engine, (self._arguments, self.strict, original)

    def __repr__(self) -> str:
        given = (f"{name}={value!r}" for name, value in self._arguments.items() if value)
        return f"topicveil.open({', '.join(given)})"


def open(
    policy: Path | Sequence[Path] | None = None,
    keyring: Path | None = None,
    *,
    topic: str | None = None,
    workload: str | None = None,
    purpose: str | None = None,
    labels: Mapping[str, str] | None = None,
    namespace_labels: Mapping[str, str] | None = None,
    strict: bool = True,
) -> Engine:
    """The engine of `topicveil protect` and `topicveil cat`.

    `policy` is their `-f`, and is read now. The other arguments are their flags of the same names.
    With `strict=False`, what would be an `IncompleteError` is a warning.
    """
    paths = [policy] if isinstance(policy, str | os.PathLike) else list(policy or ())
    if not paths and keyring is None:
        raise ConfigError("give a `policy`, a `keyring` or both")
    arguments = {
        "policy": [os.path.abspath(it) for it in paths],
        "keyring": None if keyring is None else os.path.abspath(keyring),
        "topic": topic,
        "workload": workload,
        "purpose": purpose or os.environ.get("TOPICVEIL_PURPOSE") or None,
        "labels": dict(labels or {}),
        "namespace_labels": dict(namespace_labels or {}),
    }
    engine = Engine(arguments, strict)
    for line in engine._settings(protects=False).warnings():
        warn(line)
    return engine
