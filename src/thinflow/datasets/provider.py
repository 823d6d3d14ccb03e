"""What this package provides as `thinflow.core.upward.Datasets`."""

from thinflow.datasets.readers import open_dataset
from thinflow.datasets.readers.base import count_of as count_dataset
from thinflow.ops.data.datasets import Plan

__all__ = ["count_dataset", "fingerprint_dataset", "open_dataset"]


def fingerprint_dataset(plan: Plan) -> int:
    # Few programs ask for one.
    from thinflow.datasets.fingerprints import fingerprint

    return fingerprint(plan).number
