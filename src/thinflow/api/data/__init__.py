"""`tf.data`: input pipelines."""

from thinflow.datasets.base import DatasetSpec
from thinflow.datasets.dataset import Dataset
from thinflow.datasets.files import FixedLengthRecordDataset, TextLineDataset, TFRecordDataset
from thinflow.datasets.iterators import Iterator, IteratorSpec, NumpyIterator
from thinflow.datasets.options import Options, ThreadingOptions
from thinflow.ops.data.datasets import AUTOTUNE
from thinflow.ops.data.datasets import INFINITE as INFINITE_CARDINALITY
from thinflow.ops.data.datasets import UNKNOWN as UNKNOWN_CARDINALITY

__all__ = [
    "AUTOTUNE",
    "INFINITE_CARDINALITY",
    "UNKNOWN_CARDINALITY",
    "Dataset",
    "DatasetSpec",
    "FixedLengthRecordDataset",
    "Iterator",
    "IteratorSpec",
    "NumpyIterator",
    "Options",
    "TFRecordDataset",
    "TextLineDataset",
    "ThreadingOptions",
]
