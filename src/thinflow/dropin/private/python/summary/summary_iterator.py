"""Reads the events of a TensorBoard file."""

from collections.abc import Iterator
from typing import Any

from thinflow.formats import protos
from thinflow.formats.records import read_records


def summary_iterator(path: Any) -> Iterator[Any]:
    return map(protos.Event.FromString, read_records(path, ""))
