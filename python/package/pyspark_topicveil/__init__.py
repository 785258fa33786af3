"""Spark registers the `DefaultSource` of every package whose name starts with `pyspark_`."""

from topicveil.spark.source import TopicveilSource as DefaultSource

__all__ = ["DefaultSource"]
