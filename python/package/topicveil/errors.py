"""What can go wrong. No message quotes a value, a key or a token."""

import sys
import warnings
from collections.abc import Sequence


class Error(Exception):
    """The base of every error here. `code` is the data service's, if it came from there."""

    code: str | None = None


class ConfigError(Error):
    """An argument, the policy or the keyring is wrong, and trying again will not help."""


class AccessError(Error):
    """The caller is not known, or has no grant."""


class DataError(Error):
    """The data cannot be read, or cannot be stored under the rules."""


class IncompleteError(Error):
    """A row was left out, an envelope left closed or a rule never matched. See `strict`."""


class UnavailableError(Error):
    """A key or the service is out of reach, or a read broke off. Trying again may help."""


class TopicveilWarning(UserWarning):
    """Rows that the policy withholds, and with `strict=False` what would have been an error."""


def warn(message: str) -> None:
    """Python shows a warning once for each line of code, so it must be the caller's line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("topicveil."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, TopicveilWarning, stacklevel=level)


def report(shortfalls: Sequence[str], strict: bool) -> None:
    if shortfalls and strict:
        raise IncompleteError(f"{'; '.join(shortfalls)}. To accept that, set strict to false")
    for shortfall in shortfalls:
        warn(shortfall)
