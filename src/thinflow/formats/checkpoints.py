"""Opens a checkpoint of either format, and has the single-file one of TensorFlow before 0.12."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any, Self

import numpy as np

from thinflow.core.dtypes import DType
from thinflow.core.errors import DataLossError, InvalidArgumentError, NotFoundError
from thinflow.formats import filesystem, protos, slices
from thinflow.formats.bundle import BundleReader
from thinflow.formats.damage import damaged
from thinflow.formats.messages import parse_binary
from thinflow.formats.slices import Extents, Shape
from thinflow.formats.table import encode_table, read_table
from thinflow.formats.tensors import array_from_proto, dims_to_proto, dtype_from_enum, list_values

# How the old saver named a checkpoint of several files.
_SHARDED = re.compile(r"(.*)-\?{5}-of-(\d{5})")


class SingleFileReader:
    """The tensors of a checkpoint in the old format, with the methods of `BundleReader`."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._tensors: dict[str, tuple[DType, Shape]] = {}
        self._slices: dict[str, dict[Extents, Any]] = {}
        for message in _messages(prefix):
            for meta in message.meta.tensor:
                shape = tuple(dim.size for dim in meta.shape.dim)
                self._tensors[meta.name] = dtype_from_enum(meta.type), shape
            if message.HasField("data"):
                extents = slices.extents_from_proto(message.data.slice)
                self._slices.setdefault(message.data.name, {})[extents] = message.data.data

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._slices.clear()

    def __contains__(self, name: str) -> bool:
        return name in self._tensors

    def names(self) -> list[str]:
        return sorted(self._tensors)

    def describe(self, name: str) -> tuple[DType, Shape]:
        if name not in self:
            raise NotFoundError.of(f"Key {name} not found in checkpoint {self.prefix}.")
        return self._tensors[name]

    def read(self, name: str, extents: Extents | None = None) -> np.ndarray:
        dtype, shape = self.describe(name)
        stored = self._slices.get(name, {})
        try:
            parts = {}
            for at, tensor in stored.items():
                # The format leaves these two out of the slice itself.
                tensor.dtype = dtype.as_datatype_enum
                part_shape = slices.region_shape(slices.region(at, shape))
                tensor.tensor_shape.CopyFrom(dims_to_proto(part_shape))
                parts[at] = array_from_proto(tensor)
            wanted = extents or (slices.WHOLE,) * len(shape)
            return slices.assemble(wanted, shape, dtype.numpy, list(parts), parts.__getitem__)
        except (ValueError, InvalidArgumentError) as error:
            raise damaged(self.prefix, f"{name!r} cannot be read, as {error}") from None


CheckpointFiles = BundleReader | SingleFileReader


def checkpoint_exists(prefix: str) -> bool:
    """Whether there is a checkpoint of either format under this prefix."""
    return filesystem.is_file(f"{prefix}.index") or filesystem.is_file(_single_files(prefix)[0])


def open_checkpoint(path: filesystem.Path) -> CheckpointFiles:
    """A reader of the checkpoint under this prefix."""
    prefix = filesystem.as_text(path)
    if filesystem.is_file(f"{prefix}.index"):
        return BundleReader(prefix)
    part = re.fullmatch(r"(.*)\.(index|meta|data-\d{5}-of-\d{5})", prefix)
    if part and filesystem.is_file(f"{part[1]}.index"):
        raise NotFoundError.of(
            f"{prefix} is only one file of a checkpoint. Give its prefix, {part[1]}, instead."
        )
    if filesystem.is_folder(prefix):
        # Keras tells a SavedModel's folder from a checkpoint by this class of error.
        raise DataLossError.of(f"{prefix} is a folder, and not the prefix of a checkpoint.")
    if checkpoint_exists(prefix):
        return SingleFileReader(prefix)
    raise NotFoundError.of(
        f"Failed to find any matching files for {prefix}: a checkpoint there would have the file "
        f"{prefix}.index."
    )


def write_single_file(path: str, tensors: Iterable[tuple[str, np.ndarray, DType, str]]) -> None:
    """Writes the old format. Each tensor has a name, a value, a dtype, and a slice's text or ""."""
    index, entries = protos.SavedTensorSlices(), []
    index.meta.versions.producer = 1
    metas: dict[str, Any] = {}
    for name, array, dtype, spec in tensors:
        shape, extents = array.shape, (slices.WHOLE,) * array.ndim
        if spec:
            shape, extents = slices.parse_slice_spec(spec)
        if slices.region_shape(slices.region(extents, shape)) != array.shape:
            raise InvalidArgumentError.of(
                f"{name} has shape {array.shape}, unlike its slice {spec!r}."
            )
        if name not in metas:
            number = dtype.as_datatype_enum
            metas[name] = index.meta.tensor.add(name=name, shape=dims_to_proto(shape), type=number)
        metas[name].slice.append(slices.extents_to_proto(extents))
        message = protos.SavedTensorSlices()
        message.data.name = name
        message.data.slice.CopyFrom(slices.extents_to_proto(extents))
        list_values(message.data.data, array, dtype)
        entries.append((slices.slice_key(name.encode(), extents), message.SerializeToString()))
    filesystem.replace_bytes(path, encode_table([(b"", index.SerializeToString()), *entries]))


def _single_files(prefix: str) -> list[str]:
    sharded = _SHARDED.fullmatch(prefix)
    if sharded is None:
        return [prefix]
    return [f"{sharded[1]}-{shard:05d}-of-{sharded[2]}" for shard in range(int(sharded[2]) or 1)]


def _messages(prefix: str) -> Iterator[Any]:
    for path in _single_files(prefix):
        with filesystem.open_for_reading(path) as file:
            for _, value in read_table(file, path):
                yield parse_binary(protos.SavedTensorSlices, value, path)
