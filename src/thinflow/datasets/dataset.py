"""`tf.data.Dataset`."""

from thinflow.datasets.base import DatasetBase
from thinflow.datasets.batching import Batching
from thinflow.datasets.ordering import Ordering
from thinflow.datasets.sampling import Sampling
from thinflow.datasets.sources import Sources
from thinflow.datasets.storage import Storage


class Dataset(Sources, Ordering, Batching, Sampling, Storage):
    """A sequence of elements that can be iterated over any number of times."""

    __module__ = "tensorflow.python.data.ops.dataset_ops"


# Keras recognises datasets by the name and module of a base class.
Dataset.__name__ = Dataset.__qualname__ = "DatasetV2"
DatasetBase._public_class = Dataset
