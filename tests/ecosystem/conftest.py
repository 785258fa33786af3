"""One broker for every tool, so a test makes topics, and plants values, of its own."""

from harness.fixtures import kafka, registry, start_proxy

__all__ = ["kafka", "registry", "start_proxy"]
