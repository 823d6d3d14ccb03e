"""`tf.compat.v1.data.experimental`, whose datasets have the methods of TensorFlow 1."""

from __future__ import annotations

import inspect

from thinflow.api.compat.v1.data._datasets import Dataset, giving_older_datasets
from thinflow.api.data import experimental as _newer


class CsvDataset(Dataset, _newer.CsvDataset):
    """The rows of CSV files, each a tuple of scalars."""


def __getattr__(name: str) -> object:
    found = getattr(_newer, name)
    return giving_older_datasets(found) if inspect.isfunction(found) else found


def __dir__() -> list[str]:
    return list(_newer.__all__)
