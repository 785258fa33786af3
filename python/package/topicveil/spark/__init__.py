"""`protect` and `reveal` for Spark's DataFrames. The data source is in `source`.

Spark is imported only when they are called, so that planning and reading can be used without it.
"""

from .frames import protect, reveal

__all__ = ["protect", "reveal"]
