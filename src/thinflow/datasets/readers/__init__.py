"""Runs plans. Each kind of plan has a reader, which gives its elements as lists of arrays."""

from thinflow.datasets.readers import (  # noqa: F401
    batches,
    caches,
    files,
    maps,
    nested,
    prefetch,
    relay,
    sequences,
    shuffles,
    sources,
)
from thinflow.datasets.readers.analysis import restart_random_ops
from thinflow.datasets.readers.base import Reader, Tuning, open_reader
from thinflow.ops.data.datasets import Plan


def open_dataset(plan: Plan, tuning: Tuning | None = None) -> Reader:
    """Starts a pass over a whole pipeline."""
    restart_random_ops(plan)
    return open_reader(plan, tuning or Tuning())
