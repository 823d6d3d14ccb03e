"""Tensor bundles, the checkpoint format: `PREFIX.index` and `PREFIX.data-00000-of-00001`.

Tensors go between their arrays and the files in pieces, so neither direction needs memory beyond
the tensors. An entry is checked against the length of its data file before anything is allocated.
"""

from __future__ import annotations

import contextlib
import functools
import io
import math
import os
import re
import struct
import weakref
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Self

import numpy as np

from thinflow.core import dtypes
from thinflow.core.dtypes import DType
from thinflow.core.errors import (
    DataLossError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    PermissionDeniedError,
    UnimplementedError,
)
from thinflow.core.locks import new_mutex
from thinflow.formats import filesystem, protos, slices, varint
from thinflow.formats.damage import (
    HEAD_SIZE,
    checksum,
    damaged,
    extend_checksum,
    masked,
    refuse_lfs_pointer,
)
from thinflow.formats.messages import parse_binary
from thinflow.formats.slices import Extents, Shape
from thinflow.formats.table import encode_table, read_table
from thinflow.formats.tensors import cut_strings, dims_to_proto, dtype_from_enum, read_lengths

# Small enough to be still in the processor's cache when its checksum is taken.
_PIECE_SIZE = 1 << 20
_VERSION = 1
_MOST_FILES_HELD = 64


@dataclass(frozen=True)
class Stored:
    """A tensor to be written, or, with `full_shape` and `extents`, one slice of it."""

    name: str
    array: np.ndarray
    dtype: DType
    full_shape: Shape | None = None
    extents: Extents = ()

    @classmethod
    def of(cls, name: str, array: np.ndarray, dtype: DType, slice_spec: str = "") -> Stored:
        """A whole tensor, or the slice that a text such as `"4 5 0,2:-"` places."""
        if not slice_spec:
            return cls(name, array, dtype)
        shape, extents = slices.parse_slice_spec(slice_spec)
        if slices.region_shape(slices.region(extents, shape)) != array.shape:
            raise InvalidArgumentError.of(
                f"{name!r} has the shape {array.shape}, which is not that of {slice_spec!r}."
            )
        return cls(name, array, dtype, shape, extents)


def data_path(prefix: str, shard: int, shards: int) -> str:
    """The name of one of a bundle's data files."""
    return f"{prefix}.data-{shard:05d}-of-{shards:05d}"


def bundle_files(prefix: str) -> list[str]:
    """The bundle's files that exist, the index first."""
    folder, name = filesystem.split(prefix)
    names = filesystem.list_folder(folder or ".") if filesystem.is_folder(folder or ".") else []
    own = re.compile(re.escape(name) + r"\.(index|data-\d{5}-of-\d{5})")
    return [prefix + each[len(name) :] for each in sorted(filter(own.fullmatch, names))[::-1]]


class BundleReader:
    """The tensors of one bundle. It keeps the data files open until it is closed or dropped."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self._index_path = f"{prefix}.index"
        self._files: dict[int, tuple[BinaryIO, int]] = {}
        self._lock = new_mutex()
        weakref.finalize(self, _close_all, self._files)
        content, parsed = filesystem.read_bytes(self._index_path), None
        while content != parsed:
            self.header, self.entries = _last_index(parsed := content, self._index_path)
            if not filesystem.scheme_of(prefix) and self.header.num_shards <= _MOST_FILES_HELD:
                # Open files keep their content when a save replaces them. They belong to this
                # index if it is still the same once they are open.
                self._open_all()
                content = filesystem.read_bytes(self._index_path)

    def _open_all(self) -> None:
        _close_all(self._files)
        for shard in range(self.header.num_shards):
            with contextlib.suppress(OpError):  # It is an error only for those who read from it.
                self._data_file(shard)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        _close_all(self._files)

    def __contains__(self, name: str) -> bool:
        return _key(name) in self.entries

    def names(self) -> list[str]:
        """The tensors' names; a partitioned tensor has one."""
        return [key.decode(errors="surrogateescape") for key in self.entries if key[0]]

    def describe(self, name: str) -> tuple[DType, Shape]:
        """The dtype and the full shape of a tensor."""
        entry = self._entry(name)
        return dtype_from_enum(entry.dtype), _shape(entry)

    def read(self, name: str, extents: Extents | None = None) -> np.ndarray:
        """A tensor or a part of it, as a new writable array."""
        entry = self._entry(name)
        try:
            if not entry.slices:
                whole = self._read_entry(name, entry)
                return whole[slices.region(extents, whole.shape)].copy() if extents else whole
            dtype, shape = self.describe(name)
            parts = self._parts(name, entry)
            for stored, part in parts.items():
                if _shape(part) != slices.region_shape(slices.region(stored, shape)):
                    raise ValueError("a slice has the wrong shape")
                self._check_size(name, part)
            wanted = extents or (slices.WHOLE,) * len(shape)
            return slices.assemble(
                wanted,
                shape,
                dtype.numpy,
                list(parts),
                lambda at: self._read_entry(name, parts[at]),
            )
        except ValueError as error:
            raise damaged(self._index_path, f"{name!r} cannot be read, as {error}") from None

    def _entry(self, name: str) -> Any:
        if name not in self:
            raise NotFoundError.of(f"Key {name} not found in checkpoint {self.prefix}.")
        return self.entries[_key(name)]

    def _parts(self, name: str, entry: Any) -> dict[Extents, Any]:
        stored = map(slices.extents_from_proto, entry.slices)
        parts = {each: self.entries.get(slices.slice_key(_key(name), each)) for each in stored}
        if any(part is None for part in parts.values()):
            raise ValueError("a slice is missing")
        return parts

    def _data_file(self, shard: int) -> tuple[BinaryIO, int]:
        with self._lock:
            if shard not in self._files:
                path = data_path(self.prefix, shard, self.header.num_shards)
                file = filesystem.open_for_reading(path)
                self._files[shard] = file, file.seek(0, os.SEEK_END)
            return self._files[shard]

    def _data_path(self, entry: Any) -> str:
        return data_path(self.prefix, entry.shard_id, self.header.num_shards)

    def _check_size(self, name: str, entry: Any) -> None:
        dtype, count = dtype_from_enum(entry.dtype), math.prod(_shape(entry))
        if not dtype.is_numpy_compatible:
            raise UnimplementedError.of(
                f"{name!r} in {self.prefix} has dtype {dtype.name}, which cannot be read."
            )
        fits = count <= entry.size if dtype is dtypes.string else count * dtype.size == entry.size
        if not fits or min(entry.offset, entry.size, *_shape(entry)) < 0:
            raise ValueError("its size does not fit its shape")
        size = self._data_file(entry.shard_id)[1]
        if entry.offset + entry.size > size:
            end = entry.offset + entry.size
            raise self._bad_data(entry, f"it has {size} bytes, but {name!r} ends at byte {end}")

    def _read_entry(self, name: str, entry: Any) -> np.ndarray:
        self._check_size(name, entry)
        dtype, shape = dtype_from_enum(entry.dtype), _shape(entry)
        file = self._data_file(entry.shard_id)[0]
        with self._lock, filesystem.translated_errors(self._data_path(entry)):
            file.seek(entry.offset)
            if dtype is dtypes.string:
                array, crc = _read_strings(file.read(entry.size), shape)
            else:
                array, crc = _read_numbers(file, shape, dtype)
        if crc is None or masked(crc) != entry.crc32c:
            raise self._bad_data(entry, f"{name!r} does not match the checksum in the index")
        return array.byteswap(inplace=True) if self.header.endianness else array

    def _bad_data(self, entry: Any, problem: str) -> Exception:
        path, file = self._data_path(entry), self._data_file(entry.shard_id)[0]
        with self._lock:
            file.seek(0)
            refuse_lfs_pointer(file.read(HEAD_SIZE), path)
        return damaged(path, problem)


def _close_all(files: dict[int, tuple[BinaryIO, int]]) -> None:
    while files:
        files.popitem()[1][0].close()


def _key(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _shape(entry: Any) -> Shape:
    return tuple([dim.size for dim in entry.shape.dim])


def _parse_index(content: bytes, path: str) -> tuple[Any, dict[bytes, Any]]:
    values = dict(read_table(io.BytesIO(content), path))
    if b"" not in values:
        raise damaged(path, "it has no header")
    header = parse_binary(protos.BundleHeaderProto, values.pop(b""), path)
    if header.version.min_consumer > _VERSION:
        raise UnimplementedError.of(f"{path} is in a later checkpoint format than thinflow reads.")
    entry = protos.BundleEntryProto
    return header, {key: parse_binary(entry, value, path) for key, value in values.items()}


# An old saver opens its checkpoint once for each variable.
_last_index = functools.lru_cache(maxsize=1)(_parse_index)


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    """The array's bytes in row-major order: views if it is contiguous, else small copies."""
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    step = _PIECE_SIZE // array.itemsize
    for start in range(0, array.size, step):
        yield flat[start : start + step].view(np.uint8)


def _read_numbers(file: Any, shape: Shape, dtype: DType) -> tuple[np.ndarray, int | None]:
    array, crc = np.empty(shape, dtype.numpy), 0
    for piece in _pieces(array):
        if file.readinto(piece) != len(piece):
            return array, None
        crc = extend_checksum(crc, piece)
    return array, crc


def _lengths_checksum(lengths: list[int]) -> int:
    if max(lengths, default=0) < 2**32:
        return checksum(np.array(lengths, "<u4").tobytes())
    return checksum(b"".join(n.to_bytes(4 if n < 2**32 else 8, "little") for n in lengths))


def _read_strings(content: bytes, shape: Shape) -> tuple[np.ndarray, int | None]:
    """The layout is all the lengths, a checksum of those, and all the bytes."""
    try:
        lengths, end = read_lengths(content, math.prod(shape))
        strings = cut_strings(content, end + 4, lengths)
    except ValueError:
        return np.empty(0, object), None
    rest = np.frombuffer(content, np.uint8, offset=end)
    return strings.reshape(shape), extend_checksum(_lengths_checksum(lengths), rest)


def _write_values(file: BinaryIO, tensor: Stored) -> tuple[int, int]:
    """Writes the tensor's bytes, and returns their number and their checksum."""
    size = crc = 0
    pieces: Iterable[Any]
    if tensor.dtype is dtypes.string:
        strings = tensor.array.ravel().tolist()
        lengths = list(map(len, strings))
        size = file.write(b"".join(map(varint.encode, lengths)))
        crc = _lengths_checksum(lengths)
        pieces = [struct.pack("<I", masked(crc)), *strings]
    elif tensor.dtype.is_numpy_compatible:
        pieces = _pieces(tensor.array)
    else:
        raise UnimplementedError.of(
            f"{tensor.name!r} has dtype {tensor.dtype.name}, which cannot be saved."
        )
    for piece in pieces:
        size += file.write(piece)  # type: ignore[arg-type]
        crc = extend_checksum(crc, piece)
    return size, crc


def _add_entry(entries: dict[bytes, Any], key: bytes, entry: Any) -> None:
    """Adds an entry, or more slices to that of a partitioned tensor."""
    known = entries.setdefault(key, entry)
    if known is entry:
        return
    alike = (known.dtype, known.shape) == (entry.dtype, entry.shape)
    if not (known.slices and entry.slices and alike):
        raise InvalidArgumentError.of(f"Two tensors to be saved are both named {key!r}.")
    known.slices.extend(entry.slices)


def _write_shard(file: BinaryIO, shard: int, tensors: Iterable[Stored], entries: dict) -> None:
    offset = 0
    for tensor in tensors:
        key, number = _key(tensor.name), tensor.dtype.as_datatype_enum
        if not key:
            raise InvalidArgumentError.of("A tensor to be saved needs a name.")
        if tensor.full_shape is not None and tensor.full_shape != tensor.array.shape:
            whole = protos.BundleEntryProto(dtype=number, shape=dims_to_proto(tensor.full_shape))
            whole.slices.append(slices.extents_to_proto(tensor.extents))
            _add_entry(entries, key, whole)
            key = slices.slice_key(key, tensor.extents)
        size, crc = _write_values(file, tensor)
        entry = protos.BundleEntryProto(dtype=number, shape=dims_to_proto(tensor.array.shape))
        entry.shard_id, entry.offset, entry.size, entry.crc32c = shard, offset, size, masked(crc)
        _add_entry(entries, key, entry)
        offset += size


def _encode_index(shards: int, entries: dict[bytes, Any]) -> bytes:
    header = protos.BundleHeaderProto(num_shards=shards, version={"producer": _VERSION})
    messages = {b"": header, **entries}
    return encode_table((key, message.SerializeToString()) for key, message in messages.items())


def write_bundle(prefix: str, *shards: Iterable[Stored]) -> None:
    """Writes a bundle with one data file for each of `shards`."""
    entries: dict[bytes, Any] = {}
    with _replacing(prefix, len(shards), entries) as replacement:
        for shard, tensors in enumerate(shards):
            with replacement.open(data_path(prefix, shard, len(shards))) as file:
                _write_shard(file, shard, tensors, entries)


def merge_bundles(sources: Sequence[str], prefix: str) -> None:
    """Makes one bundle out of the files of several, which are removed."""
    entries: dict[bytes, Any] = {}
    shard_of_path: dict[str, int] = {}
    for source in sources:
        header, found = _parse_index(filesystem.read_bytes(f"{source}.index"), f"{source}.index")
        for key, entry in found.items():
            if not entry.slices:
                path = data_path(source, entry.shard_id, header.num_shards)
                entry.shard_id = shard_of_path.setdefault(path, len(shard_of_path))
            _add_entry(entries, key, entry)
    with _replacing(prefix, len(shard_of_path), entries) as replacement:
        for path, shard in shard_of_path.items():
            replacement.add_copy(path, data_path(prefix, shard, len(shard_of_path)))
    for source in sources:
        if not filesystem.is_same_file(f"{source}.index", f"{prefix}.index"):
            _remove(bundle_files(source))


@contextlib.contextmanager
def _replacing(
    prefix: str, count: int, entries: dict[bytes, Any]
) -> Iterator[filesystem.Replacement]:
    """Commits the `count` data files that the block adds, with an index of `entries`.

    The index names its data files by their number, and renaming it is the commit. New data that
    needs the names of the old is first committed under the names of a bundle with one more file.
    """
    index = f"{prefix}.index"
    paths = [data_path(prefix, shard, count) for shard in range(count)]
    spares = [data_path(prefix, shard, count + 1) for shard in range(count)]
    filesystem.make_folders(filesystem.split(prefix)[0])
    with filesystem.sole_writer(prefix) as was_killed:
        if was_killed:
            filesystem.remove_leftovers([index, *paths, *spares])
        old_count = _count_in_use(index)
        with filesystem.Replacement() as final:
            yield final
            with final.open(index) as file:
                file.write(_encode_index(count, entries))
            if old_count == count:
                with filesystem.Replacement() as interim:
                    for path, spare in zip(paths, spares, strict=True):
                        interim.add_copy(final.draft_of(path), spare)
                    with interim.open(index) as file:
                        file.write(_encode_index(count + 1, entries))
        if old_count is not None:
            _remove(set(bundle_files(prefix)) - {index, *paths})


def _count_in_use(index: str) -> int | None:
    """The number of data files that an index names, or `None` if there is none that can be read."""
    try:
        header = dict(read_table(io.BytesIO(filesystem.read_bytes(index)), index)).get(b"", b"")
        return parse_binary(protos.BundleHeaderProto, header, index).num_shards
    except (NotFoundError, DataLossError, PermissionDeniedError):
        return None


def _remove(paths: Iterable[str]) -> None:
    for path in paths:
        with contextlib.suppress(NotFoundError):
            filesystem.remove(path)
