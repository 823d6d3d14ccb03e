"""`tf.data.Dataset`."""

from thinflow.datasets.base import DatasetBase
from thinflow.datasets.sampling import Sampling
from thinflow.datasets.storage import Storage


class Dataset(Sampling, Storage):
    """A sequence of elements that can be iterated over any number of times."""

    __module__ = "tensorflow.python.data.ops.dataset_ops"


# Keras recognises datasets by the name and module of a base class.
Dataset.__name__ = Dataset.__qualname__ = "DatasetV2"
DatasetBase._public_class = Dataset
