"""The ops that read and write files: whole files, checkpoints, and the names of both."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from thinflow.core import static
from thinflow.core.dtypes import DType
from thinflow.core.errors import InvalidArgumentError, NotFoundError
from thinflow.core.registry import op
from thinflow.core.shapes import SCALAR, UNKNOWN, TensorShape
from thinflow.core.tensor import Tensor
from thinflow.core.types import Array, InferredShapes

# The formats are imported by the kernels, so that a program without files does not wait for them.

FILE_OPS = frozenset(
    {
        "CSVDataset",
        "CSVDatasetV2",
        "CacheDataset",
        "CacheDatasetV2",
        "CreateSummaryFileWriter",
        "DecodeProtoV2",
        "EncodeProto",
        "FixedLengthRecordDataset",
        "FixedLengthRecordDatasetV2",
        "FixedLengthRecordReaderV2",
        "FixedUnigramCandidateSampler",
        "InitializeTableFromTextFile",
        "InitializeTableFromTextFileV2",
        "MatchingFiles",
        "MergeV2Checkpoints",
        "PrintV2",
        "ReadFile",
        "Restore",
        "RestoreSlice",
        "RestoreV2",
        "Save",
        "SaveSlices",
        "SaveV2",
        "TFRecordDataset",
        "TFRecordDatasetV2",
        "TFRecordReaderV2",
        "TextLineDataset",
        "TextLineReaderV2",
        "WholeFileReaderV2",
        "WriteFile",
    }
)
"""The ops through which a graph can reach the file system."""


def _text(array: np.ndarray) -> str:
    return array.item().decode(errors="surrogateescape")


def _texts(array: np.ndarray) -> list[str]:
    return [each.decode(errors="surrogateescape") for each in array.flat]


def _scalars(*tensors: Tensor) -> TensorShape:
    for tensor in tensors:
        tensor.shape.with_rank(0)
    return SCALAR


@op("ReadFile", "filename: string", "contents: string")
class ReadFile:
    stateful = True
    differentiable = False

    def shape(filename: Tensor) -> TensorShape:
        return _scalars(filename)

    def kernel(filename: Array) -> bytes:
        from thinflow.formats import filesystem

        return filesystem.read_bytes(_text(filename))


@op("WriteFile", "filename: string, contents: string")
class WriteFile:
    effects = True
    differentiable = False

    def shape(filename: Tensor, contents: Tensor) -> None:
        _scalars(filename, contents)

    def kernel(filename: Array, contents: Array) -> None:
        from thinflow.formats import filesystem

        filesystem.make_folders(filesystem.split(_text(filename))[0])
        filesystem.write_bytes(_text(filename), contents.item())


@op("MatchingFiles", "pattern: string", "filenames: string")
class MatchingFiles:
    stateful = True
    differentiable = False

    def shape(pattern: Tensor) -> TensorShape:
        pattern.shape.with_rank_at_most(1)
        return TensorShape([None])

    def kernel(pattern: Array) -> np.ndarray:
        from thinflow.formats import filesystem

        found = [path for each in _texts(pattern) for path in filesystem.glob(each)]
        return np.array(sorted(path.encode(errors="surrogateescape") for path in found), object)


@op("ShardedFilename", "basename: string, shard: int32, num_shards: int32", "filename: string")
class ShardedFilename:
    differentiable = False

    def shape(basename: Tensor, shard: Tensor, num_shards: Tensor) -> TensorShape:
        return _scalars(basename, shard, num_shards)

    def kernel(basename: Array, shard: Array, num_shards: Array) -> bytes:
        return b"%s-%05d-of-%05d" % (basename.item(), shard.item(), num_shards.item())


@op("ShardedFilespec", "basename: string, num_shards: int32", "filename: string")
class ShardedFilespec:
    differentiable = False

    def shape(basename: Tensor, num_shards: Tensor) -> TensorShape:
        return _scalars(basename, num_shards)

    def kernel(basename: Array, num_shards: Array) -> bytes:
        return b"%s-?????-of-%05d" % (basename.item(), num_shards.item())


def _check_lists(prefix: Tensor, names: Tensor, slices: Tensor, count: int) -> None:
    _scalars(prefix)
    names.shape.merge_with([count])
    slices.shape.merge_with([count])


@op(
    "SaveV2",
    "prefix: string, tensor_names: string, shape_and_slices: string, tensors: dtypes",
    attrs="dtypes: list(type)",
)
class SaveV2:
    effects = True
    differentiable = False

    def shape(
        prefix: Tensor, tensor_names: Tensor, shape_and_slices: Tensor, tensors: list[Tensor]
    ) -> None:
        _check_lists(prefix, tensor_names, shape_and_slices, len(tensors))

    def kernel(
        prefix: Array,
        tensor_names: Array,
        shape_and_slices: Array,
        tensors: list[Array],
        *,
        dtypes: tuple[DType, ...],
    ) -> None:
        from thinflow.formats import bundle

        rows = zip(_texts(tensor_names), tensors, dtypes, _texts(shape_and_slices), strict=True)
        bundle.write_bundle(_text(prefix), [bundle.Stored.of(*row) for row in rows])


def _restore(
    prefix: str, names: Sequence[str], specs: Sequence[str], dtypes: Sequence[DType]
) -> list[np.ndarray]:
    from thinflow.formats import checkpoints, slices

    arrays = []
    with checkpoints.open_checkpoint(prefix) as reader:
        for name, spec, dtype in zip(names, specs, dtypes, strict=True):
            stored_dtype, stored_shape = reader.describe(name)
            shape, extents = slices.parse_slice_spec(spec) if spec else (stored_shape, None)
            if (dtype, shape) != (stored_dtype, stored_shape):
                raise InvalidArgumentError.of(
                    f"{name!r} in {prefix} is {stored_dtype.name} with shape {stored_shape}, but "
                    f"is being restored as {dtype.name} with shape {shape}."
                )
            arrays.append(reader.read(name, extents))
    return arrays


def _slice_shapes(shape_and_slices: Tensor, count: int) -> list[TensorShape]:
    specs = static.constant_value(shape_and_slices)
    if specs is None or not any(specs.flat):
        return [UNKNOWN] * count
    from thinflow.formats import slices

    parsed = [slices.parse_slice_spec(spec) if spec else None for spec in _texts(specs)]
    return [
        TensorShape(each and slices.region_shape(slices.region(each[1], each[0])))
        for each in parsed
    ]


@op(
    "RestoreV2",
    "prefix: string, tensor_names: string, shape_and_slices: string",
    "tensors: dtypes",
    "dtypes: list(type)",
)
class RestoreV2:
    stateful = True
    differentiable = False

    def shape(
        prefix: Tensor, tensor_names: Tensor, shape_and_slices: Tensor, *, dtypes: tuple[DType, ...]
    ) -> InferredShapes:
        _check_lists(prefix, tensor_names, shape_and_slices, len(dtypes))
        return _slice_shapes(shape_and_slices, len(dtypes))

    def kernel(
        prefix: Array, tensor_names: Array, shape_and_slices: Array, *, dtypes: tuple[DType, ...]
    ) -> Sequence[Array]:
        return _restore(_text(prefix), _texts(tensor_names), _texts(shape_and_slices), dtypes)


@op(
    "SaveSlices",
    "filename: string, tensor_names: string, shapes_and_slices: string, data: T",
    attrs="T: list(type)",
)
class SaveSlices:
    effects = True
    differentiable = False
    shape = SaveV2.shape

    def kernel(
        filename: Array, names: Array, specs: Array, data: list[Array], *, T: tuple[DType, ...]
    ) -> None:
        from thinflow.formats.checkpoints import write_single_file

        write_single_file(_text(filename), zip(_texts(names), data, T, _texts(specs), strict=True))


@op("Save", "filename: string, tensor_names: string, data: T", attrs="T: list(type)")
class Save:
    effects = True
    differentiable = False

    def shape(filename: Tensor, names: Tensor, data: list[Tensor]) -> None:
        _check_lists(filename, names, names, len(data))

    def kernel(filename: Array, names: Array, data: list[Array], *, T: tuple[DType, ...]) -> None:
        SaveSlices.kernel(filename, names, np.full(names.shape, b"", object), data, T=T)


# `preferred_shard` only hints at which file to open first, so it changes no result.
_OLD_RESTORE = "tensor: dt", "dt: type, preferred_shard: int = -1"


@op("Restore", "file_pattern: string, tensor_name: string", *_OLD_RESTORE)
class Restore:
    stateful = True
    differentiable = False

    def shape(file_pattern: Tensor, tensor_name: Tensor) -> TensorShape:
        _scalars(file_pattern, tensor_name)
        return UNKNOWN

    def kernel(file_pattern: Array, tensor_name: Array, *, dt: DType) -> np.ndarray:
        return _restore(_text(file_pattern), _texts(tensor_name), [""], [dt])[0]


@op(
    "RestoreSlice",
    "file_pattern: string, tensor_name: string, shape_and_slice: string",
    *_OLD_RESTORE,
)
class RestoreSlice:
    stateful = True
    differentiable = False

    def shape(file_pattern: Tensor, tensor_name: Tensor, shape_and_slice: Tensor) -> TensorShape:
        _scalars(file_pattern, tensor_name, shape_and_slice)
        return _slice_shapes(shape_and_slice, 1)[0]

    def kernel(
        file_pattern: Array, tensor_name: Array, shape_and_slice: Array, *, dt: DType
    ) -> Array:
        return _restore(_text(file_pattern), _texts(tensor_name), _texts(shape_and_slice), [dt])[0]


@op(
    "MergeV2Checkpoints",
    "checkpoint_prefixes: string, destination_prefix: string",
    attrs="delete_old_dirs: bool = True, allow_missing_files: bool = False",
)
class MergeV2Checkpoints:
    effects = True
    differentiable = False

    def shape(checkpoint_prefixes: Tensor, destination_prefix: Tensor) -> None:
        checkpoint_prefixes.shape.with_rank(1)
        _scalars(destination_prefix)

    def kernel(
        checkpoint_prefixes: Array,
        destination_prefix: Array,
        *,
        delete_old_dirs: bool,
        allow_missing_files: bool,
    ) -> None:
        from thinflow.formats import bundle, filesystem

        sources, target = _texts(checkpoint_prefixes), _text(destination_prefix)
        if allow_missing_files:
            sources = [each for each in sources if filesystem.exists(f"{each}.index")]
        if not sources:
            raise InvalidArgumentError.of(f"None of the parts of the checkpoint {target} exists.")
        bundle.merge_bundles(sources, target)
        folders = {filesystem.split(each)[0] for each in sources} if delete_old_dirs else set()
        for folder in folders - {"", filesystem.split(target)[0]}:
            with contextlib.suppress(NotFoundError):
                if not filesystem.list_folder(folder):
                    filesystem.remove_tree(folder)
