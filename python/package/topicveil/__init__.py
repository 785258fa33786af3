"""Protect and reveal personal data in Arrow tables, in this process or through the data service."""

from ._native import __version__
from .client import Client, Written, connect
from .engine import Engine, open
from .errors import (
    AccessError,
    ConfigError,
    DataError,
    Error,
    IncompleteError,
    TopicveilWarning,
    UnavailableError,
)
from .stream import ArrowData, Stream

__all__ = [
    "AccessError",
    "ArrowData",
    "Client",
    "ConfigError",
    "DataError",
    "Engine",
    "Error",
    "IncompleteError",
    "Stream",
    "TopicveilWarning",
    "UnavailableError",
    "Written",
    "__version__",
    "connect",
    "open",
]
