"""Ragged tensors, whose rows differ in length, and everything that can be done with them."""

from thinflow.composite.ragged import operators  # noqa: F401
from thinflow.composite.ragged.partitions import RowPartition
from thinflow.composite.ragged.spec import RaggedTensorSpec
from thinflow.composite.ragged.tensor import RaggedTensor, is_ragged

__all__ = ["RaggedTensor", "RaggedTensorSpec", "RowPartition", "is_ragged"]
