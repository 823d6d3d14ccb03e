"""Ragged and sparse tensors, and the string functions that are also top-level names."""

from thinflow.api.strings._whole import as_string, fingerprint
from thinflow.composite.ragged import RaggedTensor, RaggedTensorSpec
from thinflow.composite.sparse import SparseTensor, SparseTensorSpec

__all__ = [
    "RaggedTensor",
    "RaggedTensorSpec",
    "SparseTensor",
    "SparseTensorSpec",
    "as_string",
    "fingerprint",
]
